"""A database in one SQLite file, shared safely by several processes."""

import asyncio
import re
import shutil
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Self, cast

import aiosqlite

from ledger.errors import DamagedProjections, StorageError, damage
from ledger.storage.database import LOCK_TIMEOUT_S, WORK_POLL_S, Params, Row
from ledger.storage.file_locks import file_lock

MAX_READERS = 8
LOCK_POLL_S = 0.002
PAGE_BYTES = 8192  # of a new file; entries fill it better than the default, in fewer writes
WRITER_CACHE_KIB = 32 * 1024
WAL_LIMIT_BYTES = 64 * 1024 * 1024
FULL_BELOW_BYTES = 1024 * 1024
_LOST = re.compile("no such table|Could not decode to UTF-8|unsupported file format")


class _Connection:
    def __init__(self, raw: aiosqlite.Connection, inode: int | None) -> None:
        self.raw = raw
        self.inode = inode

    async def fetch(self, sql: str, params: Params = ()) -> list[Row]:
        return cast(list[Row], await self.raw.execute_fetchall(sql, params))

    async def tables(self) -> set[str]:
        return {n for (n,) in await self.fetch("SELECT name FROM sqlite_master WHERE type='table'")}

    async def execute(self, sql: str, params: Params = ()) -> None:
        await self.fetch(sql, params)

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        # A cursor that is left to the garbage collector resets its statement from the wrong thread.
        await (await self.raw.executemany(sql, rows)).close()

    async def create_text_index(self, table: str) -> None:
        await self.execute(
            f"CREATE VIRTUAL TABLE {table} USING fts5(terms, tokenize = porter, columnsize = 0)"
        )

    async def refuse_changes(self, table: str) -> None:
        for action in ("UPDATE", "DELETE"):
            await self.execute(
                f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            )

    async def refuse_rows(self, table: str, condition: str, message: str) -> None:
        await self.execute(
            f"CREATE TRIGGER IF NOT EXISTS {table}_refused BEFORE INSERT ON {table}"
            f" WHEN {condition} BEGIN SELECT RAISE(ABORT, '{message}'); END"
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
        self._lock_path = Path(f"{path}.lock")

    @classmethod
    async def open(cls, path: Path, *, create: bool = False, durable: bool = True) -> Self:
        """With `durable`, a commit returns only once it is on disk."""
        database = cls(path, durable=durable)
        async with database._locked():
            if create and durable:
                path.touch(mode=0o600)
            try:
                await database._open_writer()
            except DamagedProjections:
                path.unlink()
                await database._open_writer()
        return database

    @asynccontextmanager
    async def write(self) -> AsyncIterator[_Connection]:
        async with self._locked():
            writer = await self._current_writer()
            with self._translating_errors():
                try:
                    await writer.execute("BEGIN IMMEDIATE")
                    yield writer
                    await writer.raw.commit()
                except BaseException as error:
                    await writer.raw.rollback()
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_IOERR:
                        # A commit whose sync failed is whole in the write-ahead log, and would
                        # come back after a crash. Any later write takes its place there.
                        with suppress(sqlite3.Error):
                            await writer.execute("PRAGMA user_version = 0")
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

    def exclusive(self, work: str) -> AbstractAsyncContextManager[None]:
        return file_lock(self.path.parent / "locks" / f"{work}.lock", WORK_POLL_S)

    async def discard(self) -> None:
        async with self._locked():
            self.path.unlink(missing_ok=True)
            await self._current_writer()

    async def scrub(self) -> None:
        async with self._locked():
            writer = await self._current_writer()
            with self._translating_errors():
                [(busy, _, _)] = await writer.fetch("PRAGMA wal_checkpoint(TRUNCATE)")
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
        async with self._turn, file_lock(self._lock_path, LOCK_POLL_S, LOCK_TIMEOUT_S):
            yield

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    async def _current_writer(self) -> _Connection:
        """Under the lock. SQLite would go on acknowledging writes to a file that was deleted."""
        if self._writer is None:
            raise StorageError(f"{self.path} is closed.")
        if self._writer.inode == self._inode():
            return self._writer
        if self._durable:
            raise damage(str(self.path), "it was deleted or replaced while in use", durable=True)
        stale, self._idle = [self._writer, *self._idle], []
        writer = await self._open_writer()
        for connection in stale:
            await connection.raw.close()
        return writer

    async def _open_writer(self) -> _Connection:
        if not self._durable and not self.path.exists():
            # Other processes may still have the old file's companions open.
            for suffix in ("-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            self.path.touch(mode=0o600)
        with self._translating_errors():
            self._writer = await self._connect(
                f"page_size={PAGE_BYTES}",
                "journal_mode=WAL",
                f"synchronous={'FULL' if self._durable else 'NORMAL'}",
                "fullfsync=ON",  # on macOS, fsync alone does not reach the disk
                f"secure_delete={'ON' if self._durable else 'OFF'}",
                f"cache_size=-{WRITER_CACHE_KIB}",
                f"journal_size_limit={WAL_LIMIT_BYTES}",
            )
        return self._writer

    @asynccontextmanager
    async def _reader(self) -> AsyncIterator[_Connection]:
        async with self._readers:
            if self._writer is None or self._writer.inode != self._inode():
                async with self._locked():
                    await self._current_writer()
            with self._translating_errors():
                reader = self._idle.pop() if self._idle else await self._connect("query_only=ON")
                try:
                    yield reader
                finally:
                    if self._writer is None or self._writer.inode != reader.inode:
                        await reader.raw.close()
                    else:
                        self._idle.append(reader)

    async def _connect(self, *pragmas: str) -> _Connection:
        # mode=rw, so that a mistyped path never becomes a new, empty database.
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        inode = self._inode()
        raw = await aiosqlite.connect(uri, uri=True, isolation_level=None, timeout=LOCK_TIMEOUT_S)
        connection = _Connection(raw, inode)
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
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or _LOST.match(str(error)):
                raise damage(str(self.path), str(error), durable=self._durable) from error
            cause = "the disk is full. Make room" if _is_full(self.path.parent) else error
            raise StorageError(f"Could not use {self.path}: {cause}.") from error


def _is_full(folder: Path) -> bool:
    """SQLite calls it an I/O error when it cannot make the index of its write-ahead log."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free < FULL_BELOW_BYTES
    return False
