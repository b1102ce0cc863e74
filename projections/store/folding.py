"""Applies entries to a build's states in memory, then writes what changed with its position."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, cast

from msgspec.structs import astuple

from ledger.entries import Entry
from ledger.errors import TooOld
from ledger.events.base import Event
from ledger.events.core import RulesAdopted
from ledger.storage.database import Reader, Row, Transaction, marks
from projections.folds import all_folds
from projections.folds.base import NEVER, Fold, State
from projections.rules import KNOWN_RULES_VERSIONS
from projections.store import builds
from projections.store.builds import HISTORY_SPAN_BITS, Build
from projections.store.states import encode_state, read_states, state_decoder

ROWS_PER_WRITE = 2000
LARGE_STATE_BYTES = 4096
MAX_DECODED_BYTES = 8 * 1024 * 1024
_GONE = b""
_kind_of = attrgetter("event.__class__")


@cache
def _folds_for(kind: type[Event]) -> tuple[Fold[Any], ...]:
    return tuple(fold for fold in all_folds() if issubclass(kind, fold.events))


class Folding:
    def __init__(self, build: Build, *, history: bool = True) -> None:
        self.build = build
        self.held_bytes = 0
        self.held_history = 0
        self._keeps_history = history
        self._has_stored = build.position.size > 0
        # States wait here as bytes, which take a fraction of the memory that objects do.
        self._changed: dict[Fold[Any], dict[str, bytes]] = {fold: {} for fold in all_folds()}
        # Large ones, such as our spending, are touched often and slow to decode, so keep both.
        self._decoded: dict[Fold[Any], dict[str, Any]] = defaultdict(dict)
        self._decoded_bytes = 0
        self._history: dict[Fold[Any], list[Row]] = {fold: [] for fold in all_folds()}

    async def apply(self, reader: Reader, entries: Sequence[Entry], last_hash: bytes) -> None:
        """Takes the entries that come next, and the leaf hash of the last of them."""
        rules_version = self.build.position.rules_version
        work: dict[Fold[Any], list[Entry]] = defaultdict(list)
        for kind, run in groupby(entries, _kind_of):
            alike = list(run)
            if kind is RulesAdopted:
                for entry in alike:
                    rules_version = _known(cast(RulesAdopted, entry.event).version)
            for fold in _folds_for(kind):
                work[fold] += alike
        for fold, taken in work.items():
            touches = [(key, entry) for entry in taken for key in fold.keys(entry)]
            unheld = (
                {k for k, _ in touches if k not in self._changed[fold]} if self._has_stored else ()
            )
            stored = await read_states(reader, self.build, fold, unheld) if unheld else {}
            self._fold(fold, touches, stored)
        position = self.build.position._replace(
            size=entries[-1].seq + 1,
            last_hash=last_hash,
            last_at=entries[-1].at,
            rules_version=rules_version,
        )
        self.build = self.build._replace(position=position)

    async def get(self, reader: Reader, fold: Fold[State], key: str) -> State | None:
        """A state after the entries so far, whether saved or not."""
        state = self._changed[fold].get(key)
        if state is None and self._has_stored:
            state = (await read_states(reader, self.build, fold, [key])).get(key)
        return state_decoder(fold)(state) if state else None

    async def save(self, transaction: Transaction, now: int) -> None:
        """Afterwards the tables are exactly as of `now`, or of the last entry if that is later."""
        position = self.build.position
        as_of = max(now, position.last_at)
        await self.save_history(transaction)
        for fold, states in self._released():
            await self._write_states(transaction, fold, states)
            await self._write_rows(transaction, fold, states, as_of)
        for fold in all_folds():
            if fold.columns and self._has_stored:
                await self._age_rows(transaction, fold, as_of, went_back=as_of < position.as_of)
        self.build = self.build._replace(position=position._replace(as_of=as_of))
        await builds.save_position(transaction, self.build)
        self._has_stored = True

    async def spill(self, transaction: Transaction) -> None:
        """Frees memory. Rows are only marked as stale, so the tables are unfit until `save`."""
        for fold, states in self._released():
            await self._write_states(transaction, fold, states)
            if fold.columns:
                stale = [(key, NEVER, 0) for key, state in states.items() if state != _GONE]
                await _upsert(transaction, self.build.rows(fold), ("since", "until"), stale)
        self._has_stored = True

    async def save_history(self, transaction: Transaction) -> None:
        for fold, rows in self._history.items():
            if rows:
                rows.sort()
                sql = f"INSERT INTO {self.build.history(fold)} VALUES (?, ?, ?)"
                await transaction.execute_many(sql, rows)
                rows.clear()
        self.held_history = 0

    def _released(self) -> Iterator[tuple[Fold[Any], dict[str, bytes]]]:
        """Gives up the changed states, a write's worth at a time."""
        self._decoded.clear()
        self.held_bytes = self._decoded_bytes = 0
        for fold, changed in self._changed.items():
            for keys in _chunks(sorted(changed)):
                yield fold, {key: changed.pop(key) for key in keys}

    def _fold(
        self, fold: Fold[Any], touches: list[tuple[str, Entry]], stored: dict[str, bytes]
    ) -> None:
        """One key at a time, so that a state is decoded and encoded once for all its entries."""
        changed, decoded = self._changed[fold], self._decoded[fold]
        decode, apply = state_decoder(fold), fold.apply
        by_key: dict[str, list[Entry]] = defaultdict(list)
        for key, entry in touches:
            by_key[key].append(entry)
        for key, entries in by_key.items():
            held = changed.get(key, _GONE)
            if (state := decoded.pop(key, None)) is not None:
                self._decoded_bytes -= len(held)
            elif before := held or stored.get(key):
                state = decode(before)
            for entry in entries:
                state = apply(state, entry, key)
            after = changed[key] = _GONE if state is None else encode_state(state)
            self.held_bytes += len(after) - len(held)
            if LARGE_STATE_BYTES < len(after) < MAX_DECODED_BYTES - self._decoded_bytes:
                decoded[key] = state
                self._decoded_bytes += len(after)
        if fold.history and self._keeps_history:
            rows = {(entry.seq >> HISTORY_SPAN_BITS, key, entry.seq) for key, entry in touches}
            self._history[fold] += rows
            self.held_history += len(rows)

    async def _write_states(
        self, transaction: Transaction, fold: Fold[Any], states: dict[str, bytes]
    ) -> None:
        if gone := [(key,) for key, state in states.items() if state == _GONE]:
            for table in (self.build.states(fold), *([self.build.rows(fold)] * bool(fold.columns))):
                await transaction.execute_many(f"DELETE FROM {table} WHERE key = ?", gone)
        kept = [(key, state) for key, state in states.items() if state != _GONE]
        await _upsert(transaction, self.build.states(fold), ("state",), kept)

    async def _write_rows(
        self, transaction: Transaction, fold: Fold[Any], states: dict[str, bytes], as_of: int
    ) -> None:
        if derive := fold.derive:
            decode = state_decoder(fold)
            rows = [(k, as_of, *astuple(derive(decode(s), as_of))) for k, s in states.items() if s]
            names = ("since", *builds.column_names(fold))
            await _upsert(transaction, self.build.rows(fold), names, rows)

    async def _age_rows(
        self, transaction: Transaction, fold: Fold[Any], as_of: int, *, went_back: bool
    ) -> None:
        """Evidence ages out with no new event, and comes back if a wrong clock is put right."""
        stale = "since > ?" if went_back else "until <= ?"
        rows = await transaction.fetch(
            f"SELECT key FROM {self.build.rows(fold)} WHERE {stale}", (as_of,)
        )
        for keys in _chunks([key for (key,) in rows]):
            states = await read_states(transaction, self.build, fold, keys)
            await self._write_rows(transaction, fold, states, as_of)


def _known(rules_version: int) -> int:
    if rules_version not in KNOWN_RULES_VERSIONS:
        raise TooOld(
            f"The ledger adopts rules version {rules_version}, which this release lacks. "
            "Upgrade Probelog."
        )
    return rules_version


def _chunks(keys: list[str]) -> Iterable[list[str]]:
    return (keys[start : start + ROWS_PER_WRITE] for start in range(0, len(keys), ROWS_PER_WRITE))


async def _upsert(
    transaction: Transaction, table: str, columns: Sequence[str], rows: Sequence[Row]
) -> None:
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
    await transaction.execute_many(
        f"INSERT INTO {table} (key, {', '.join(columns)}) VALUES ({marks(len(columns) + 1)})"
        f" ON CONFLICT (key) DO UPDATE SET {updates}",
        rows,
    )
