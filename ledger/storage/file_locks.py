"""A lock between processes that is cheap enough to take for every commit."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from ledger.errors import StorageError


@asynccontextmanager
async def file_lock(path: Path, poll_s: float, timeout_s: float = math.inf) -> AsyncIterator[None]:
    """A holder's death frees it. The file stays, so that all who wait mean the same one."""
    descriptor, give_up_at = _open(path), time.monotonic() + timeout_s
    try:
        while not lock_descriptor(descriptor, blocking=False):
            if time.monotonic() > give_up_at:
                raise StorageError(f"Another process has held {path} for {timeout_s} seconds.")
            await asyncio.sleep(poll_s)
        try:
            yield
        finally:
            unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
