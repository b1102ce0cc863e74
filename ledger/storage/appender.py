"""The commit path. Appends that wait at the same moment share one transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from ledger import tree
from ledger.blobs import Blob
from ledger.clock import Clock
from ledger.days import DAY_MS, to_iso
from ledger.entries import (
    NO_PREVIOUS,
    Entry,
    decode_entry,
    decode_envelope,
    encode_entry,
    encode_event,
)
from ledger.errors import ClockJumped, DamagedStorage, StorageError, TooOld
from ledger.events import TYPE_NAMES
from ledger.events.base import Event
from ledger.events.core import NEWEST_RULES, BlobRedacted, ClockConfirmed, RulesAdopted
from ledger.storage import schema
from ledger.storage.database import Database, Row, Transaction
from ledger.storage.high_water import End, HighWater
from ledger.storage.moving import moved_to
from ledger.tiles import RightEdge

MAX_CLOCK_JUMP_MS = 7 * DAY_MS
MAX_APPENDS_PER_COMMIT = 4096
MAX_DOUBT_S = 60
DOUBT_POLL_S = 0.5
_ALL = 2**62

Decide = Callable[[int, Sequence[Entry]], Sequence[Event]]
"""Given the `at` that new entries would get and what the caller has not seen, what to append."""


class Appended(Struct, frozen=True, gc=False):
    seqs: range
    at: int

    @property
    def seq(self) -> int:
        return self.seqs[0]


class Condition(NamedTuple):
    decide: Decide
    types: Collection[str]
    since: int


class _Request(Struct):
    events: list[tuple[Event, bytes]]
    blobs: list[Row]
    condition: Condition | None
    done: asyncio.Future[Appended]


@dataclass
class Batch:
    """The chain's end, with the entries that are being added to it."""

    edge: RightEdge
    last_hash: bytes = NO_PREVIOUS
    at: int = 0
    rows: list[Row] = field(default_factory=list)
    erased: list[Row] = field(default_factory=list)

    def add(self, events: Iterable[tuple[Event, bytes]], at: int) -> Appended:
        first = seq = self.edge.size + len(self.rows)
        for event, encoded in events:
            entry = encode_entry(seq, at, self.last_hash, encoded)
            self.last_hash, self.at = (leaf := tree.leaf_hash(entry)), at
            # sqlite3 binds a bytearray at once, and first looks for an adapter for bytes.
            self.rows.append((seq, TYPE_NAMES[type(event)], bytearray(leaf), bytearray(entry)))
            if type(event) is BlobRedacted:
                self.erased.append((bytes.fromhex(event.digest),))
            seq += 1
        return Appended(range(first, seq), at)

    async def write(self, transaction: Transaction) -> None:
        if not self.rows:
            return
        await transaction.execute_many("INSERT INTO entries VALUES (?, ?, ?, ?)", self.rows)
        for node in self.edge.extend([bytes(row[2]) for row in self.rows]):
            await transaction.execute("INSERT INTO nodes VALUES (?, ?, ?)", node)
        if self.erased:
            await transaction.execute_many(
                "INSERT INTO blobs VALUES (?, 1, NULL)"
                " ON CONFLICT (digest) DO UPDATE SET content = NULL",
                self.erased,
            )
        self.rows, self.erased = [], []


def with_encodings(events: Iterable[Event]) -> list[tuple[Event, bytes]]:
    return [(event, encode_event(event)) for event in events]


