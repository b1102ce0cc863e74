"""Where a deployment's three databases live: files in its folder, or schemas in PostgreSQL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ledger.errors import DamagedStorage, UsageError
from ledger.storage.database import Database
from ledger.storage.sqlite import SqliteDatabase
from probelog.settings import StorageSettings

if TYPE_CHECKING:
    from ledger.storage.postgres import PostgresDatabase

Name = Literal["ledger", "projections", "private", "damaged"]
SQLITE = "sqlite:"
PRIVATE_MADE = "private_made"
"""An empty table in the private store and then in the ledger's database, once both exist."""


def is_postgres(url: str) -> bool:
    return url.startswith(("postgresql://", "postgres://"))


async def open_database(
    folder: Path, storage: StorageSettings, name: Name, *, create: bool = True
) -> Database:
    if is_postgres(storage.url):
        return await open_postgres(storage.url, name, create=create)
    if storage.url != SQLITE:
        raise UsageError(
            '[storage] url must be "sqlite:", which keeps the data in its folder, '
            'or "postgresql://user@host/database".'
        )
    path = folder / f"{name}.sqlite"
    if not create and not path.is_file():
        raise UsageError(f"{path} is missing. Restore it from a backup.")
    return await SqliteDatabase.open(path, create=create, durable=name != "projections")


@asynccontextmanager
async def opened_database(
    folder: Path, storage: StorageSettings, name: Name, *, create: bool = True
) -> AsyncIterator[Database]:
    database = await open_database(folder, storage, name, create=create)
    try:
        yield database
    finally:
        await database.close()


async def open_private(folder: Path, storage: StorageSettings, ledger: Database) -> Database:
    """Makes the private store once, and never replaces a lost one by an empty one."""
    if await is_private_lost(folder, storage, ledger):
        raise private_lost(storage)
    async with ledger.read() as snapshot:
        made = PRIVATE_MADE in await snapshot.tables()
    if not made:
        async with opened_database(folder, storage, "private") as private:
            await mark_private(private)
        await mark_private(ledger)
    return await open_database(folder, storage, "private", create=False)


async def is_private_lost(folder: Path, storage: StorageSettings, ledger: Database) -> bool:
    """Whether it is missing or emptied. One from before the marker may rightly have no table."""
    async with ledger.read() as snapshot:
        made = PRIVATE_MADE in await snapshot.tables()
        if not made and not await snapshot.fetch("SELECT 1 FROM entries WHERE seq = 2"):
            return False  # an earlier release's `init` made none
    if not is_postgres(storage.url) and not (folder / "private.sqlite").is_file():
        return True
    async with (
        opened_database(folder, storage, "private", create=False) as private,
        private.read() as snapshot,
    ):
        if made:
            return not await snapshot.tables()
        schema = "SELECT current_schema()"
        return is_postgres(storage.url) and await snapshot.fetch(schema) == [(None,)]


async def mark_private(database: Database) -> None:
    async with database.write() as transaction:
        await transaction.execute(f"CREATE TABLE IF NOT EXISTS {PRIVATE_MADE} (unused INTEGER)")


def private_lost(storage: StorageSettings) -> DamagedStorage:
    name = "the schema probelog_private" if is_postgres(storage.url) else "private.sqlite"
    return DamagedStorage(
        f"The private store ({name}) is lost, with its accounts and API keys. Stop the service, "
        "and bring back a backup's with `probelog restore BACKUP`. If there is no backup, "
        "`probelog restore --new-private` begins an empty one."
    )


async def open_postgres(url: str, name: Name, *, create: bool = True) -> "PostgresDatabase":
    try:
        from ledger.storage.postgres import PostgresDatabase
    except ImportError:
        raise UsageError(
            "PostgreSQL needs an extra. In a clone of Probelog: pip install '.[postgres]'"
        ) from None
    durable = name != "projections"
    return await PostgresDatabase.open(url, f"probelog_{name}", create=create, durable=durable)
