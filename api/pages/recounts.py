"""A count over many rows is shown for a while, with its own stamp, before it is made again."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from ledger.days import MINUTE_MS
from projections.store.view import View

MANY_ROWS = 5000
RECOUNT_MS = MINUTE_MS

Counts = TypeVar("Counts")


class Recount(Generic[Counts]):
    def __init__(
        self, count: Callable[[View], Awaitable[Counts]], rows: Callable[[Counts], int]
    ) -> None:
        self._count, self._rows = count, rows
        self._kept: tuple[int, Counts] | None = None
        self._counting = asyncio.Lock()

    async def __call__(self, view: View) -> Counts:
        async with self._counting:
            if self._kept and abs(view.as_of - self._kept[0]) < RECOUNT_MS:
                return self._kept[1]
            counts = await self._count(view)
            if self._rows(counts) >= MANY_ROWS:
                self._kept = view.as_of, counts
            return counts
