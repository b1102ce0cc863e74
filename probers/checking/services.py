"""Calls the services that the operator named: references and the judge."""

import asyncio
from typing import Any

import httpx
import structlog

from ledger.errors import ProbelogError

MAX_REPLY_BYTES = 8 * 1024 * 1024

log = structlog.get_logger()


async def ask_service(
    client: httpx.AsyncClient, method: str, url: str, timeout_s: int, **request: Any
) -> bytes | None:
    """The body of a 2xx within the deadline, else None. URLs can hold keys, so none is logged."""
    body = bytearray()
    try:
        async with (
            asyncio.timeout(timeout_s),
            client.stream(method, url, timeout=timeout_s, **request) as response,
        ):
            if not response.is_success:
                log.warning("service_refused", host=response.url.host, status=response.status_code)
                return None
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ProbelogError) as error:
        log.warning("service_unreachable", error=type(error).__name__)
        return None
    return bytes(body)
