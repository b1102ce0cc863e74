"""Check 6: replays every projection, and stops wherever a statement says that it was computed."""

import sqlite3
from collections import Counter
from collections.abc import (
    AsyncIterator,
    Callable,
    Container,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from types import MappingProxyType
from typing import NamedTuple, Protocol, Self, cast

from anchoring.fetching import Unavailable
from ledger.checkpoints import Checkpoint
from ledger.days import HOUR_MS, to_iso
from ledger.entries import Entry
from ledger.errors import StorageError
from ledger.events import EVENT_TYPES
from ledger.events.base import Event
from ledger.events.probes import EndpointProbed
from ledger.key_history import KeyHistory
from ledger.storage.database import Database, Transaction
from ledger.storage.log import PAGE_ENTRIES
from probelog.audit.claims import Answer, Card
from probelog.audit.entries import Page
from probelog.audit.report import MAX_NOTES, Check, Wrong
from probelog.audit.sources import Source
from probelog.audit.store import Store
from projections.answers.spending import read_outages
from projections.rules.urls import BadUrl
from projections.store.pausing import Paused, PausingFolding
from projections.store.replay import Replay
from projections.store.view import View

STALE_AFTER_MS = HOUR_MS
_CLAIMS = (Answer.counted_as, Card.counted_as)

# What our own code raises on values that no honest log or answer holds.
UNFIT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, BadUrl)


class Before(Protocol):
    """The projections just before an entry."""

    async def view(self, as_of: int = 0) -> View:
        """Its states are quick to read. A fold is written and scored once its table is used."""

    async def blob(self, digest: str) -> bytes | None:
        """A public blob that matches its digest, or None if the source has none."""


class Watch:
    """A rule for entries that claim to follow. Each method says what is wrong, as a sentence."""

    events: tuple[type[Event], ...] = ()  # those that it always sees, with their subclasses

    @property
    def alert(self) -> bool:
        """While this holds, it sees every entry."""
        return False

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        raise NotImplementedError

    def end(self) -> str | None:
        """Called when the log has no more entries for now."""
        return None


class Watching(NamedTuple):
    """The rules that a replay applies. Probes are most of a log, so `sieve` picks those to see."""

    watches: Sequence[Watch] = ()
    counted: Mapping[str, tuple[type[Event], ...]] = MappingProxyType({})  # by the report's name
    sieve: Callable[[Sequence[Entry]], Container[int]] = lambda _: ()  # it gives their seqs


@asynccontextmanager
async def temporary_replay() -> AsyncIterator[Replay]:
    with closing(Store()) as store:
        yield await Replay.begin(cast(Database, store), history=False)


@dataclass
class _Progress:
    paused: Paused | None = None
    counts: dict[str, int] = field(default_factory=dict)  # of entries, over all runs
    notes: list[str] = field(default_factory=list)


