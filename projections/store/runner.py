"""Keeps the live build level with the ledger. Any number of processes may do so at once."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self

from ledger import tree
from ledger.entries import decode_entry
from ledger.errors import DamagedStorage, StorageError
from ledger.storage.database import Database
from ledger.storage.log import Ledger
from projections.store import builds
from projections.store.builds import Position
from projections.store.folding import Folding
from projections.store.replay import Replay
from projections.store.view import View, open_view

MAX_ENTRIES_PER_COMMIT = 16_384


class Projections:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self.database = database
        self._ledger = ledger
        self.advances = 0  # by this process, so that what it holds in memory can follow at once

    @classmethod
    async def open(cls, database: Database, ledger: Ledger) -> Self:
        async with database.write() as transaction:
            await transaction.execute(builds.BUILDS_TABLE)
        return cls(database, ledger)

    def view(self) -> AbstractAsyncContextManager[View]:
        """The projections as they stand. Keep it short, and do no other I/O inside it."""
        return open_view(self.database)

    @asynccontextmanager
    async def current(self) -> AsyncIterator[View]:
        """A view that covers everything appended so far."""
        await self.catch_up()
        async with self.view() as view:
            yield view

    async def catch_up(self, *, max_age_ms: int = 0) -> Position:
        """With nothing new to fold, it leaves an as-of time that is younger than `max_age_ms`."""
        live = await builds.find_live(self.database)
        if live is None or not await self._follows_ledger(live.position):
            return await self.rebuild()
        size, position = await self._ledger.size(), live.position
        if position.size == size and 0 <= self._ledger.clock() - position.as_of < max_age_ms:
            return position
        return await self._reach(size)

    async def rebuild(self, progress: Callable[[int], None] | None = None) -> Position:
        """Replays from entry 0 beside the live build, which serves until the swap."""
        replaced = await builds.find_live(self.database)
        replay = await Replay.begin(self.database)
        try:
            async for page in self._ledger.pages(0, await self._ledger.size()):
                await replay.feed([decode_entry(raw) for raw in page], tree.leaf_hash(page[-1]))
                if progress:
                    progress(replay.build.position.size)
            await replay.settle(self._ledger.clock())
            async with self.database.write() as transaction:
                await builds.add_indexes(transaction, replay.build)
                await builds.make_live(transaction, replay.build)
        except StorageError:
            # Of two rebuilds at once, the first to finish drops the other's tables.
            live = await builds.find_live(self.database)
            if live is None or (replaced and live.name == replaced.name):
                raise
        return await self._reach(await self._ledger.size())

    async def _reach(self, size: int) -> Position:
        position = await self._advance(size)
        while position.size < size:
            position = await self._advance(size)
        return position

    async def _advance(self, size: int) -> Position:
        """States and position commit together, so a crash repeats work and never skips it."""
        async with self.database.write() as transaction:
            if (live := await builds.find_live(transaction)) is None:
                raise StorageError("Another release of Probelog has rebuilt the projections.")
            folding, start = Folding(live), live.position.size
            async for page in self._ledger.pages(start, min(size, start + MAX_ENTRIES_PER_COMMIT)):
                entries = [decode_entry(raw) for raw in page]
                await folding.apply(transaction, entries, tree.leaf_hash(page[-1]))
            if folding.build.position.size == start < size:
                raise DamagedStorage(f"The ledger has lost entry {start}. Restore a backup.")
            await folding.save(transaction, self._ledger.clock())
        self.advances += 1
        return folding.build.position

    async def _follows_ledger(self, position: Position) -> bool:
        """False after a restore, or beside another ledger's file."""
        last = await self._ledger.pick_raw([position.size - 1])
        return bool(last) and tree.leaf_hash(last[0]) == position.last_hash
