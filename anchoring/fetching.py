"""One HTTP request, bounded in time and size. No message holds the URL, or a password in it."""

import asyncio
from typing import Any, NamedTuple

import httpx

from ledger.errors import ProbelogError


class Unavailable(ProbelogError):
    """The answer is unknown, which says nothing against the evidence."""


class Unreachable(Unavailable):
    """Nothing answered, so other requests to that server would fare no better."""


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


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
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OverflowError) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise Unreachable(f"It could not be reached: {cause}.") from None
