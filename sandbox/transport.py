"""An httpx transport that reaches the sandbox's .test hosts and 127.0.0.1, and nothing else."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import httpx
from yarl import URL

from sandbox.serving import LOOPBACK, MAX_HEADER_BYTES

SUFFIX = ".test"
SCHEME_HEADER = "X-Forwarded-Proto"


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ConnectionTimeoutError as error:
        raise httpx.ConnectTimeout(str(error)) from error
    except aiohttp.ServerTimeoutError as error:
        raise httpx.ReadTimeout(str(error)) from error
    except aiohttp.ClientConnectorError as error:
        raise httpx.ConnectError(str(error)) from error
    except aiohttp.ClientOSError as error:
        raise httpx.ReadError(str(error)) from error
    except aiohttp.ClientError as error:
        raise httpx.RemoteProtocolError(str(error)) from error


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    # aiohttp repeats a GET when it sees its own disconnection error, payment header and all.
    with _as_httpx_errors():
        return await send(request)


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for chunk in self._response.content.iter_any():
                yield chunk

    async def aclose(self) -> None:
        self._response.release()


class SandboxTransport(httpx.AsyncBaseTransport):
    """Many clients may share one: closing a client leaves it open."""

    def __init__(self, session: aiohttp.ClientSession, web_url: str) -> None:
        self.offline = False
        """While set, every request fails to connect: the caller's own network is down."""
        self.unreachable: set[str] = set()
        """Host names that refuse connections."""
        self._session = session
        self._web_url = web_url

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = self._origin(request.url)
        timeout = request.extensions.get("timeout", {})
        headers = [(k, v) for k, v in request.headers.multi_items() if k != "transfer-encoding"]
        if request.url.host != LOOPBACK:
            headers.append((SCHEME_HEADER, request.url.scheme))
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                URL(origin + request.url.raw_path.decode("ascii"), encoded=True),
                headers=headers,
                data=await request.aread() or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    sock_connect=timeout.get("connect"), sock_read=timeout.get("read")
                ),
            )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    def _origin(self, url: httpx.URL) -> str:
        if url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol(f"The sandbox serves only http and https, not {url}.")
        host = url.host.removesuffix(".")
        if self.offline or host in self.unreachable:
            raise httpx.ConnectError(f"{host} is switched off in the sandbox.")
        if host.endswith(SUFFIX):
            return self._web_url
        if url.host == LOOPBACK:
            return f"{url.scheme}://{url.netloc.decode('ascii')}"
        raise httpx.ConnectError(f"The sandbox reaches only *{SUFFIX} and {LOOPBACK}, not {host}.")


@asynccontextmanager
async def open_transport(web_url: str) -> AsyncIterator[SandboxTransport]:
    """`web_url` is the seller server's loopback URL, which may belong to another process."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        middlewares=(_send_once,),
    ) as session:
        yield SandboxTransport(session, web_url)
