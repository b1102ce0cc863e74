"""For check 6: listings and probes follow from their public blobs, and delistings from misses."""

import json
from collections.abc import Container, Sequence
from hashlib import sha256

from msgspec import msgpack
from msgspec.structs import replace

from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events.catalog import CatalogSynced, EndpointDelisted, EndpointMissed, ListingEvent
from ledger.events.probes import EndpointProbed, L0Result
from probelog.audit.context import Context, Offers
from probelog.audit.replaying import Before, Watch
from probelog.audit.times import MAX_AHEAD_MS
from probers.catalog.listings import Unusable, listed_url, read_listing
from probers.liveness.prober import SAMPLES
from probers.liveness.rechecking import (
    CHALLENGE_REASONS,
    DRIFT_NOTES,
    flaw_beside,
    flaw_in_probe,
    is_sample,
)
from probers.liveness.verdicts import drift
from projections.folds.endpoints import ENDPOINTS
from projections.folds.vantages import VANTAGES
from projections.rules.delisting import is_gone
from projections.rules.urls import endpoint_id

VERSIONS_KEPT = 4
_UNREAD = b"?"
_encode = msgpack.Encoder().encode


class Listings(Watch):
    events = (ListingEvent, EndpointMissed, EndpointDelisted, CatalogSynced)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._judged = context.store.shelf("judged", bytes)
        self._synced = context.store.shelf("synced", int)  # by source, its last complete sync's seq
        self._missed = context.store.shelf("missed", int)  # by source and URL, the first miss's seq

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        event = entry.event
        if isinstance(event, ListingEvent):
            self._remember(event)
            if (listed := await before.blob(event.raw)) is not None:
                return _check_listing(event, listed, self._context.first_release_may_write(entry))
            self._context.unchecked("listings", entry)
        elif isinstance(event, EndpointMissed | EndpointDelisted):
            return await self._check_absence(event, entry.seq, before)
        elif isinstance(event, CatalogSynced) and event.complete:
            self._synced[event.source] = entry.seq
        return None

    def _remember(self, event: ListingEvent) -> None:
        quoted = self._context.quoted(event.url)
        listed = quoted.listed or ({"": ((),)} if quoted.probed else {})  # it was probed unlisted
        versions = _with(listed.get(event.source, ()), event.listing.offers)
        self._context.quote(event.url, replace(quoted, listed=listed | {event.source: versions}))
        if quoted.probed:
            self._judged[event.url] = b""  # the same result may now lack a note of drift

    async def _check_absence(
        self, event: EndpointMissed | EndpointDelisted, seq: int, before: Before
    ) -> str | None:
        endpoint = await (await before.view()).get(ENDPOINTS, endpoint_id(event.url))
        sources = {one.source: one for one in endpoint.sources} if endpoint else {}
        if isinstance(event, EndpointMissed):
            if event.source not in sources:
                return "That source never listed it."
            if not sources[event.source].misses:
                self._missed[f"{event.source} {event.url}"] = seq
            return None
        for name, one in sources.items():
            if not is_gone(one.misses, one.first_missed_at, one.last_missed_at):
                return f"{name} has not missed it for long enough. Its misses: {one.misses}."
            if self._synced.get(name, 0) < self._missed[f"{name} {event.url}"]:
                return f"No complete sync of {name} has ended since its first miss."
        return None if sources else "No source ever listed it."


def _check_listing(event: ListingEvent, raw: bytes, first_release: bool) -> str | None:
    """Its example is left out: what we make of a seller's declarations changes between releases."""
    item = json.loads(raw)
    try:
        url = listed_url(item)
        found = read_listing(url, item)
    except Unusable as error:  # later releases set limits that the first did not have
        return None if first_release else f"Its raw listing is of no use: {error}."
    if url != event.url:
        return f"Its raw listing is that of {url}."
    words = () if first_release else ("name", "description", "route_template")
    for name in ("offers", "method", *words):
        if getattr(event.listing, name) != (due := getattr(found.listing, name)):
            return f"Its raw listing gives the {name} {due!r}."
    return None if event.calls_30d == found.calls_30d else "Its raw listing counts other calls."


class Probes(Watch):
    """Most probes repeat their endpoint's last result, so `sieve` picks out the few that do not."""

    events = (EndpointProbed,)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._judged = context.store.shelf("judged", bytes)  # by URL, its last result's mark

    def sieve(self, entries: Sequence[Entry]) -> Container[int]:
        """The seqs of the probes in a page that need a closer look."""
        judged, picked = self._judged.get, set()
        for entry in entries:
            if not isinstance(probe := entry.event, EndpointProbed):
                continue
            known, mark, samples = judged(probe.url), _mark(probe.l0), probe.samples
            usual = -MAX_AHEAD_MS <= entry.at - probe.observed_at <= DAY_MS
            for sample in samples:
                if sample.status != 402 or sample.fault or not sample.latency_us:
                    usual = usual and is_sample(sample)
            if not usual or len(samples) > SAMPLES or known not in (mark, mark + _UNREAD):
                picked.add(entry.seq)
            elif known != mark:
                self._context.unchecked("probes", entry)
        return picked

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        if not isinstance(probe := entry.event, EndpointProbed):
            return None
        if flaw := flaw_in_probe(probe):
            return flaw
        context, l0, mark = self._context, probe.l0, _mark(probe.l0)
        if l0.response and (response := await before.blob(l0.response)) is not None:
            old = context.first_release_may_write(entry)
            flaw = flaw_beside(l0, response, first_release=old)
            if flaw and await _is_by_vantage(probe, before):  # it may not have been upgraded
                flaw = flaw_beside(l0, response, first_release=True)
        elif l0.response or l0.reason in CHALLENGE_REASONS:
            context.unchecked("probes", entry)
            mark += _UNREAD
        quoted = context.quoted(probe.url)
        if not (flaw or _drifts(l0, quoted.listings) or await _is_by_vantage(probe, before)):
            flaw = "Its notes of drift are not those that its offers and its listing give."
        if l0.offers and quoted.probed[-1:] != (l0.offers,):
            context.quote(probe.url, replace(quoted, probed=_with(quoted.probed, l0.offers)))
        self._judged[probe.url] = mark
        return flaw


def _mark(l0: L0Result) -> bytes:
    """It covers the response's digest, so a blob is read and judged once."""
    return sha256(_encode(l0)).digest()


def _drifts(l0: L0Result, listings: list[Offers]) -> bool:
    noted = [note for note in l0.notes if note in DRIFT_NOTES]
    return any(drift(listed, l0.offers) == noted for listed in listings or [()])


async def _is_by_vantage(probe: EndpointProbed, before: Before) -> bool:
    return await (await before.view()).get(VANTAGES, probe.vantage) is not None


def _with(versions: tuple[Offers, ...], newest: Offers) -> tuple[Offers, ...]:
    return (*[one for one in versions if one != newest], newest)[-VERSIONS_KEPT:]
