"""One HTTP request, bounded in time and size. No message holds the URL, or a password in it."""

import asyncio
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from ledger.errors import ProbelogError, UsageError


class Unavailable(ProbelogError):
    """The answer is unknown, which says nothing against the evidence."""


class Unreachable(Unavailable):
    """Nothing answered, so other requests to that server would fare no better."""


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


def is_url(place: str) -> bool:
    """Raises UsageError for what begins as a URL and cannot be one."""
    if not place.lower().startswith(("http://", "https://")):
        return False
    try:
        parts = urlsplit(place)
        if parts.hostname and parts.port != 0 and httpx.URL(place).host:
            return True
    except (ValueError, httpx.InvalidURL):
        pass
    raise UsageError("A URL that was given has no valid host and port. Check its spelling.")


async def fetch(
    client: httpx.AsyncClient, method: str, url: str, max_bytes: int, timeout_s: float, **more: Any
) -> Reply:
    try:
        async with (
            asyncio.timeout(timeout_s),
            client.stream(method, url, timeout=None, **more) as response,
        ):
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > max_bytes:
                    raise Unavailable(f"Its answer is over {max_bytes:,} bytes.")
            return Reply(response.status_code, response.headers, bytes(body))
    except TimeoutError:
        raise Unreachable(f"It did not answer within {timeout_s:g} seconds.") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise Unreachable(f"It could not be reached: {cause}.") from None
