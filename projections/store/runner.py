"""Keeps the live build level with the ledger. Any number of processes may do so at once."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Self

import structlog

from ledger import tree
from ledger.entries import Entry, decode_entry
from ledger.errors import DamagedProjections, DamagedStorage
from ledger.storage.database import Database
from ledger.storage.log import Ledger
from projections.folds.base import Context, Fold, State
from projections.store import builds, text_index
from projections.store.builds import Build, Position
from projections.store.folding import Folding
from projections.store.replay import Replay
from projections.store.view import NotReady, View, open_view

MAX_ENTRIES_PER_COMMIT = 16_384
PATIENCE_S = 5
WAIT_POLL_S = 0.02
JUST_ADVANCED_MS = 1000


class Projections:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self.database = database
        self._ledger = ledger
        self.advances = 0  # by this process, so that what it holds in memory can follow at once
        # A busy process would hold the write lock for long, so it lets another advance them.
        self.leave_to_others = False

    @classmethod
    async def open(cls, database: Database, ledger: Ledger) -> Self:
        projections = cls(database, ledger)
        try:
            await projections._prepare()
            await projections._require_own_history()
        except DamagedProjections as error:
            await projections._discard(error)
        except DamagedStorage:
            if not await ledger.halted():  # a halted ledger still opens, so that health can say so
                raise
        return projections

    @asynccontextmanager
    async def view(self, *, reading: bool = True) -> AsyncIterator[View]:
        """The projections as they stand. Keep it short, and do no other I/O inside it.

        Without `reading` it holds no snapshot: that is quicker, and only its position may be used.
        """
        name = None
        try:
            async with open_view(self.database, reading=reading) as view:
                name = view.build_name
                yield view
        except DamagedProjections as error:
            # No advance may ever read the damaged part, so whoever finds it starts the rebuild.
            await self._discard_unless_replaced(name, error)
            raise NotReady from error

    @asynccontextmanager
    async def current(self) -> AsyncIterator[View]:
        """A view that covers everything appended so far."""
        await self.catch_up()
        async with self.view() as view:
            yield view

    async def latest(self, fold: Fold[State], key: str) -> State | None:
        """A state as of the ledger's last entry, without waiting for the projections."""
        async with self.view() as view:
            state, context = await view.get(fold, key), Context(key, view.rules)
        async for entry in self._ledger.entries(view.size, types=fold.events):
            if key in fold.keys(entry):
                state = fold.apply(state, entry, context)
        return state

    async def catch_up(self, *, max_age_ms: int = 0) -> Position:
        """With nothing new to fold, it leaves an as-of time that is younger than `max_age_ms`."""
        live = None
        try:
            if live := await self._usable():
                size, position = await self._ledger.size(), live.position
                if self.leave_to_others:
                    position = await self._wait_for(size, position)
                    max_age_ms = max(max_age_ms, JUST_ADVANCED_MS)
                if (
                    position.size >= size
                    and 0 <= self._ledger.clock() - position.as_of < max_age_ms
                ):
                    return position
                return await self._reach(size)
        except DamagedProjections as error:
            await self._discard_unless_replaced(live.name if live else None, error)
        return await self._rebuild(None, only_if_needed=True)

    async def rebuild(self, progress: Callable[[int], None] | None = None) -> Position:
        """Replays from entry 0 beside the live build, which serves until the swap."""
        return await self._rebuild(progress, only_if_needed=False)

    async def _rebuild(
        self, progress: Callable[[int], None] | None, *, only_if_needed: bool
    ) -> Position:
        async with self.database.exclusive("rebuilding"):
            try:
                if not (await self._usable() and only_if_needed):
                    await self._replay(progress)
            except DamagedProjections as error:
                await self._discard(error)
                await self._replay(progress)
        return await self._reach(await self._ledger.size())

    async def _replay(self, progress: Callable[[int], None] | None) -> None:
        replay = await Replay.begin(self.database)
        async for entries, last_hash in self._pages(
            replay.build.position, await self._ledger.size()
        ):
            await replay.feed(entries, last_hash)
            await replay.bound_memory()
            if progress:
                progress(replay.build.position.size)
        await replay.settle(self._ledger.clock())
        async with self.database.write() as transaction:
            await builds.add_indexes(transaction, replay.build)
        await text_index.fill(self.database, replay.build)
        async with self.database.write() as transaction:
            await builds.make_live(transaction, replay.build, self._ledger.clock())

    async def _pages(self, known: Position, end: int) -> AsyncIterator[tuple[list[Entry], bytes]]:
        """The entries that come next, each page with the leaf hash of its last."""
        seq = known.size
        async for page in self._ledger.pages(seq, end):
            entries = [decode_entry(raw) for raw in page]
            if entries[-1].seq != seq + len(page) - 1:
                break
            seq += len(page)
            yield entries, tree.leaf_hash(page[-1])
        if seq < end:
            raise DamagedStorage(f"The ledger has lost an entry from {seq} on. Restore a backup.")

    async def _prepare(self) -> None:
        async with self.database.write() as transaction:
            await transaction.execute(builds.BUILDS_TABLE)

    async def _discard(self, error: DamagedProjections) -> None:
        structlog.get_logger().warning("projections.discarded", reason=str(error))
        await self.database.discard()
        await self._prepare()

    async def _discard_unless_replaced(self, name: str | None, error: DamagedProjections) -> None:
        """Many may meet the same damage. Those who come later leave the new build alone."""
        async with self.database.exclusive("discarding"):
            with suppress(DamagedProjections):
                live = await builds.find_live(self.database)
                if live is None or live.name != name:
                    return
            await self._discard(error)

    async def _wait_for(self, size: int, position: Position) -> Position:
        """Gives up once nobody has advanced them for a while."""
        moved_at = time.monotonic()
        while position.size < size and time.monotonic() - moved_at < PATIENCE_S:
            await asyncio.sleep(WAIT_POLL_S)
            if (live := await builds.find_live(self.database)) and live.position != position:
                position, moved_at = live.position, time.monotonic()
        return position

    async def _reach(self, size: int) -> Position:
        position = await self._advance(size)
        while position.size < size:
            position = await self._advance(size)
        return position

    async def _advance(self, size: int) -> Position:
        """States and position commit together, so a crash repeats work and never skips it."""
        async with self.database.write() as transaction:
            if (live := await builds.find_live(transaction)) is None:
                raise NotReady
            folding = Folding(live, searched=True)
            end = min(size, live.position.size + MAX_ENTRIES_PER_COMMIT)
            async for entries, last_hash in self._pages(live.position, end):
                await folding.apply(transaction, entries, last_hash)
            await folding.save(transaction, self._ledger.clock())
            await builds.drop_retired(transaction, self._ledger.clock())
        self.advances += 1
        return folding.build.position

    async def _usable(self) -> Build | None:
        await self._require_own_history()
        return await builds.find_live(self.database)

    async def _require_own_history(self) -> None:
        """Projections that are ahead of their ledger, or beside it, show that it lost entries."""
        end = await builds.folded(self.database)
        await self._ledger.require_holds(end, "its projections have folded")
