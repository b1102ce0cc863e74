"""Where a deployment's three databases live."""

from pathlib import Path
from typing import Literal

from ledger.errors import UsageError
from ledger.storage.database import Database
from ledger.storage.sqlite import SqliteDatabase
from probelog.settings import StorageSettings

Name = Literal["ledger", "projections", "private"]
PROJECTIONS_FILE = "projections.sqlite"


async def open_database(
    folder: Path, storage: StorageSettings, name: Name, *, create: bool = True
) -> Database:
    if storage.url != "sqlite:":
        raise UsageError('[storage] url must be "sqlite:", which keeps the data in its folder.')
    path = folder / f"{name}.sqlite"
    if not create and not path.is_file():
        raise UsageError(f"{path} is missing. Restore it from a backup.")
    return await SqliteDatabase.open(path, create=create, durable=name != "projections")


def discard_projections(folder: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        (folder / f"{PROJECTIONS_FILE}{suffix}").unlink(missing_ok=True)
