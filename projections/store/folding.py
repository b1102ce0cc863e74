"""Applies entries to a build's states in memory, then writes what changed with its position."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple, replace

from ledger.days import DAY_MS, day_of
from ledger.entries import Entry
from ledger.events import EVENT_TYPES
from ledger.events.base import Event
from ledger.events.core import RulesAdopted
from ledger.storage.database import Reader, Row, Transaction, marks
from projections.folds import PROJECTIONS
from projections.folds.base import NEVER, Context, Fold, Projection, State
from projections.folds.blocklist import BLOCKLIST
from projections.folds.endpoints import ENDPOINTS
from projections.folds.news import LAST_NIGHT, NEWS, RATINGS, News, Rerated
from projections.rules.terms import WINDOW_MS
from projections.rules.versions import Rules, rules_of
from projections.store import builds, text_index
from projections.store.builds import HISTORY_SPAN_BITS, Build
from projections.store.midnight import UNSETTLED, Midnight, screened
from projections.store.states import NO_STATE, Held, encode_state, read_states, state_of

ROWS_PER_WRITE = 2000
MAX_DECODED_BYTES = 32 * 1024 * 1024  # by their encoded size; as objects they take several times it
MAX_TAIL_BYTES = 112 * 1024 * 1024
AGEING_DAYS = WINDOW_MS // DAY_MS + 1  # after so many without an entry, no rating changes

_kind_of = attrgetter("event.__class__")


class Folding:
    def __init__(self, build: Build, *, history: bool = True, searched: bool = False) -> None:
        """A `searched` build has a text index, which is kept level with its endpoints."""
        self.build, self._searched = build, searched
        position = build.position
        self._held = {part: Held(part) for fold in PROJECTIONS for part in fold.parts}
        self._context = Context(
            "", rules_of(position.rules_version), lambda f, k: self._held[f].get(k)
        )
        self._takers = {
            kind: [held for fold, held in self._held.items() if issubclass(kind, fold.events)]
            for kind in EVENT_TYPES.values()
        }
        self._midnight, self._resumed = Midnight(), position.size > 0
        # Those whose tables may hold states, with the rules version that their rows follow.
        self._stored = dict.fromkeys(PROJECTIONS if position.size else (), position.rules_version)
        self._rows_as_of = dict.fromkeys(PROJECTIONS, position.as_of)
        self._history: dict[Projection[Any], set[Row]] = {
            fold: set() for fold in PROJECTIONS if fold.history and history
        }

    @property
    def rules(self) -> Rules:
        return self._context.rules

    @property
    def held_history(self) -> int:
        return sum(map(len, self._history.values()))

    def held_bytes(self, fold: Projection[Any]) -> int:
        return sum(self._held[part].encoded_bytes for part in fold.parts)

    async def apply(self, reader: Reader, entries: Sequence[Entry], last_hash: bytes) -> None:
        """Takes the entries that come next, and the leaf hash of the last of them."""
        while entries:
            today = entries[0].at // DAY_MS
            if self.build.position.size and today > self.build.position.last_at // DAY_MS:
                await self._end_days(reader, today)
            end = bisect_left(entries, (today + 1) * DAY_MS, lo=1, key=attrgetter("at"))
            await self._apply(reader, entries[:end], last_hash)
            entries = entries[end:]

    async def _end_days(self, reader: Reader, today: int) -> None:
        """Adds the changes of rating to the news of each day that ended after the last entry."""
        first = self.build.position.last_at // DAY_MS
        ratings = (await self.get_many(reader, RATINGS, [LAST_NIGHT])).get(LAST_NIGHT, {})
        if self._resumed:  # it has not seen the entries that made these due
            sql = f"SELECT url FROM {self.build.rows(ENDPOINTS)} WHERE {UNSETTLED}"
            self._midnight.due.update(ratings, (url for (url,) in await reader.fetch(sql)))
            self._resumed = False
        for number in range(first, min(today, first + AGEING_DAYS)):
            day, changes = day_of(as_of := (number + 1) * DAY_MS - 1), list[Rerated]()
            for keys in _chunks(self._midnight.take_due()):
                endpoints = (await self.get_many(reader, ENDPOINTS, keys)).values()
                payees = {payee for endpoint in endpoints for payee in screened(endpoint)}
                lists = await self.get_many(reader, BLOCKLIST, payees)
                changes += self._midnight.rate(endpoints, lists, ratings, as_of)
                await self.shrink(reader)
            if changes:
                news = (await self.get_many(reader, NEWS, [day])).get(day, News())
                changes.sort(key=attrgetter("url"))
                self._held[NEWS].put(day, replace(news, changes=tuple(changes)))
        self._held[RATINGS].put(LAST_NIGHT, ratings)

    async def _apply(self, reader: Reader, entries: Sequence[Entry], last_hash: bytes) -> None:
        """Takes entries of one day."""
        for fold in self._stored:
            await self._load(reader, fold, [key for key, _ in _touches(fold, entries, tails=False)])
        context = self._context
        for kind, run in groupby(entries, _kind_of):
            alike = list(run)
            if isinstance(last := alike[-1].event, RulesAdopted):
                context.rules = rules_of(last.version)
            for held in self._takers[kind]:
                held.apply(alike, context)
            self._midnight.see(kind, alike)
        for fold, rows in self._history.items():
            touches = _touches(fold, entries, tails=True)
            rows.update((entry.seq >> HISTORY_SPAN_BITS, key, entry.seq) for key, entry in touches)
        position = self.build.position._replace(
            size=entries[-1].seq + 1,
            last_hash=last_hash,
            last_at=entries[-1].at,
            rules_version=context.rules.version,
        )
        self.build = Build(self.build.name, position)

    async def shrink(self, reader: Reader) -> None:
        """Turns objects and tails into encoded states, where they have grown past their limits."""
        if sum(held.decoded_bytes for held in self._held.values()) > MAX_DECODED_BYTES:
            for held in self._held.values():
                held.encode_decoded()
        if sum(held.tail_bytes for held in self._held.values()) > MAX_TAIL_BYTES:
            for fold in PROJECTIONS:
                for held in (self._held[part] for part in fold.parts):
                    for keys in _chunks(list(held.tails)):
                        await self._load(reader, fold, keys)
                        held.compact(keys)

    async def get_many(
        self, reader: Reader, fold: Projection[State], keys: Collection[str]
    ) -> dict[str, State]:
        """Those that exist after the entries so far, whether saved or not."""
        await self._load(reader, fold, keys)
        found = {}
        for key in keys:
            parts: list[Any] = [self._held[part].get(key) for part in fold.parts]
            if parts.count(None) < len(parts):
                found[key] = fold.read(self.rules, *parts)
        return found

    async def save(self, transaction: Transaction, now: int) -> None:
        """Afterwards the tables are exactly as of `now`, or of the last entry if that is later."""
        position = self.build.position._replace(as_of=max(now, self.build.position.last_at))
        await self.save_history(transaction)
        for fold in PROJECTIONS:
            await self.save_one(transaction, fold, position.as_of)
        self.build = Build(self.build.name, position)
        await builds.save_position(transaction, self.build)

    async def save_one(
        self, transaction: Transaction, fold: Projection[Any], as_of: int | None
    ) -> None:
        """With no time, it only frees memory: the rows are marked as stale, and not scored."""
        helds = [self._held[part] for part in fold.parts]
        for keys in _chunks(sorted(set().union(*(held.keys() for held in helds)))):
            await self._load(transaction, fold, keys)
            taken = {key: [held.take(key) for held in helds] for key in keys}
            await self._write(transaction, fold, taken, as_of)
        for held in helds:
            held.decoded_bytes = 0
        if as_of is None:
            self._stored.setdefault(fold, self.rules.version)
            return
        if fold.columns and fold in self._stored:
            await self._age_rows(transaction, fold, as_of)
        self._stored[fold], self._rows_as_of[fold] = self.rules.version, as_of

    async def save_history(self, transaction: Transaction) -> None:
        for fold, rows in self._history.items():
            if rows:
                sql = f"INSERT INTO {self.build.history(fold)} VALUES (?, ?, ?)"
                await transaction.execute_many(sql, sorted(rows))
                rows.clear()

    async def _load(self, reader: Reader, fold: Projection[Any], keys: Iterable[str]) -> None:
        """Brings these keys' stored states into memory, all parts of each together."""
        if fold not in self._stored:
            return
        helds = [self._held[part] for part in fold.parts]
        if absent := {key for key in keys if not helds[0].has(key)}:
            stored = await read_states(reader, self.build, fold, absent)
            for key in absent:
                for held, state in zip(helds, stored.get(key) or repeat(NO_STATE), strict=False):
                    held.load(key, state)

    async def _write(
        self,
        transaction: Transaction,
        fold: Projection[Any],
        states: dict[str, list[Any]],
        as_of: int | None,
    ) -> None:
        kept = {key: parts for key, parts in states.items() if parts.count(None) < len(parts)}
        if gone := [(key,) for key in states if key not in kept]:
            for table in (self.build.states(fold), *([self.build.rows(fold)] * bool(fold.columns))):
                await transaction.execute_many(f"DELETE FROM {table} WHERE key = ?", gone)
        encoded = [(key, *map(encode_state, parts)) for key, parts in kept.items()]
        await _upsert(transaction, self.build.states(fold), builds.state_names(fold), encoded)
        if fold.columns and as_of is None:
            stale = [(key, NEVER, 0) for key in kept]
            await _upsert(transaction, self.build.rows(fold), ("since", "until"), stale)
        elif as_of is not None:
            whole = ((key, fold.read(self.rules, *parts)) for key, parts in kept.items())
            await self._write_rows(transaction, fold, whole, as_of)

    async def _write_rows(
        self,
        transaction: Transaction,
        fold: Projection[Any],
        states: Iterable[tuple[str, Any]],
        as_of: int,
    ) -> None:
        if derive := fold.derive:
            rows: list[Row] = [
                (key, as_of, *astuple(derive(state, as_of))) for key, state in states
            ]
            names = ("since", *builds.column_names(fold))
            keys = [row[0] for row in rows] if self._searched and fold is ENDPOINTS else ()
            async with (
                text_index.following(transaction, self.build, keys) if keys else nullcontext()
            ):
                await _upsert(transaction, self.build.rows(fold), names, rows)

    async def _age_rows(self, transaction: Transaction, fold: Projection[Any], as_of: int) -> None:
        """Evidence ages out with no new event, and comes back if a wrong clock is put right."""
        stale, moment = "until <= ?", as_of
        if self._stored[fold] != self.rules.version:
            moment = NEVER  # new rules may change any row
        elif as_of < self._rows_as_of[fold]:
            stale = "since > ?"
        sql = f"SELECT key FROM {self.build.rows(fold)} WHERE {stale}"
        for keys in _chunks([key for (key,) in await transaction.fetch(sql, (moment,))]):
            stored = await read_states(transaction, self.build, fold, keys)
            states = ((key, state_of(fold, parts, self.rules)) for key, parts in stored.items())
            await self._write_rows(transaction, fold, states, as_of)


def _touches(
    fold: Projection[Any], entries: Sequence[Entry], *, tails: bool
) -> Iterator[tuple[str, Entry]]:
    """Each key that an entry changes. Without `tails`, only where its state is needed for that."""
    for part in fold.parts:
        kinds = _kinds_taken(part, tails=tails)
        for entry in [entry for entry in entries if type(entry.event) in kinds]:
            yield from zip(part.keys(entry), repeat(entry))


@cache
def _kinds_taken(fold: Fold[Any], *, tails: bool) -> frozenset[type[Event]]:
    left_out = fold.tail.events if fold.tail and not tails else ()
    kinds = EVENT_TYPES.values()
    return frozenset(k for k in kinds if issubclass(k, fold.events) and not issubclass(k, left_out))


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
