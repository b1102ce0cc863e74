"""Check 6: replays every projection, and stops wherever a statement says that it was computed."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from anchoring.fetching import Unavailable
from ledger.checkpoints import Checkpoint
from ledger.days import HOUR_MS, to_iso
from ledger.entries import Entry
from ledger.errors import StorageError
from ledger.events import EVENT_TYPES
from ledger.events.base import Event
from ledger.key_history import KeyHistory
from ledger.storage.log import PAGE_ENTRIES
from ledger.storage.sqlite import SqliteDatabase
from probelog.audit.claims import Answer, Card
from probelog.audit.entries import Page
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import Source
from projections.answers.spending import read_outages
from projections.rules.urls import BadUrl
from projections.store.replay import Replay
from projections.store.view import View

STALE_AFTER_MS = HOUR_MS

# What our own code raises on values that no honest log or answer holds.
_UNFIT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, BadUrl)


class Before(Protocol):
    """The projections just before an entry."""

    async def view(self, as_of: int = 0) -> View:
        """Its states are quick to read. A fold is written and scored once its table is used."""

    async def blob(self, digest: str) -> bytes | None:
        """A public blob that matches its digest, or None if the source has none."""


class Watch(Protocol):
    """A rule for entries that claim to follow. Each method says what is wrong, as a sentence."""

    @property
    def events(self) -> tuple[type[Event], ...]:
        """Those that it always sees, with their subclasses."""

    @property
    def alert(self) -> bool:
        """While this holds, it sees every entry."""

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None: ...

    def end(self) -> str | None: ...


@asynccontextmanager
async def temporary_replay() -> AsyncIterator[Replay]:
    with TemporaryDirectory(prefix="probelog-audit-") as folder:
        path = Path(folder, "replay.sqlite")
        database = await SqliteDatabase.open(path, create=True, durable=False)
        try:
            yield await Replay.begin(database, history=False)
        finally:
            await database.close()


class Replaying:
    def __init__(
        self,
        replay: Replay,
        source: Source,
        origin: str,
        claims: Iterable[Answer | Card],
        watches: Sequence[Watch],
        counted: Mapping[str, tuple[type[Event], ...]],
        check: Check,
    ) -> None:
        self._replay, self._origin, self._check = replay, origin, check
        self.blob = source.blob
        self._claims: dict[int, list[Answer | Card]] = {}
        for claim in sorted(claims, key=lambda claim: claim.stamp):
            self._claims.setdefault(claim.stamp.size, []).append(claim)
        self._watches, kinds = watches, EVENT_TYPES.values()
        self._checked = {k for k in kinds for watch in watches if issubclass(k, watch.events)}
        self._counted_as = {k: n for k in kinds for n in counted if issubclass(k, counted[n])}
        # The page in hand. Its entries from `_fed` up to `_reached` wait to be folded.
        self._entries: list[Entry] = []
        self._leaves: list[bytes] = []
        self._fed = self._reached = 0
        self._latest: Answer | Card | None = None  # of those stated just before the next entry
        self._cards: list[tuple[Card, str | None]] = []  # their keys may come later in the log
        self._halted = False
        check.counts.update(entries=0, answers=0, scorecards=0)

    async def feed(self, page: Page) -> None:
        if not self._halted:
            self._halted = True
            with self._check.attempt(), self._translating(page.start):
                await self._feed(page)
                self._halted = False

    async def finish(self, size: int, keys: KeyHistory) -> None:
        for card, problem in self._cards:
            with self._check.attempt():
                card.verify(keys)
                self._conclude(card, problem)
        if self._halted:
            return
        for watch in self._watches:
            if problem := watch.end():
                raise Wrong(problem, seq=size - 1)
        await self._note_unrecorded_outages()
        if self._claims:
            claim = self._claims[max(self._claims)][0]
            raise Unavailable(
                f"{claim.place} was computed from {claim.stamp.size:,} entries, and this copy of "
                f"the log has {size:,}. Audit a newer one: if none exists, entries are withheld."
            )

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

    async def _feed(self, page: Page) -> None:
        """Most entries need no check of their own, and are folded many at a time."""
        self._entries, self._leaves, self._fed = page.decoded(), page.leaves, 0
        checked, stated = self._checked, any(page.start < size <= page.end for size in self._claims)
        alert = stated or self._is_alert()
        for place, entry in enumerate(self._entries):
            if alert or type(entry.event) in checked:
                self._reached = place
                await self._check_entry(entry, page.raw[place])
                if entry.seq + 1 in self._claims:
                    self._reached, size = place + 1, entry.seq + 1
                    await self._reproduce(Checkpoint(self._origin, size, page.root_at(size)))
                alert = stated or self._is_alert()
        self._reached = len(self._entries)
        await self._flush()
        if page.end % PAGE_ENTRIES == 0:
            await self._replay.bound_memory()

    def _is_alert(self) -> bool:
        return self._latest is not None or any(watch.alert for watch in self._watches)

    async def _flush(self) -> None:
        if waiting := self._entries[self._fed : self._reached]:
            self._fed = self._reached
            with self._translating(self._entries[0].seq):  # no fault of the entry being checked
                await self._replay.feed(waiting, self._leaves[self._reached - 1])
            self._check.count("entries", len(waiting))

    async def _check_entry(self, entry: Entry, raw: bytes) -> None:
        if self._latest:
            self._note_if_stale(self._latest, entry)
        event = entry.event
        for watch in self._watches:
            if watch.alert or isinstance(event, watch.events):
                try:
                    problem = await watch.see(entry, raw, self)
                except _UNFIT as error:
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
        except _UNFIT as error:
            problem = f"it holds a value that cannot be used ({error!r})"
        if isinstance(claim, Card):
            self._cards.append((claim, problem))
        else:
            self._conclude(claim, problem)

    def _conclude(self, claim: Answer | Card, problem: str | None) -> None:
        if problem:
            reason = f"{claim.place} does not follow from the first {claim.stamp.size:,} entries: "
            raise Wrong(f"{reason}{problem}.", file=claim.place)
        self._check.count(claim.counted_as)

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
        except (StorageError, *_UNFIT) as error:
            raise Unavailable(f"The replay stopped near entry {near_seq}: {error}") from error
