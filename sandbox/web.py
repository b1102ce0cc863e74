"""One loopback server that hosts many sellers, chosen by Host header and path."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Container, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpx
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from sandbox.serving import LOOPBACK, serve
from sandbox.transport import SCHEME_HEADER, SUFFIX, SandboxTransport, open_transport

CONTROL_PATH = "/control"
LOG_LENGTH = 20_000
_PLACEHOLDER = re.compile(r"(?<=/):[^/]+|\{[^/{}]+\}")


@dataclass(frozen=True)
class Seller:
    url: str
    """On a .test host. `:id` or `{id}` in the path matches any one segment."""
    handler: Handler
    """Gets every method. `request.url` is the URL as the client wrote it."""
    listing: dict[str, Any] | None = None
    latency_ms: int = 0
    unlisted_days: Container[int] = ()
    """The simulated days, counted from 0, on which the catalog leaves it out."""


@dataclass(frozen=True)
class Received:
    time_s: float
    method: str
    url: str
    headers: Mapping[str, str]
    """Looked up in any letter case."""
    body: bytes
    seller_url: str | None


def _parse(url: str) -> URL:
    """Read a mounted URL as it will arrive from an httpx client."""
    try:
        parsed = URL(str(httpx.URL(url)), encoded=True)
        hosted = parsed.scheme in ("http", "https") and _host(parsed).endswith(SUFFIX)
    except (httpx.InvalidURL, ValueError) as error:
        raise ValueError(f"{url!r} cannot be a seller's URL: {error}") from error
    if not hosted:
        raise ValueError(f"{url!r} cannot be a seller's URL: use http(s)://NAME{SUFFIX}/PATH.")
    return parsed


def can_mount(url: str) -> bool:
    try:
        _parse(url)
    except ValueError:
        return False
    return True


def _host(url: URL) -> str:
    return (url.raw_host or "").lower().removesuffix(".")


class _Site:
    """The sellers of one host. A literal path beats a template, and a matching query beats none."""

    def __init__(self) -> None:
        self._by_path: dict[str, dict[frozenset[tuple[str, str]], Seller]] = {}
        self._templates: dict[str, re.Pattern[str]] = {}

    def add(self, url: URL, seller: Seller) -> None:
        self._by_path.setdefault(url.path, {})[frozenset(url.query.items())] = seller
        literals = _PLACEHOLDER.split(url.path)
        if len(literals) > 1:
            self._templates[url.path] = re.compile("[^/]+".join(map(re.escape, literals)))

    def find(self, url: URL) -> Seller | None:
        templates = (path for path, rule in self._templates.items() if rule.fullmatch(url.path))
        path = url.path if url.path in self._by_path else next(templates, None)
        if path is None:
            return None
        sellers, asked = self._by_path[path], set(url.query.items())
        return sellers[max(sellers, key=lambda query: (query <= asked, len(query & asked)))]


class Web:
    url: str
    transport: SandboxTransport

    def __init__(self) -> None:
        self.log: deque[Received] = deque(maxlen=LOG_LENGTH)
        """The latest requests, the control URL's and unmatched ones too."""
        self._sites: dict[str, _Site] = {}

    @property
    def control_url(self) -> str:
        """Always answers 200, so a prober can tell its own outage from a seller's."""
        return self.url + CONTROL_PATH

    def mount(self, seller: Seller) -> Seller:
        """Serve this seller, in place of any other at its URL. Scheme and port are ignored."""
        url = _parse(seller.url)
        self._sites.setdefault(_host(url), _Site()).add(url, seller)
        return seller

    def direct_url(self, url: str) -> str:
        """Where a client without the transport finds it: http://127.0.0.1:PORT/NAME.test/PATH."""
        parsed = _parse(url)
        return f"{self.url}/{_host(parsed)}{parsed.raw_path_qs}"

    def received(self, seller_url: str) -> list[Received]:
        return [request for request in self.log if request.seller_url == seller_url]

    async def dispatch(self, request: web.Request) -> web.StreamResponse:
        if request.headers.get(SCHEME_HEADER) == "https":
            request = request.clone(scheme="https")
        url = request.url
        seller = self._find(url)
        seller_url = seller.url if seller else None
        body = await request.read()
        self.log.append(
            Received(time.time(), request.method, str(url), request.headers, body, seller_url)
        )
        if seller is None:
            is_control = url.host == LOOPBACK and url.path == CONTROL_PATH
            return web.Response(text="ok") if is_control else web.Response(status=404)
        if seller.latency_ms:
            await asyncio.sleep(seller.latency_ms / 1000)
        return await seller.handler(request)

    def _find(self, url: URL) -> Seller | None:
        host = _host(url)
        if not host.endswith(SUFFIX):
            host, _, path = url.raw_path[1:].partition("/")
            url = url.with_path("/" + path, encoded=True, keep_query=True)
        site = self._sites.get(host)
        return site.find(url) if site else None


@asynccontextmanager
async def open_web(sellers: Iterable[Seller] = ()) -> AsyncIterator[Web]:
    server = Web()
    for seller in sellers:
        server.mount(seller)
    app = web.Application()
    app.router.add_route("*", "/{path:(?s:.*)}", server.dispatch)
    async with serve(app) as server.url, open_transport(server.url) as server.transport:
        yield server
