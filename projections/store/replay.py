"""Folds a log from entry 0 into a new build, in bounded memory. Rebuilds and audits share it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Self

from ledger.entries import Entry
from ledger.storage.database import Database
from projections.folds.base import Fold, State
from projections.store import builds
from projections.store.builds import Build
from projections.store.folding import Folding
from projections.store.view import View, open_view

MAX_HELD_BYTES = 256 * 1024 * 1024
MAX_HELD_HISTORY = 1 << 17


class Replay:
    def __init__(self, database: Database, folding: Folding) -> None:
        self._database = database
        self._folding = folding

    @classmethod
    async def begin(cls, database: Database, *, history: bool = True) -> Self:
        async with database.write() as transaction:
            await transaction.execute(builds.BUILDS_TABLE)
            return cls(database, Folding(await builds.create(transaction), history=history))

    @property
    def build(self) -> Build:
        return self._folding.build

    async def feed(self, entries: Sequence[Entry], last_hash: bytes) -> None:
        """Takes the entries that come next, and the leaf hash of the last of them."""
        await self._folding.apply(self._database, entries, last_hash)
        if self._folding.held_bytes > MAX_HELD_BYTES:
            async with self._database.write() as transaction:
                await self._folding.spill(transaction)
        elif self._folding.held_history > MAX_HELD_HISTORY:
            async with self._database.write() as transaction:
                await self._folding.save_history(transaction)

    async def get(self, fold: Fold[State], key: str) -> State | None:
        """A state after the entries so far, with no need to settle."""
        return await self._folding.get(self._database, fold, key)

    async def settle(self, as_of: int) -> None:
        """Computes every score for the entries so far, at this time. Feeding may go on after it."""
        async with self._database.write() as transaction:
            await self._folding.save(transaction, as_of)

    def view(self) -> AbstractAsyncContextManager[View]:
        """What was last settled."""
        return open_view(self._database, self.build)
