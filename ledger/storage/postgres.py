"""A database in one PostgreSQL schema, shared by processes on any number of machines."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from typing import Any, Self

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor, errors
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from ledger.errors import StorageError, UsageError, damage
from ledger.storage.database import LOCK_TIMEOUT_S, WORK_POLL_S, Params, Row
from ledger.storage.postgres_dialect import ADAPTERS, translate

MAX_READERS = 4
MAX_CONNECTIONS = 64  # the readers, one writer, and one for each piece of work that is held
CONNECT_TIMEOUT_S = 15
RECONNECT_S = 2  # then the pool stops backing off, and the next caller makes it try afresh
IDLE_S = 30
HEARTBEAT_S = 1

# Either end notices within a minute that the other's machine is gone. A URL may set its own.
_CLIENT = {
    "application_name": "probelog",
    "connect_timeout": CONNECT_TIMEOUT_S,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_SESSION = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"
    f" SET tcp_user_timeout = 60000; SET lock_timeout = '{LOCK_TIMEOUT_S}s'; SET jit = off;"
    f" SET idle_in_transaction_session_timeout = '{LOCK_TIMEOUT_S}s'"
)
_DAMAGE = (
    errors.DataCorrupted,
    errors.IndexCorrupted,
    errors.UndefinedFile,
    errors.UndefinedTable,
    errors.InvalidSchemaName,
)


class _Connection:
    def __init__(self, raw: AsyncConnection[Row]) -> None:
        self.raw = raw

    async def fetch(self, sql: str, params: Params = ()) -> list[Row]:
        cursor = await self.raw.execute(translate(sql), params or None)
        return await cursor.fetchall() if cursor.description else []

    async def tables(self) -> set[str]:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in await self.fetch(sql)}

    async def execute(self, sql: str, params: Params = ()) -> None:
        await self.raw.execute(translate(sql), params or None)

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        await self.raw.cursor().executemany(translate(sql), rows)

    async def create_text_index(self, table: str) -> None:
        await self.execute(
            f"CREATE TABLE {table} (rowid INTEGER PRIMARY KEY, terms TEXT, stems tsvector"
            " GENERATED ALWAYS AS (to_tsvector('english', terms)) STORED);"
            f" CREATE INDEX ON {table} USING gin (stems)"
        )

    async def refuse_changes(self, table: str) -> None:
        await self.execute(
            "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE EXCEPTION '% is append-only', TG_TABLE_NAME; END $$;"
            f" CREATE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}"
            " EXECUTE FUNCTION refuse_change()"
        )

    async def refuse_rows(self, table: str, condition: str, message: str) -> None:
        await self.execute(
            f"CREATE OR REPLACE FUNCTION {table}_refused() RETURNS trigger LANGUAGE plpgsql AS $$"
            f" BEGIN IF {condition} THEN RAISE EXCEPTION '{message}'; END IF; RETURN NEW; END $$;"
            f" CREATE OR REPLACE TRIGGER {table}_refused BEFORE INSERT ON {table}"
            f" FOR EACH ROW EXECUTE FUNCTION {table}_refused()"
        )


class PostgresDatabase:
    def __init__(self, url: str, schema: str, *, durable: bool) -> None:
        given = _parse(url)
        self.place = "{host}:{port}/{dbname}".format_map(
            {"host": "", "port": 5432, "dbname": "", **given}
        )
        """Names the database without the password."""
        self._schema = schema
        self._durable = durable
        self._options = {**_CLIENT, **given, "client_encoding": "UTF8", "autocommit": True}
        self._options |= {"context": ADAPTERS, "cursor_factory": AsyncRawCursor}
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._turn = asyncio.Lock()
        self._pool: AsyncConnectionPool[AsyncConnection[Row]] = AsyncConnectionPool(
            kwargs=self._options,
            configure=self._configure,
            min_size=0,
            max_size=MAX_CONNECTIONS,
            reconnect_timeout=RECONNECT_S,
            max_idle=IDLE_S,
            open=False,
        )

    @classmethod
    async def open(cls, url: str, schema: str, *, create: bool, durable: bool = True) -> Self:
        """With `durable`, a commit returns only once it is on disk."""
        database = cls(url, schema, durable=durable)
        with database._translating_errors():
            # Outside the pool, which would keep trying and hide why it cannot connect.
            async with await AsyncConnection.connect(**database._options) as raw:
                if raw.info.parameter_status("server_encoding") != "UTF8":
                    raise UsageError(
                        f"The database {database.place} is not in UTF-8. Create one with "
                        "`createdb --encoding UTF8 --template template0`."
                    )
                exists = await _Connection(raw).fetch("SELECT to_regnamespace(?)", (schema,))
                if create and exists == [(None,)]:
                    await raw.execute(
                        f"{database._begin_writing}; CREATE SCHEMA IF NOT EXISTS {schema}".encode()
                    )
        await database._pool.open()
        return database

    @asynccontextmanager
    async def write(self) -> AsyncIterator[_Connection]:
        async with self._turn, self._connection(self._begin_writing) as (writer, _):
            yield writer
            await writer.raw.commit()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[_Connection]:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1"
        async with self._readers, self._connection(begin) as (reader, _):
            yield reader

    async def fetch(self, sql: str, params: Params = ()) -> list[Row]:
        async with self._readers, self._connection(sql, params) as (_, rows):
            return rows

    @asynccontextmanager
    async def exclusive(self, work: str) -> AsyncIterator[None]:
        """The lock belongs to a connection, so work whose connection is lost is cancelled."""
        lock = f"SELECT pg_try_advisory_xact_lock({_lock_number(f'{self._schema}/{work}')})"
        while True:
            async with self._connection("BEGIN ISOLATION LEVEL READ COMMITTED") as (holder, _):
                with _keeping_cancellation():
                    [(held,)] = await holder.fetch(lock)
                if held:
                    async with self._while_connected(holder, work):
                        yield
                    return
            await asyncio.sleep(WORK_POLL_S)

    async def scrub(self) -> None:
        async with self.read() as snapshot:
            tables = await snapshot.tables()
        await self.fetch(f"VACUUM {', '.join(sorted(tables))}")

    async def discard(self) -> None:
        async with self.write() as transaction:
            await transaction.execute(
                f"DROP SCHEMA IF EXISTS {self._schema} CASCADE; CREATE SCHEMA {self._schema}"
            )

    async def close(self) -> None:
        async with self._turn:
            await self._pool.close()

    @property
    def _begin_writing(self) -> str:
        # READ COMMITTED, so that each statement sees what the lock's last holder wrote.
        lock = f"SELECT pg_advisory_xact_lock({_lock_number(self._schema)})"
        return f"BEGIN ISOLATION LEVEL READ COMMITTED; {lock}"

    async def _configure(self, raw: AsyncConnection[Row]) -> None:
        # A server's setting that also waits for a standby is kept. "off" would lose events.
        commits = (
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
            if self._durable
            else "SET synchronous_commit = off"
        )
        await raw.execute(f"SET search_path = {self._schema}; {_SESSION}; {commits}".encode())

    @asynccontextmanager
    async def _connection(
        self, first: str, params: Params = ()
    ) -> AsyncIterator[tuple[_Connection, list[Row]]]:
        """Runs a first statement, which is safe to repeat. What is left uncommitted is undone."""
        with self._translating_errors(), _keeping_cancellation() as stop_if_cancelled:
            for stale_left in range(MAX_CONNECTIONS, -1, -1):
                connection = _Connection(raw := await self._borrow())
                try:
                    try:
                        rows = await connection.fetch(first, params)
                    except psycopg.Error:
                        if raw.closed and stale_left:  # from before a restart
                            continue
                        raise
                    stop_if_cancelled()
                    yield connection, rows
                    return
                finally:
                    await asyncio.shield(self._give_back(raw))

    async def _borrow(self) -> AsyncConnection[Row]:
        """Asks again and again, since a pool that gave up on the server leaves its waiters be."""
        for _ in range(CONNECT_TIMEOUT_S - 1):
            with suppress(PoolTimeout):
                return await self._pool.getconn(timeout=1)
        return await self._pool.getconn(timeout=1)

    async def _give_back(self, raw: AsyncConnection[Row]) -> None:
        try:
            await raw.rollback()
        except psycopg.Error:
            await raw.close()
        await self._pool.putconn(raw)

    @asynccontextmanager
    async def _while_connected(self, holder: _Connection, work: str) -> AsyncIterator[None]:
        done = asyncio.Event()

        async def beat(deadline: asyncio.Timeout) -> None:
            while not done.is_set():
                try:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(done.wait(), HEARTBEAT_S)
                        return
                    await holder.execute("SELECT 1")
                except psycopg.Error:
                    if not done.is_set():
                        deadline.reschedule(0)
                    return

        try:
            async with asyncio.timeout(None) as deadline:
                beating = asyncio.create_task(beat(deadline))
                try:
                    yield
                finally:
                    done.set()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise StorageError(
                f"The connection to PostgreSQL at {self.place} was lost, and with it the lock on "
                f"{work}, so that work was stopped. It goes on once the server answers."
            ) from None
        finally:
            await beating

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except PoolTimeout:
            raise StorageError(
                f"PostgreSQL at {self.place} has taken no connection for {CONNECT_TIMEOUT_S} "
                "seconds. Check that it is running and has connections to spare."
            ) from None
        except psycopg.Error as error:
            # The further lines may quote stored values.
            cause = str(error).partition("\n")[0].rstrip(".")
            if isinstance(error, _DAMAGE):
                place = f"{self._schema} at {self.place}"
                raise damage(place, cause, durable=self._durable) from None
            raise StorageError(f"Could not use PostgreSQL at {self.place}: {cause}.") from None


@contextmanager
def _keeping_cancellation() -> Iterator[Callable[[], None]]:
    """The driver and its pool drop a cancellation that arrives together with what they await."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0

    def stop_if_cancelled() -> None:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError

    yield stop_if_cancelled
    stop_if_cancelled()


def _lock_number(name: str) -> int:
    return int.from_bytes(sha256(name.encode()).digest()[:7])


def _parse(url: str) -> dict[str, Any]:
    """libpq's complaints quote the URL, and it takes the rest of a password for the host."""
    with suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        after_user = re.sub(r"^\w+://([^@/]*@)?", "", url).partition("=")[0]
        if "@" not in after_user and re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            return given
    raise UsageError(
        "The PostgreSQL URL must look like postgresql://user:password@host:5432/database. "
        "In a password, write @ as %40, / as %2F, ? as %3F, % as %25 and a space as %20."
    )
