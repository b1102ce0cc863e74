"""An event loop whose clock counts the process's CPU time in full, and skips its idle waits."""

import asyncio
import selectors
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import aiosqlite


class _Selector(selectors.DefaultSelector):
    skipped_s = 0.0
    queries = 0  # under way in other threads, so their time is not skipped

    def select(self, timeout: float | None = None) -> list[Any]:
        if self.queries or not timeout:
            return super().select(timeout)
        # Both ends of every socket are in this loop, and loopback delivers as it is written.
        if not (ready := super().select(0)):
            self.skipped_s += timeout
        return ready


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipping = _Selector()
        super().__init__(self._skipping)

    def time(self) -> float:
        return time.process_time() + self._skipping.skipped_s

    @contextmanager
    def waiting_for_sqlite(self) -> Iterator[None]:
        execute = aiosqlite.Connection._execute

        async def counted(*arguments: Any, **named: Any) -> Any:
            self._skipping.queries += 1
            try:
                return await execute(*arguments, **named)
            finally:
                self._skipping.queries -= 1

        with patch.object(aiosqlite.Connection, "_execute", counted):
            yield
