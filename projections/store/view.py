"""A consistent read of the projections: everything in it follows from one position."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from ledger.errors import ProbelogError
from ledger.storage.database import Database, Params, Reader, Row, marks
from projections.folds.base import Projection, State
from projections.rules.versions import rules_of
from projections.store import builds
from projections.store.builds import HISTORY_SPAN_BITS, Build
from projections.store.states import read_states, state_of

_LAST_KEY = "\U0010ffff"


class NotReady(ProbelogError):
    """No build is live yet."""

    def __str__(self) -> str:
        return "The projections are being rebuilt from the ledger. Try again shortly."


class View:
    def __init__(self, reader: Reader, build: Build) -> None:
        self._reader = reader
        self._build = build
        self.build_name = build.name
        self.texts = build.texts  # the full-text index of endpoints, which a replay lacks
        self.size = build.position.size
        self.as_of = build.position.as_of
        self.rules = rules_of(build.position.rules_version)  # in force at this size

    async def get(self, fold: Projection[State], key: str) -> State | None:
        return (await self.get_many(fold, [key])).get(key)

    async def get_many(self, fold: Projection[State], keys: Collection[str]) -> dict[str, State]:
        """Those that exist, in the order asked for."""
        found = await read_states(self._reader, self._build, fold, keys)
        return {key: state_of(fold, found[key], self.rules) for key in keys if key in found}

    async def scan(
        self,
        fold: Projection[State],
        *,
        after: str = "",
        before: str = _LAST_KEY,
        limit: int = 2**31 - 1,
        descending: bool = False,
    ) -> dict[str, State]:
        """States in the order of their keys."""
        states = f"{', '.join(builds.state_names(fold))} FROM {self.table(fold, states=True)}"
        rows = await self.select(
            f"SELECT key, {states} WHERE key > ? AND key < ?"
            f" ORDER BY key {'DESC' if descending else 'ASC'} LIMIT ?",
            (after, before, limit),
        )
        return {key: state_of(fold, stored, self.rules) for key, *stored in rows}

    def table(self, fold: Projection[Any], *, states: bool = False) -> str:
        """The name to use in `select` for a fold's `key` and columns, or its stored states."""
        return self._build.states(fold) if states else self._build.rows(fold)

    async def select(self, sql: str, params: Params = ()) -> list[Row]:
        return await self._reader.fetch(sql, params)

    async def history(
        self,
        fold: Projection[Any],
        key: str,
        *,
        after: int = -1,
        before: int | None = None,
        limit: int,
        newest: bool = False,
    ) -> list[int]:
        """The seqs of the entries that touched a key."""
        before = self.size if before is None else min(before, self.size)
        spans = range(max(after, 0) >> HISTORY_SPAN_BITS, (before >> HISTORY_SPAN_BITS) + 1)
        if not spans:
            return []
        order = "DESC" if newest else "ASC"
        rows = await self._reader.fetch(
            f"SELECT seq FROM {self._build.history(fold)} WHERE span IN ({marks(len(spans))})"
            f" AND key = ? AND seq > ? AND seq < ? ORDER BY span {order}, seq {order} LIMIT ?",
            (*spans, key, after, before, limit),
        )
        return [seq for (seq,) in rows]


@asynccontextmanager
async def open_view(database: Database, *, reading: bool) -> AsyncIterator[View]:
    async with database.read() if reading else nullcontext(database) as snapshot:
        if not (build := await builds.find_live(snapshot)):
            raise NotReady
        yield View(snapshot, build)
