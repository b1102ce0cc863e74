"""Finds the endpoint that a typed URL means.

It also lists the tracked URLs that share a path, so that a client can choose among them and keep
its query private.
"""

from contextlib import suppress
from itertools import combinations

from ledger.checkpoints import Checkpoint
from ledger.days import to_iso
from ledger.storage.database import marks
from projections.answers.stamp import card_stamp, payload_of
from projections.folds.endpoints import ENDPOINTS, ROUTE_ORDER, Endpoint
from projections.rules.terms import MAX_SIBLINGS, VALID_MS, Match, Sibling
from projections.rules.urls import (
    ANY_SEGMENT,
    BadUrl,
    endpoint_id,
    host_of,
    normalise_url,
    pasted_urls,
    split_url,
)
from projections.store.view import View

MAX_SHAPES_PER_READ = 1024
MAX_QUERY_PARTS = 8
_ANY = ANY_SEGMENT + "/"

SCORECARD_KIND = "listings"
MAX_LISTINGS = MAX_SIBLINGS


async def find_endpoint(view: View, url: str) -> Endpoint | None:
    """The endpoint that a URL surely means, and none for an ambiguous one. Raises BadUrl."""
    key = (await match_url(view, url)).key
    return await view.get(ENDPOINTS, key) if key else None


async def find_pasted(view: View, typed: str) -> Endpoint | None:
    """As `find_endpoint`, for a URL as people paste it: in quotes, or with another or no scheme."""
    for url in pasted_urls(typed):
        with suppress(BadUrl):
            if found := await find_endpoint(view, url):
                return found
    return None


async def tracked_host(view: View, typed: str, *, any_path: bool = False) -> str | None:
    """The host that pasted text names, alone unless `any_path`, if we track an endpoint on it."""
    with suppress(BadUrl):
        url = normalise_url(pasted_urls(typed)[0])
        sql = f"SELECT host FROM {view.table(ENDPOINTS)} WHERE host = ? LIMIT 1"
        if (any_path or split_url(url)[1] == "/") and await view.select(sql, (host_of(url),)):
            return host_of(url)
    return None


async def match_url(view: View, url: str) -> Match:
    """By the rules in force. Raises BadUrl."""
    return await view.rules.look_up(_Index(view), normalise_url(url))


async def siblings_of(view: View, url: str) -> list[Sibling]:
    """The endpoints on the path that a URL means, up to a few over the limit. Raises BadUrl."""
    return await view.rules.siblings(_Index(view), normalise_url(url))


class _Index:
    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def _table(self) -> str:
        return self._view.table(ENDPOINTS)

    async def by_url(self, url: str) -> str | None:
        sql = f"SELECT key FROM {self._view.table(ENDPOINTS, states=True)} WHERE key = ?"
        return next((key for (key,) in await self._view.select(sql, (endpoint_id(url),))), None)

    async def by_route(self, route: str) -> str | None:
        rows = await self._view.select(
            f"SELECT key FROM {self._table} WHERE route = ? ORDER BY {ROUTE_ORDER} LIMIT 1",
            (route,),
        )
        return rows[0][0] if rows else None

    async def on_route(self, route: str) -> list[Sibling]:
        return await self._siblings(f"route = ? ORDER BY {ROUTE_ORDER}", route)

    async def on_route_of(self, key: str) -> list[Sibling]:
        route = f"(SELECT route FROM {self._table} WHERE key = ?)"
        return await self._siblings(f"route = {route} ORDER BY key", key)

    async def with_template_of(self, key: str) -> list[Sibling]:
        template = f"(SELECT template FROM {self._table} WHERE key = ?)"
        return await self._siblings(f"template = {template} ORDER BY listed DESC, key", key)

    async def within_query(self, route: str, query: str) -> list[Sibling]:
        parts = query.split("&")[:MAX_QUERY_PARTS]
        chosen = (some for n in range(len(parts)) for some in combinations(parts, n + 1))
        keys = [endpoint_id(f"{route}?{'&'.join(some)}") for some in chosen]
        return await self._siblings(f"key IN ({marks(len(keys))}) ORDER BY key", *keys)

    async def _siblings(self, which: str, *params: str) -> list[Sibling]:
        sql = f"SELECT {', '.join(Sibling._fields)} FROM {self._table} WHERE {which} LIMIT ?"
        return [Sibling(*row) for row in await self._view.select(sql, (*params, MAX_SIBLINGS + 1))]

    async def by_route_in_any_case(self, route: str) -> str | None:
        """Paths that differ only in case may be different sellers', so it picks none of them."""
        rows = await self._view.select(
            f"SELECT DISTINCT route FROM {self._table} WHERE LOWER(route) = ? LIMIT 2",
            (route.encode().lower().decode(),),  # ASCII alone
        )
        return await self.by_route(rows[0][0]) if len(rows) == 1 else None

    async def by_template(self, origin: str, path: str) -> str | None:
        """Of the templates that fit: a listed one, with the fewest placeholders.

        It walks the index of `template_shape`s, and jumps over each stretch in which none can fit.
        Segments keep their final slash here, so that they sort as whole shapes do.
        """
        choices = [sorted({f"{s}/", _ANY}) if s else ["/"] for s in path.split("/")[1:]]
        stem, fitting, limit = f"{origin}/{len(choices)}", [], 1
        start: list[str] | None = [choice[0] for choice in choices]
        while start and (
            rows := await self._view.select(
                f"SELECT template, listed, key FROM {self._table}"
                " WHERE template >= ? AND template < ? ORDER BY template, listed DESC, key LIMIT ?",
                (f"{stem}/{''.join(start)}", stem + "0", limit),  # "0" follows "/"
            )
        ):
            for shape, listed, key in rows:
                segments = [f"{s}/" for s in shape[len(stem) + 1 : -1].split("/")]
                if all(map(list.__contains__, choices, segments)):
                    fitting.append((not listed, segments.count(_ANY), key))
            start, limit = _next_fitting(choices, segments), min(2 * limit, MAX_SHAPES_PER_READ)
        return min(fitting)[2] if fitting else None


def _next_fitting(choices: list[list[str]], segments: list[str]) -> list[str] | None:
    """The first shape after this one that has one of its choices in every place."""
    first_misfit = next(
        (n for n, s in enumerate(segments) if s not in choices[n]), len(choices) - 1
    )
    for place in range(first_misfit, -1, -1):
        if later := [choice for choice in choices[place] if choice > segments[place]]:
            return [*segments[:place], later[0], *(choice[0] for choice in choices[place + 1 :])]
    return None


async def listings_on_path(view: View, url: str) -> list[str]:
    """Those among which a look-up of `url` chooses. More than the limit means that some lack."""
    return sorted(one.url for one in await siblings_of(view, url))


def listings_payload(view: View, url: str, listings: list[str], head: Checkpoint) -> str:
    return payload_of(
        url=url,
        listings=listings[:MAX_LISTINGS],
        complete=len(listings) <= MAX_LISTINGS,
        expires_at=to_iso(view.as_of + VALID_MS),
        **card_stamp(SCORECARD_KIND, head, to_iso(view.as_of), view.rules.version),
    )
