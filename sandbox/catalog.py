"""An x402 discovery server with the paging quirks of Coinbase's."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from sandbox.listings import url_of
from sandbox.serving import serve

PATH = "/discovery/resources"
DEFAULT_LIMIT = 100
MIN_LIMIT = 20
MAX_LIMIT = 1000
LIMIT_STEP = 10


@dataclass
class _Throttle:
    times_left: int | None
    retry_after: str


class Catalog:
    """Every attribute may be changed while the server runs."""

    url: str
    """The discovery URL, path included."""

    def __init__(self, listings: Iterable[Any] = ()) -> None:
        self.listings: list[Any] = list(listings)
        """Served as they are, however broken."""
        self.dropped: set[str] = set()
        """URLs that are left out of the pages and of `total`."""
        self.withheld: set[str] = set()
        """URLs that keep their place and count in `total`, so their page comes back short."""
        self.max_limit = MAX_LIMIT
        self.down = False
        self.requests: list[tuple[int, int]] = []
        """The (limit, offset) that each request asked for."""
        self._throttles: dict[int, _Throttle] = {}

    def throttle(self, page: int, *, times: int | None = None, retry_after: int | str = 1) -> None:
        """Answer 429 on this page, counted from 1: `times` times, or always. 0 times lifts it."""
        self._throttles[page] = _Throttle(times, str(retry_after))

    async def page(self, request: web.Request) -> web.Response:
        try:
            limit = int(request.query.get("limit", DEFAULT_LIMIT))
            offset = int(request.query.get("offset", 0))
        except ValueError:
            return web.json_response({"error": "limit and offset must be integers"}, status=400)
        self.requests.append((limit, offset))
        if self.down:
            return web.json_response({"error": "service unavailable"}, status=503)

        rounded = (limit + LIMIT_STEP // 2) // LIMIT_STEP * LIMIT_STEP
        limit = min(max(rounded, MIN_LIMIT), self.max_limit)
        pages_before = max(offset, 0) // limit
        refusal = self._refusal(pages_before + 1)
        return self._items(limit, pages_before * limit) if refusal is None else refusal

    def _refusal(self, page: int) -> web.Response | None:
        throttle = self._throttles.get(page)
        if throttle is None or throttle.times_left == 0:
            return None
        if throttle.times_left is not None:
            throttle.times_left -= 1
        headers = {"Retry-After": throttle.retry_after}
        return web.json_response({"error": "rate limit exceeded"}, status=429, headers=headers)

    def _items(self, limit: int, offset: int) -> web.Response:
        listed = _without(self.listings, self.dropped)
        items = _without(listed[offset : offset + limit], self.withheld)
        pagination = {"limit": limit, "offset": offset, "total": len(listed)}
        return web.json_response({"x402Version": 2, "items": items, "pagination": pagination})


def _without(listings: list[Any], urls: set[str]) -> list[Any]:
    return [listing for listing in listings if url_of(listing) not in urls] if urls else listings


@asynccontextmanager
async def open_catalog(listings: Iterable[Any] = ()) -> AsyncIterator[Catalog]:
    catalog = Catalog(listings)
    app = web.Application()
    app.router.add_get(PATH, catalog.page)
    async with serve(app) as base_url:
        catalog.url = base_url + PATH
        yield catalog
