"""The part of an endpoint's state that says who lists it."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events import EVENT_TYPES
from ledger.events.base import EndpointEvent, Value
from ledger.events.catalog import SUBMITTED, EndpointDelisted, EndpointMissed, Listing, ListingEvent
from ledger.events.claims import SampleSigned
from ledger.events.payments import PurchaseEvent
from ledger.events.probes import EndpointProbed
from projections.folds.base import NEVER, EntryOf, Fold
from projections.folds.day_runs import Runs, from_now
from projections.rules.urls import endpoint_id

_ABOUT_A_URL = (EndpointEvent, SampleSigned)


class Sourced(Value, frozen=True, array_like=True):
    """One source's listing, and how long that source has missed it."""

    source: str
    seq: int
    listing: Listing
    raw: str
    calls_30d: str | None
    misses: int = 0
    first_missed_at: int = 0
    last_missed_at: int = 0

    @property
    def submitted(self) -> bool:
        """Anyone may have asked for it."""
        return self.source.startswith(SUBMITTED)


class Listings(Value, frozen=True, array_like=True):
    url: str = ""
    first_at: int = NEVER
    sources: tuple[Sourced, ...] = ()
    delisted_at: int | None = None
    listed_on: Runs = ()
    sample: tuple[int, SampleSigned] | None = None  # the newest, after its seq


def endpoint_keys(entry: Entry) -> Iterable[str]:
    event = entry.event
    return (endpoint_id(event.url),) if isinstance(event, _ABOUT_A_URL) else ()


def _apply(state: Listings | None, entry: EntryOf[Any], _: object) -> Listings:
    event = entry.event
    state, today = state or Listings(event.url, entry.at), entry.at // DAY_MS
    if isinstance(event, ListingEvent):
        others = [s for s in state.sources if s.source != event.source]
        sourced = Sourced(event.source, entry.seq, event.listing, event.raw, event.calls_30d)
        days = from_now(state.listed_on, today, None)
        return Listings(state.url, state.first_at, (*others, sourced), None, days, state.sample)
    if isinstance(event, SampleSigned):
        return replace(state, sample=(entry.seq, event))
    if isinstance(event, EndpointMissed):
        sources = [missed(s, event) if s.source == event.source else s for s in state.sources]
        return replace(state, sources=tuple(sources))
    if isinstance(event, EndpointDelisted):
        days = from_now(state.listed_on, today, 0)
        return replace(state, delisted_at=event.observed_at, listed_on=days)
    return state


def missed(sourced: Sourced, event: EndpointMissed) -> Sourced:
    return replace(
        sourced,
        misses=sourced.misses + 1,
        first_missed_at=sourced.first_missed_at if sourced.misses else event.observed_at,
        last_missed_at=event.observed_at,
    )


# Any event about a URL makes it known, so this part takes all that the other two leave.
_EVENTS = tuple(
    kind
    for kind in EVENT_TYPES.values()
    if issubclass(kind, _ABOUT_A_URL) and not issubclass(kind, EndpointProbed | PurchaseEvent)
)
LISTINGS = Fold("listings", 2, Listings, _EVENTS, endpoint_keys, _apply)
