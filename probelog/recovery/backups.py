"""A backup: the ledger, the private data, the keys and the settings, on either backend."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ledger.errors import BadProof, DamagedStorage, UsageError
from ledger.files import replace_file, sync_folder
from ledger.storage.integrity import rehash
from ledger.storage.snapshots import is_readable, make_standalone, save_snapshot
from ledger.storage.sqlite import SqliteDatabase
from probelog.deployment import Deployment
from probelog.keys import copy_keys
from probelog.settings import FILE_NAME

LEDGER_FILE = "ledger.sqlite"
PRIVATE_FILE = "private.sqlite"
SAVED_SETTINGS = f"{FILE_NAME}.saved"
"""Under its own name, a backup could be served by mistake, and would sign a second history."""


class Head(NamedTuple):
    size: int
    root: bytes


async def back_up(deployment: Deployment, folder: Path) -> Head:
    """The folder appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists, and a backup replaces nothing. Give a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as temporary:
        (staged := Path(temporary, "backup")).mkdir(mode=0o700)
        # Private rows point at entries, and entries at keys: each is copied before what it needs.
        await save_snapshot(deployment.private, staged / PRIVATE_FILE)
        await save_snapshot(deployment.ledger.database, staged / LEDGER_FILE)
        copy_keys(deployment.folder, staged)
        replace_file(staged / SAVED_SETTINGS, (deployment.folder / FILE_NAME).read_bytes(), 0o600)
        try:
            head = await rehash_file(staged / LEDGER_FILE)
        except BadProof as error:
            raise DamagedStorage(
                f"The ledger is damaged, so no backup was made. {error} Keep your older backups."
            ) from None
        for name in (PRIVATE_FILE, LEDGER_FILE):
            if not await is_readable(staged / name):
                raise DamagedStorage(
                    f"{name} is damaged, so no backup was made. Keep your older backups."
                )
            await make_standalone(staged / name)
        sync_folder(staged)
        staged.replace(folder)
    sync_folder(folder.parent)
    return head


async def rehash_file(path: Path) -> Head:
    database = await SqliteDatabase.open(path)
    try:
        edge = await rehash(database)
    finally:
        await database.close()
    return Head(edge.size, edge.root())
