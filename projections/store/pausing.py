"""A folding that a later process takes up where it was, at the cost of the entries in between.

A day's probes touch every endpoint, and saving would decode and score them all. So a pause stores
each tail as it is, and it is folded in when its state is next read.
"""

import random
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from ledger.storage.database import Reader, Transaction, marks
from projections.folds import PROJECTIONS
from projections.folds.base import Projection
from projections.store.builds import Build
from projections.store.folding import Folding
from projections.store.midnight import Midnight
from projections.store.states import KEYS_PER_QUERY, Held

FOLDED_SHARE = 1 / 32  # of the tails at each pause, so that no key's stored tails pile up

TAILS_TABLE = (
    "CREATE TABLE IF NOT EXISTS tails (fold TEXT, key TEXT, size INTEGER, tail BLOB,"
    " PRIMARY KEY (fold, key, size)) WITHOUT ROWID"
)


class Paused(Struct, frozen=True):
    """What a folding knows beside its tables."""

    build: Build
    rows: dict[str, tuple[int, int]]  # by fold, the rules version and time that its rows follow
    midnight: Midnight


class PausingFolding(Folding):
    """Its database must be one transaction, since a read takes stored tails out of it."""

    def __init__(self, start: Build | Paused) -> None:
        super().__init__(start if isinstance(start, Build) else start.build, history=False)
        self._any_tails = isinstance(start, Paused)
        if isinstance(start, Paused):
            self._midnight, self._resumed = start.midnight, False
            for fold in PROJECTIONS:
                self._stored[fold], self._rows_as_of[fold] = start.rows[fold.name]

    async def pause(self, transaction: Transaction) -> Paused:
        """Ends its use."""
        await transaction.execute(TAILS_TABLE)
        tails = [
            (part.name, key, self.build.position.size, held.tails.pop(key))
            for part, held in self._held.items()
            for key in sorted(held.tails)
            if random.random() > FOLDED_SHARE
        ]
        for fold in PROJECTIONS:
            await self.save_one(transaction, fold, None)
        await transaction.execute_many("INSERT INTO tails VALUES (?, ?, ?, ?)", tails)
        rows = {fold.name: (self._stored[fold], self._rows_as_of[fold]) for fold in PROJECTIONS}
        return Paused(self.build, rows, self._midnight)

    async def save_one(
        self, transaction: Transaction, fold: Projection[Any], as_of: int | None
    ) -> None:
        for held in self._with_tails(fold) if as_of is not None else ():
            sql = "SELECT DISTINCT key FROM tails WHERE fold = ?"
            for (key,) in await transaction.fetch(sql, (held.fold.name,)):
                held.tails.setdefault(key, bytearray())  # so that it is loaded and scored
        await super().save_one(transaction, fold, as_of)

    async def _load(self, reader: Reader, fold: Projection[Any], keys: Iterable[str]) -> None:
        if not (absent := sorted({key for key in keys if not self._held[fold.parts[0]].has(key)})):
            return
        await super()._load(reader, fold, absent)
        for held in self._with_tails(fold):
            for start in range(0, len(absent), KEYS_PER_QUERY):
                some = absent[start : start + KEYS_PER_QUERY]
                stored = await reader.fetch(
                    f"DELETE FROM tails WHERE fold = ? AND key IN ({marks(len(some))})"
                    " RETURNING key, size, tail",
                    (held.fold.name, *some),
                )
                for key, _, tail in sorted(stored):
                    held.fold_in(key, tail)

    def _with_tails(self, fold: Projection[Any]) -> list[Held[Any]]:
        return [self._held[part] for part in fold.parts if part.tail and self._any_tails]
