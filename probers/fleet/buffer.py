"""A vantage's probes, on its own disk until the service has answered for them."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ledger.batches import MAX_BATCH_PROBES
from ledger.storage.database import Database, marks
from ledger.storage.sqlite import SqliteDatabase
from probers.fleet.messages import MAX_BATCH_BYTES, Reported
from probers.liveness.prober import Observation

_ENVELOPE_BYTES = 4096  # for the signature, and the commas between probes


@dataclass(frozen=True)
class Buffer:
    """It holds at most one round, since no work is taken until it is empty."""

    database: Database

    async def add(self, observations: Sequence[Observation]) -> None:
        reported = [
            Reported(o.event, o.response.content if o.response else None) for o in observations
        ]
        async with self.database.write() as transaction:
            await transaction.execute_many(
                "INSERT INTO unsent (probe) VALUES (?)",
                [(msgspec.json.encode(r),) for r in reported],
            )

    async def oldest(self) -> dict[int, Reported]:
        """As many as fit in a batch, by their ids."""
        rows = await self.database.fetch(
            "SELECT id, probe FROM unsent WHERE id IN (SELECT id FROM"
            " (SELECT id, SUM(LENGTH(probe)) OVER (ORDER BY id) AS bytes FROM unsent)"
            " WHERE bytes <= ?) ORDER BY id LIMIT ?",
            (MAX_BATCH_BYTES - _ENVELOPE_BYTES, MAX_BATCH_PROBES),
        )
        return {number: msgspec.json.decode(probe, type=Reported) for number, probe in rows}

    async def remove(self, ids: Iterable[int]) -> None:
        ids = list(ids)
        async with self.database.write() as transaction:
            await transaction.execute(f"DELETE FROM unsent WHERE id IN ({marks(len(ids))})", ids)


@asynccontextmanager
async def open_buffer(path: Path) -> AsyncIterator[Buffer]:
    database = await SqliteDatabase.open(path, create=True)
    try:
        async with database.write() as transaction:
            await transaction.execute(
                "CREATE TABLE IF NOT EXISTS unsent"
                " (id INTEGER PRIMARY KEY AUTOINCREMENT, probe BLOB NOT NULL)"
            )
        yield Buffer(database)
    finally:
        await database.close()
