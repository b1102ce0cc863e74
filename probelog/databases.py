"""Where a deployment's three databases live: files in its folder, or schemas in PostgreSQL."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ledger.errors import UsageError
from ledger.storage.database import Database
from ledger.storage.sqlite import SqliteDatabase
from probelog.settings import StorageSettings

if TYPE_CHECKING:
    from ledger.storage.postgres import PostgresDatabase

Name = Literal["ledger", "projections", "private", "damaged"]
SQLITE = "sqlite:"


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


async def open_postgres(url: str, name: Name, *, create: bool = True) -> "PostgresDatabase":
    try:
        from ledger.storage.postgres import PostgresDatabase
    except ImportError:
        raise UsageError("PostgreSQL needs an extra: pip install 'probelog[postgres]'.") from None
    durable = name != "projections"
    return await PostgresDatabase.open(url, f"probelog_{name}", create=create, durable=durable)
