"""A selection of the ledger's entries, read a page at a time or followed as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from api.context import Context
from ledger.entries import decode_envelope
from ledger.errors import StorageError
from projections.folds.endpoints import ENDPOINTS
from projections.store.view import NotReady

POLL_S = 0.25
KEEP_ALIVE_S = 15
RECONNECT_MS = 1000
STREAM_PAGE_ENTRIES = 256


class Page(NamedTuple):
    entries: list[tuple[int, bytes]]
    reached: int  # the last seq that was looked at
    more: bool


@dataclass(frozen=True)
class Feed:
    context: Context
    types: tuple[str, ...]
    endpoint_id: str | None

    async def page(self, after: int, limit: int) -> Page:
        if self.endpoint_id:
            return await self._endpoint_page(self.endpoint_id, after, limit)
        ledger = self.context.ledger
        size = await ledger.size()
        rows = await ledger.read_raw(after + 1, size, types=self.types, limit=limit + 1)
        more = len(rows) > limit
        return Page(rows[:limit], rows[limit - 1][0] if more else max(after, size - 1), more)

    async def _endpoint_page(self, key: str, after: int, limit: int) -> Page:
        """Types are picked out afterwards, so a page that is not the last can be short."""
        async with self.context.projections.view() as view:
            found = await view.history(ENDPOINTS, key, after=after, limit=limit + 1)
        seqs = found[:limit]
        entries = [
            (seq, raw)
            for seq, raw in zip(seqs, await self.context.ledger.pick_raw(seqs), strict=False)
            if not self.types or decode_envelope(raw).event.type in self.types
        ]
        return Page(entries, seqs[-1] if seqs else after, len(found) > limit)

    async def follow(self, after: int) -> AsyncIterator[bytes]:
        """Ends on shutdown or a storage fault. The reader resumes from the last id that it saw."""
        stopping, spoke_at = self.context.stopping, time.monotonic()
        yield b"retry: %d\n\n" % RECONNECT_MS
        while not stopping.is_set():
            try:
                # Shielded, so that a reader who leaves never interrupts a database call.
                entries, after, more = await asyncio.shield(self.page(after, STREAM_PAGE_ENTRIES))
            except (StorageError, NotReady):
                return
            if entries or time.monotonic() - spoke_at > KEEP_ALIVE_S:
                yield b"".join(b"id: %d\ndata: %s\n\n" % entry for entry in entries) or b":\n\n"
                spoke_at = time.monotonic()
            if not more:
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), POLL_S)
