"""Compares what a source lists with what it listed before, and appends the difference."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterable, Iterator
from typing import Any

from ledger.events.base import Event
from ledger.events.catalog import (
    CatalogSynced,
    EndpointChanged,
    EndpointDelisted,
    EndpointListed,
    EndpointMissed,
    EndpointRelisted,
    ListingEvent,
    SkippedListing,
)
from ledger.storage.log import Ledger
from ledger.text import clean
from probers.catalog.listings import Found, Unusable, listed_url, read_listing, stated_url
from probers.catalog.pages import Incomplete
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.listings import Sourced, missed
from projections.rules.delisting import is_gone
from projections.rules.urls import endpoint_id
from projections.store.runner import Projections

BATCH = 500
SKIPS_REPORTED = 20
MAX_REPORTED_CHARS = 200


class Sync:
    """One pass over one source. Each batch is committed as it is read, so a failure loses none."""

    def __init__(
        self, ledger: Ledger, projections: Projections, source: str, host: str | None = None
    ) -> None:
        """`host` is for a source that lists on no other."""
        self._host = host
        self._ledger = ledger
        self._projections = projections
        self._source = source
        self._seen: set[str] = set()
        self._counts = Counter[type]()
        self._skipped: list[SkippedListing] = []

    async def run(self, pages: AsyncIterable[list[Any]]) -> CatalogSynced:
        problem = None
        try:
            async for items in pages:
                for start in range(0, len(items), BATCH):
                    await self._take(items[start : start + BATCH])
        except Incomplete as error:
            problem = clean(str(error), MAX_REPORTED_CHARS)
        else:
            await self._record_absences()
        counts = self._counts
        synced = CatalogSynced(
            self._source,
            self._ledger.clock(),
            complete=problem is None,
            seen=len(self._seen),
            listed=counts[EndpointListed],
            changed=counts[EndpointChanged],
            relisted=counts[EndpointRelisted],
            missed=counts[EndpointMissed],
            delisted=counts[EndpointDelisted],
            skipped=counts[Unusable],
            skipped_sample=tuple(self._skipped),
            problem=problem,
        )
        await self._ledger.append(synced)
        return synced

    async def _take(self, items: list[Any]) -> None:
        found = await asyncio.to_thread(lambda: dict(self._usable(items)))
        async with self._projections.current() as view:
            known = await view.get_many(ENDPOINTS, [endpoint_id(url) for url in found])
        events, blobs, now = [], [], self._ledger.clock()
        for url, (listing, raw, calls) in found.items():
            if kind := _news(self._listed_here(known.get(endpoint_id(url))), found[url]):
                events.append(kind(url, self._source, now, listing, raw.digest, calls))
                blobs.append(raw)
        if events:
            await self._ledger.append(*events, blobs=blobs)
            self._counts.update(map(type, events))

    def _usable(self, items: list[Any]) -> Iterator[tuple[str, Found]]:
        """The first listing of each URL. One that is skipped is still not absent."""
        for item in items:
            try:
                if (url := listed_url(item)) not in self._seen:
                    self._seen.add(url)
                    yield url, read_listing(url, item)
            except Unusable as error:
                self._counts[Unusable] += 1
                if len(self._skipped) < SKIPS_REPORTED:
                    resource = clean(stated_url(item), MAX_REPORTED_CHARS)
                    self._skipped.append(SkippedListing(resource, str(error)))

    async def _record_absences(self) -> None:
        where, params = ("host = ? AND", [self._host]) if self._host else ("", [])
        async with self._projections.current() as view:
            sql = f"SELECT url FROM {view.table(ENDPOINTS)} WHERE {where} listed = 1"
            rows = await view.select(sql, params)
        absent = [endpoint_id(url) for (url,) in rows if url not in self._seen]
        for start in range(0, len(absent), BATCH):
            async with self._projections.view() as view:
                endpoints = await view.get_many(ENDPOINTS, absent[start : start + BATCH])
            if events := [e for one in endpoints.values() for e in self._absence(one)]:
                await self._ledger.append(*events)
                self._counts.update(map(type, events))

    def _absence(self, endpoint: Endpoint) -> Iterator[Event]:
        if (here := self._listed_here(endpoint)) is None or _is_gone(here):
            return
        yield (miss := EndpointMissed(endpoint.url, self._source, self._ledger.clock()))
        if all(_is_gone(missed(s, miss) if s is here else s) for s in endpoint.sources):
            yield EndpointDelisted(endpoint.url, miss.observed_at)

    def _listed_here(self, endpoint: Endpoint | None) -> Sourced | None:
        sources = endpoint.sources if endpoint else ()
        return next((one for one in sources if one.source == self._source), None)


def _news(before: Sourced | None, now: Found) -> type[ListingEvent] | None:
    if before is None:
        return EndpointListed
    if before.misses:
        return EndpointRelisted
    return EndpointChanged if before.listing != now.listing else None


def _is_gone(sourced: Sourced) -> bool:
    return is_gone(sourced.misses, sourced.first_missed_at, sourced.last_missed_at)