class Appender:
    def __init__(self, database: Database, clock: Clock, mark: HighWater | None) -> None:
        self._database = database
        self._clock = clock
        self._mark = mark
        self._waiting: deque[_Request] = deque()
        self._task: asyncio.Task[None] | None = None
        self._last_batch: Batch | None = None

    def submit(
        self, events: Iterable[Event], blobs: Iterable[Blob], condition: Condition | None = None
    ) -> asyncio.Future[Appended]:
        """A bad event is refused here, so it never fails the appends that share its commit."""
        stored = list(map(_blob_row, blobs))
        encoded = with_encodings(events)
        done: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(encoded, stored, condition, done))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return done

    async def finish(self) -> None:
        if self._task:
            await asyncio.shield(self._task)

    async def _drain(self) -> None:
        while self._waiting:
            count = min(len(self._waiting), MAX_APPENDS_PER_COMMIT)
            requests = [self._waiting.popleft() for _ in range(count)]
            try:
                outcomes = await self._commit(requests)
            except Exception as error:
                outcomes = [error] * count
            for request, outcome in zip(requests, outcomes, strict=True):
                if request.done.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    request.done.set_exception(outcome)
                else:
                    request.done.set_result(outcome)
            # Callers that were just answered append again at once: let them share the next commit.
            await asyncio.sleep(0)

    async def _commit(self, requests: list[_Request]) -> list[Appended | Exception]:
        """A crash before the commit leaves nothing; one after it leaves all, but unacknowledged."""
        outcomes: list[Appended | Exception] = []
        grown: Batch | None = None
        try:
            async with self._database.write() as transaction:
                batch = await self._chain_end(transaction)
                old_size, at, blobs = batch.edge.size, max(self._clock(), batch.at), []
                for request in requests:
                    refusal = None
                    if request.condition:
                        await batch.write(transaction)  # so that it sees those ahead of it
                        refusal = await _decide(transaction, request, request.condition, at)
                    if refusal := refusal or _clock_refusal(request, batch.at, at):
                        outcomes.append(refusal)
                        continue
                    outcomes.append(batch.add(request.events, at))
                    blobs += request.blobs if request.events else []
                await batch.write(transaction)
                await _store_blobs(transaction, blobs)
                grown = batch if batch.edge.size > old_size else None
        except StorageError:
            # A commit can be stored and still report failure. Callers would then append it twice.
            if grown is None or not await self._is_stored(grown):
                raise
        if grown and self._mark:
            await self._mark.raise_to(End(grown.edge.size, grown.last_hash))
        self._last_batch = batch
        return outcomes

    async def _chain_end(self, transaction: Transaction) -> Batch:
        known, self._last_batch = self._last_batch, None
        [(seq, stored_hash, entry, halted)] = await transaction.fetch(
            "SELECT seq, hash, entry, (SELECT COUNT(*) FROM gone_back) FROM entries"
            " ORDER BY seq DESC LIMIT 1"
        )
        # The mark is nearly always at this very entry, which spares a query.
        if self._mark and (halted or self._mark.read() != (seq + 1, stored_hash)):
            finding = await self._mark.gone_back(transaction)
            if finding and not await moved_to(transaction):  # then its triggers say where to
                raise DamagedStorage(finding)
        if known and known.last_hash == stored_hash:
            return known
        if tree.leaf_hash(entry) != stored_hash:
            raise DamagedStorage(f"Entry {seq} no longer matches its hash. Restore a backup.")
        await _require_known_rules(transaction)  # only another process can have adopted any
        edge = await schema.stored_tree(transaction, seq + 1).right_edge()
        return Batch(edge, stored_hash, decode_envelope(entry).at)

    async def _is_stored(self, batch: Batch) -> bool:
        """A server that went away in mid-commit is given time to come back and say."""
        last, give_up_at = batch.edge.size - 1, time.monotonic() + MAX_DOUBT_S
        while True:
            try:
                async with self._database.write() as transaction:  # waits out a commit in flight
                    rows = await transaction.fetch(
                        "SELECT hash FROM entries WHERE seq = ?", (last,)
                    )
                return rows == [(batch.last_hash,)]
            except StorageError as error:
                if isinstance(error, DamagedStorage) or time.monotonic() > give_up_at:
                    raise StorageError(
                        f"{error} Whether the entries up to {last} were stored is not known: "
                        "look with `probelog events` before you repeat a command."
                    ) from error
            await asyncio.sleep(DOUBT_POLL_S)


async def _require_known_rules(transaction: Transaction) -> None:
    """Later rules may read facts that this release does not record."""
    for (raw,) in await transaction.fetch(
        "SELECT entry FROM entries WHERE type = ? ORDER BY seq DESC LIMIT 1",
        (TYPE_NAMES[RulesAdopted],),
    ):
        adopted = decode_entry(raw).event
        if isinstance(adopted, RulesAdopted) and adopted.version > NEWEST_RULES:
            raise TooOld(
                f"This ledger has adopted rules version {adopted.version}, which this release "
                "lacks, so nothing was appended. Upgrade Probelog."
            )


async def _decide(
    transaction: Transaction, request: _Request, condition: Condition, at: int
) -> Exception | None:
    unseen = await schema.read_entries(transaction, condition.since, _ALL, condition.types, _ALL)
    try:
        events = condition.decide(at, [decode_entry(raw) for _, raw in unseen])
        request.events = with_encodings(events)
    except Exception as error:
        return error
    return None


def _clock_refusal(request: _Request, last_at: int, at: int) -> ClockJumped | None:
    if at - last_at <= MAX_CLOCK_JUMP_MS or not request.events:
        return None
    if type(request.events[0][0]) is ClockConfirmed:
        return None
    return ClockJumped(
        f"The clock says {to_iso(at)}, over {MAX_CLOCK_JUMP_MS // DAY_MS} days after the last "
        f"entry ({to_iso(last_at)}), and ledger time never goes back. Fix the clock or, if it is "
        "right, run `probelog confirm-clock`."
    )


def _blob_row(blob: Blob) -> Row:
    return bytes.fromhex(blob.digest), int(blob.private), blob.compressed()


async def _store_blobs(transaction: Transaction, blobs: list[Row]) -> None:
    if blobs:
        # Content that was also obtained in public is public.
        await transaction.execute_many(
            "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT (digest)"
            " DO UPDATE SET private = 0 WHERE blobs.private = 1 AND excluded.private = 0",
            blobs,
        )