class Replaying:
    """Goes on from the entries that its store has. With no watches it only reproduces."""

    def __init__(
        self,
        folding: PausingFolding,
        store: Store,
        source: Source,
        watching: Watching,
        check: Check,
    ) -> None:
        self._folding, self._store, self._check = folding, store, check
        self._replay = Replay(cast(Database, store), folding)
        self._progress = store.kept("replay", _Progress)
        self._old_notes = list(self._progress.notes)
        self.size, self.blob = folding.build.position.size, source.blob
        self._claims: dict[int, list[Answer | Card]] = {}
        (self._watches, counted, self._sieve), kinds = watching, EVENT_TYPES.values()
        self._alerting = [w for w in self._watches if type(w).alert is not Watch.alert]
        self._seen_by = {k: [w for w in self._watches if issubclass(k, w.events)] for k in kinds}
        self._checked = {k for k in kinds if self._seen_by[k] and not issubclass(k, EndpointProbed)}
        self._counted_as = {k: n for k in kinds for n in counted if issubclass(k, counted[n])}
        # The page in hand. Its entries from `_fed` up to `_reached` wait to be folded.
        self._entries: list[Entry] = []
        self._leaves: list[bytes] = []
        self._fed = self._reached = 0
        self._latest: Answer | Card | None = None  # of those stated just before the next entry
        self._cards: list[tuple[Card, str | None]] = []  # their keys may come later in the log
        self.halted = False
        for name, count in (
            dict.fromkeys(("entries", *_CLAIMS), 0) | self._progress.counts
        ).items():
            check.count(name, count)

    @classmethod
    async def resume(
        cls,
        store: Store,
        source: Source,
        watching: Watching,
        check: Check,
    ) -> Self:
        paused = store.kept("replay", _Progress).paused
        start = paused or (await Replay.begin(cast(Database, store))).build
        return cls(PausingFolding(start), store, source, watching, check)

    async def expect(self, claims: Iterable[Answer | Card], head: Checkpoint | None) -> None:
        """Takes statements about the entries so far, whose checkpoint is `head`, or about more."""
        for claim in sorted(claims, key=lambda claim: claim.stamp):
            self._claims.setdefault(claim.stamp.size, []).append(claim)
        if head and head.size in self._claims and not self.halted:
            with self._check.attempt(), self._translating(head.size):
                await self._reproduce(head)

    @property
    def waiting(self) -> bool:
        """Whether a statement is about entries that it has not reached."""
        return bool(self._claims) and not self.halted

    async def feed(self, page: Page, origin: str) -> None:
        first, self.size = self.size, page.end
        if self.halted or not (self._watches or self._claims):
            return
        check, progress, self.halted = self._check, self._progress, True
        counts, noted = Counter(check.counts), len(check.notes)
        with check.attempt(), self._translating(page.start):
            await self._feed(page, first - page.start, origin)
            self.halted = False
        for name, more in (Counter(check.counts) - counts).items():
            if name not in _CLAIMS:
                progress.counts[name] = progress.counts.get(name, 0) + more
        progress.notes = [*progress.notes, *check.notes[noted:]][-MAX_NOTES:]

    def conclude_cards(self, keys: KeyHistory) -> None:
        for card, problem in self._cards:
            with self._check.attempt():
                card.verify(keys)
                self._conclude(card, problem)

    async def finish(self, size: int, *, old_notes: bool) -> None:
        if self.halted:
            return
        for watch in self._watches:
            if problem := watch.end():
                self.halted = True
                raise Wrong(problem, seq=size - 1)
        await self._note_unrecorded_outages()
        for note in self._old_notes if old_notes else ():
            self._check.note(note)
        if self._claims:
            claim = self._claims[max(self._claims)][0]
            raise Unavailable(
                f"{claim.place} was computed from {claim.stamp.size:,} entries, and this copy of "
                f"the log has {size:,}. Audit a newer one: if none exists, entries are withheld."
            )

    async def suspend(self) -> None:
        """Writes to the store what it holds in memory."""
        self._progress.paused = await self._folding.pause(cast(Transaction, self._store))

    async def view(self, as_of: int = 0) -> View:
        await self._flush()
        return self._replay.view(as_of)

    async def _note_unrecorded_outages(self) -> None:
        """No failure, since an honest service may have stopped just before it could record one."""
        view = await self.view()
        owed = (await read_outages(view)).owed
        if owed and owed[0].observed_at < view.as_of - STALE_AFTER_MS:
            self._check.note(
                f"The payments from {to_iso(owed[0].outage.start)} on show a shared outage, which "
                "the operator's `probelog reconcile` has still to record. Payments that the log "
                f"does not excuse yet: {len(owed):,}, the first to {owed[0].url}."
            )

    async def _feed(self, page: Page, first: int, origin: str) -> None:
        """Most entries need no check of their own, and are folded many at a time."""
        self._entries, self._leaves, self._fed = page.decoded(), page.leaves, first
        checked, stated = self._checked, any(page.start < size <= page.end for size in self._claims)
        alert = stated or self._is_alert()
        picked = self._sieve(self._entries[first:])
        for place, entry in enumerate(self._entries[first:], first):
            if (watched := type(entry.event) in checked or entry.seq in picked) or alert:
                self._reached = place
                seeing = self._seen_by[type(entry.event)] if watched else []
                if alert:
                    seeing = [w for w in self._watches if w.alert or w in seeing]
                await self._check_entry(entry, page.raw[place], seeing)
                if entry.seq + 1 in self._claims:
                    self._reached, size = place + 1, entry.seq + 1
                    await self._reproduce(Checkpoint(origin, size, page.root_at(size)))
                alert = stated or self._is_alert()
        self._reached = len(self._entries)
        await self._flush()
        if page.end % PAGE_ENTRIES == 0:
            await self._replay.bound_memory()

    def _is_alert(self) -> bool:
        return self._latest is not None or any(watch.alert for watch in self._alerting)

    async def _flush(self) -> None:
        if waiting := self._entries[self._fed : self._reached]:
            self._fed = self._reached
            with self._translating(self._entries[0].seq):  # no fault of the entry being checked
                await self._replay.feed(waiting, self._leaves[self._reached - 1])
            self._check.count("entries", len(waiting) if self._watches else 0)

    async def _check_entry(self, entry: Entry, raw: bytes, watches: Sequence[Watch]) -> None:
        if self._latest:
            self._note_if_stale(self._latest, entry)
        event = entry.event
        for watch in watches:
            try:
                problem = await watch.see(entry, raw, self)
            except UNFIT as error:
                problem = f"It holds a value that cannot be used: {error}."
            if problem:
                reason = f"Entry {entry.seq} ({event.type_name()}) does not follow. {problem}"
                raise Wrong(reason, seq=entry.seq)
        if name := self._counted_as.get(type(event)):
            self._check.count(name)

    async def _reproduce(self, head: Checkpoint) -> None:
        for as_of, claims in groupby(self._claims.pop(head.size), lambda c: c.stamp.as_of):
            view = await self.view(as_of)
            for claim in claims:
                self._latest = claim
                with self._check.attempt():
                    await self._compare(claim, view, head)

    async def _compare(self, claim: Answer | Card, view: View, head: Checkpoint) -> None:
        try:
            problem = await claim.problem(view, head)
        except UNFIT as error:
            problem = f"it holds a value that cannot be used ({error!r})"
        if isinstance(claim, Card):
            self._cards.append((claim, problem))
        else:
            self._conclude(claim, problem)

    def _conclude(self, claim: Answer | Card, problem: str | None) -> None:
        if problem:
            reason = f"{claim.place} does not follow from the first {claim.stamp.size:,} entries: "
            raise Wrong(f"{reason}{problem}.", file=claim.place)
        self._check.count(claim.counted_as, claim.counts)

    def _note_if_stale(self, claim: Answer | Card, left_out: Entry) -> None:
        """True of the entries that it states, but those were not all that there were."""
        self._latest = None
        if left_out.at < claim.stamp.as_of - STALE_AFTER_MS:
            self._check.note(
                f"{claim.place} is dated {to_iso(claim.stamp.as_of)}, yet leaves out the entries "
                f"from {left_out.seq} on, which begin at {to_iso(left_out.at)}."
            )

    @contextmanager
    def _translating(self, near_seq: int) -> Iterator[None]:
        try:
            yield
        except (StorageError, sqlite3.Error, *UNFIT) as error:
            raise Unavailable(f"The replay stopped near entry {near_seq}: {error}") from error
