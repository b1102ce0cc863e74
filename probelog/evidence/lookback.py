"""One endpoint, replayed from a log: as it stands at the end, or as it stood when a day ended."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from ledger.days import day_end, day_of, day_start, to_iso
from ledger.entries import Entry
from ledger.errors import ProbelogError, UsageError
from ledger.events.base import EndpointEvent
from ledger.events.catalog import ListingEvent
from ledger.events.corrections import CorrectionIssued, CorrectionItemized, EvidenceRetracted
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.payments import PurchaseEvent
from ledger.text import clean
from probelog.audit.replaying import temporary_replay
from probelog.evidence.reading import Log, Progress
from projections.answers.decisions import DecisionAnswer, GivenQuote, decision_for
from projections.answers.endpoints import EndpointAnswer, endpoint_answer
from projections.answers.lookup import find_endpoint
from projections.answers.quality import QualityAnswer, quality_of
from projections.answers.stamp import Part
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.rules.urls import endpoint_id, host_of, normalise_url
from projections.store.replay import Replay
from projections.store.view import View

_OF_PURCHASES = (PurchaseEvent, EvidenceRetracted)  # a payee's record spans hosts


class Shown(EndpointAnswer, frozen=True, kw_only=True):
    quality: QualityAnswer
    decision: DecisionAnswer  # type: ignore[assignment]  # in full, where a list has one word


class LaterCorrection(Part, frozen=True):
    id: str
    seq: int
    created_at: str
    reason: str


class OnDay(Struct, frozen=True, rename="camel"):
    day: str
    as_published: Shown
    as_corrected: Shown  # the same evidence and moment, with every later correction
    corrections: list[LaterCorrection]  # those that name evidence from its host up to then


async def endpoint_named(view: View, typed: str, when: str = "") -> Endpoint:
    """By its URL or its id."""
    key = _as_id(typed)
    if endpoint := await (view.get(ENDPOINTS, key) if key else find_endpoint(view, typed)):
        return endpoint
    advice = "" if when else ", or read the catalogs with `probelog catalog sync`"
    raise ProbelogError(
        f"The ledger knows no endpoint at {clean(typed, 200)}{when}, or several that it may "
        f"mean. Check the URL{advice}."
    )


async def shown(view: View, endpoint: Endpoint) -> Shown:
    if (answer := await endpoint_answer(view, endpoint_id(endpoint.url))) is None:
        raise ProbelogError(f"The projections have lost {endpoint.url}. Run `probelog rebuild`.")
    decision = await decision_for(view, endpoint, GivenQuote())
    fields: dict[str, Any] = asdict(answer) | {"decision": decision}
    return Shown(**fields, quality=quality_of(view, endpoint))


class Excerpt:
    """A replay for one endpoint. It skips the bulk: other hosts' probes, and most listings."""

    def __init__(self, replay: Replay, typed: str) -> None:
        self._replay, self._key = replay, _as_id(typed)
        self._host = "" if self._key else host_of(normalise_url(typed))
        self._named = set[tuple[str, ...]]()
        self.size = self.last_at = 0

    async def feed(self, entries: Sequence[Entry]) -> None:
        if entries:
            self.size, self.last_at = entries[-1].seq + 1, entries[-1].at
        if bearing := list(filter(self._bears, entries)):
            await self._replay.feed(bearing, b"")
            await self._replay.bound_memory()

    def view(self, as_of: int = 0) -> View:
        view = self._replay.view(max(as_of, self.last_at))
        view.size = self.size
        return view

    def _bears(self, entry: Entry) -> bool:
        event = entry.event
        if not isinstance(event, EndpointEvent) or isinstance(event, _OF_PURCHASES):
            return True
        if isinstance(event, ListingEvent) and names_new_payee(event, self._named):
            return True
        return endpoint_id(event.url) == self._key if self._key else self._host in event.url


def names_new_payee(event: ListingEvent, named: set[tuple[str, ...]]) -> bool:
    """Whether its host names a payee for the first time, which that payee's record keeps."""
    known, host = len(named), host_of(event.url)
    named.update((host, offer.network, offer.pay_to) for offer in event.listing.offers)
    return len(named) > known


@asynccontextmanager
async def open_excerpt(typed: str) -> AsyncIterator[Excerpt]:
    async with temporary_replay() as replay:
        yield Excerpt(replay, typed)


@asynccontextmanager
async def final_view(log: Log, typed: str, progress: Progress | None) -> AsyncIterator[View]:
    """As of the last entry. It is right only for the endpoint that `typed` names."""
    async with open_excerpt(typed) as excerpt:
        async for entries in log.entries(progress):
            await excerpt.feed(entries)
        yield excerpt.view()


async def shown_on(log: Log, typed: str, day: str, progress: Progress | None = None) -> OnDay:
    end, now, later = day_end(day), log.now, list[Entry]()
    async with open_excerpt(typed) as excerpt:
        async for entries in log.entries(progress):
            await excerpt.feed([entry for entry in entries if entry.at < end])
            later += [e for e in entries if e.at >= end and _is_of_correction(e)]
            now = max(now, entries[-1].at)
        if now < day_start(day):
            raise UsageError(f"This log goes only up to {day_of(now)}, so it cannot show {day}.")
        size, as_of = excerpt.size, min(end - 1, now)
        view = excerpt.view(as_of)
        endpoint = await endpoint_named(view, typed, f" as of {day}")
        published = await shown(view, endpoint)
        # Dated back, so that no window moves.
        await excerpt.feed([replace(entry, at=as_of) for entry in later])
        excerpt.size = size
        view = excerpt.view(as_of)
        corrected = await shown(view, await endpoint_named(view, endpoint_id(endpoint.url)))
    return OnDay(day, published, corrected, _naming(later, host_of(endpoint.url), size))


def _is_of_correction(entry: Entry) -> bool:
    if isinstance(event := entry.event, PurchaseEvaluated):
        return event.correction is not None
    return isinstance(event, CorrectionIssued | CorrectionItemized | EvidenceRetracted)


def _naming(entries: Sequence[Entry], host: str, size: int) -> list[LaterCorrection]:
    """The corrections that name one of the first `size` entries about this host."""
    numbers = {
        entry.event.correction
        for entry in entries
        if isinstance(entry.event, CorrectionItemized)
        for item in entry.event.endpoints
        if host_of(item.url) == host and min(item.seqs, default=size) < size
    }
    return [
        LaterCorrection(e.event.correction, e.seq, to_iso(e.at), e.event.reason)
        for e in entries
        if isinstance(e.event, CorrectionIssued) and e.event.correction in numbers
    ]


def _as_id(typed: str) -> str | None:
    return key if re.fullmatch("[0-9a-f]{32}", key := typed.strip().lower()) else None
