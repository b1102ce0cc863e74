"""What Probelog asks of a database.

SQL is written once, in what SQLite and PostgreSQL have in common, with `?` for parameters and the
column types INTEGER, TEXT and BLOB. Text is ordered by its bytes, and LIKE ignores the case of
ASCII letters. The two differ on where NULL sorts and on the order of rows that no ORDER BY settles,
so rely on neither. Failures are raised as StorageError.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

LOCK_TIMEOUT_S = 300
WORK_POLL_S = 0.25

Row = tuple[Any, ...]
Params = Sequence[Any]


class Reader(Protocol):
    async def fetch(self, sql: str, params: Params = ()) -> list[Row]: ...


class Snapshot(Reader, Protocol):
    async def tables(self) -> set[str]: ...


class Transaction(Snapshot, Protocol):
    async def execute(self, sql: str, params: Params = ()) -> None: ...

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None: ...

    async def create_text_index(self, table: str) -> None:
        """Makes a table of `rowid` and `terms`, whose English words `terms MATCH ?` finds by stem.

        A query holds lower-case words, `beginning*`, brackets, AND, OR and `a NOT b`.
        """

    async def refuse_changes(self, table: str) -> None:
        """Adds triggers that refuse UPDATE and DELETE."""

    async def refuse_rows(self, table: str, condition: str, message: str) -> None:
        """Gives a table its one trigger that refuses an INSERT, where this SQL holds of `NEW`."""


class Database(Reader, Protocol):
    def write(self) -> AbstractAsyncContextManager[Transaction]:
        """The only writer among all processes. Leaving the block commits, or on an error undoes."""

    def read(self) -> AbstractAsyncContextManager[Snapshot]:
        """Several queries on one state. Keep it short: the write-ahead log grows meanwhile."""

    def exclusive(self, work: str) -> AbstractAsyncContextManager[None]:
        """Waits until nobody else, in any process, holds this name. A holder's death frees it."""

    async def discard(self) -> None:
        """Drops every table, however damaged. Other processes carry on with the empty database."""

    async def scrub(self) -> None:
        """Drops the copies of overwritten rows that the database's own log still holds."""

    async def close(self) -> None: ...


async def fetch_if_made(database: Database, table: str, sql: str, params: Params = ()) -> list[Row]:
    """A query's rows, or none while its table, which the first write makes, is not there."""
    async with database.read() as snapshot:
        return await snapshot.fetch(sql, params) if table in await snapshot.tables() else []


def marks(count: int) -> str:
    """Placeholders for an IN list or a row."""
    return ",".join("?" * count)
