"""A database in one SQLite file, shared safely by several processes."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Self, cast

import aiosqlite
from filelock import AsyncFileLock, Timeout

from ledger.errors import DamagedFile, StorageError
from ledger.storage.database import Params, Row

MAX_READERS = 8
LOCK_TIMEOUT_S = 300
LOCK_POLL_S = 0.002
WRITER_CACHE_KIB = 32 * 1024
WAL_LIMIT_BYTES = 64 * 1024 * 1024


class _Connection:
    def __init__(self, raw: aiosqlite.Connection) -> None:
        self.raw = raw

    async def fetch(self, sql: str, params: Params = ()) -> list[Row]:
        return cast(list[Row], await self.raw.execute_fetchall(sql, params))

    async def tables(self) -> set[str]:
        return {n for (n,) in await self.fetch("SELECT name FROM sqlite_master WHERE type='table'")}

    async def execute(self, sql: str, params: Params = ()) -> None:
        await self.fetch(sql, params)

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        # A cursor that is left to the garbage collector resets its statement from the wrong thread.
        await (await self.raw.executemany(sql, rows)).close()

    async def refuse_changes(self, table: str) -> None:
        for action in ("UPDATE", "DELETE"):
            await self.execute(
                f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            )


class SqliteDatabase:
    def __init__(self, path: Path, *, durable: bool) -> None:
        self.path = path
        self._durable = durable
        self._writer: _Connection | None = None
        self._idle: list[_Connection] = []
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._turn = asyncio.Lock()
        # SQLite's own lock ends before the checkpoint that follows a commit, and up to 3.51.2 a
        # checkpoint beside another connection's write can corrupt the file. This one covers both.
        self._file_lock = AsyncFileLock(f"{path}.lock", thread_local=False, run_in_executor=False)

    @classmethod
    async def open(cls, path: Path, *, create: bool = False, durable: bool = True) -> Self:
        """With `durable`, a commit returns only once it is on disk."""
        database = cls(path, durable=durable)
        with database._translating_errors():
            if create:
                path.touch(mode=0o600)
            async with database._locked():
                database._writer = await database._connect(
                    "journal_mode=WAL",
                    f"synchronous={'FULL' if durable else 'NORMAL'}",
                    "fullfsync=ON",  # on macOS, fsync alone does not reach the disk
                    f"secure_delete={'ON' if durable else 'OFF'}",
                    f"cache_size=-{WRITER_CACHE_KIB}",
                    f"journal_size_limit={WAL_LIMIT_BYTES}",
                )
        return database

    @asynccontextmanager
    async def write(self) -> AsyncIterator[_Connection]:
        async with self._locked():
            if self._writer is None:
                raise StorageError(f"{self.path} is closed.")
            with self._translating_errors():
                try:
                    await self._writer.execute("BEGIN IMMEDIATE")
                    yield self._writer
                    await self._writer.raw.commit()
                except BaseException:
                    await self._writer.raw.rollback()
                    raise

    @asynccontextmanager
    async def read(self) -> AsyncIterator[_Connection]:
        async with self._reader() as reader:
            try:
                await reader.execute("BEGIN")
                yield reader
            finally:
                await asyncio.shield(reader.raw.rollback())

    async def fetch(self, sql: str, params: Params = ()) -> list[Row]:
        async with self._reader() as reader:
            return await reader.fetch(sql, params)

    async def scrub(self) -> None:
        async with self._locked():
            if self._writer is None:
                raise StorageError(f"{self.path} is closed.")
            with self._translating_errors():
                [(busy, _, _)] = await self._writer.fetch("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StorageError(f"A reader keeps erased rows in {self.path}-wal. Run this again.")

    async def close(self) -> None:
        async with self._turn:
            writer, self._writer = self._writer, None
            while self._idle:
                await self._idle.pop().raw.close()
            if writer:
                await writer.raw.close()

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        async with self._turn:
            with self._translating_errors():
                await self._file_lock.acquire(LOCK_TIMEOUT_S, LOCK_POLL_S)
            try:
                yield
            finally:
                await self._file_lock.release()

    @asynccontextmanager
    async def _reader(self) -> AsyncIterator[_Connection]:
        async with self._readers:
            if self._writer is None:
                raise StorageError(f"{self.path} is closed.")
            with self._translating_errors():
                reader = self._idle.pop() if self._idle else await self._connect("query_only=ON")
                try:
                    yield reader
                finally:
                    if self._writer is None:
                        await reader.raw.close()
                    else:
                        self._idle.append(reader)

    async def _connect(self, *pragmas: str) -> _Connection:
        # mode=rw, so that a mistyped path never becomes a new, empty database.
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        connection = _Connection(
            await aiosqlite.connect(uri, uri=True, isolation_level=None, timeout=LOCK_TIMEOUT_S)
        )
        try:
            for pragma in pragmas:
                await connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            await connection.raw.close()
            raise
        return connection

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise StorageError(
                f"Another process has held {self.path} for {LOCK_TIMEOUT_S} seconds."
            ) from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                cure = (
                    "Restore a backup"
                    if self._durable
                    else "Stop Probelog and run `probelog rebuild`"
                )
                raise DamagedFile(
                    f"{self.path} is damaged: {error}. {cure}.", self.path.name
                ) from error
            raise StorageError(f"Could not use {self.path}: {error}.") from error
