"""Restores a backup. The ledger takes its place last, once it is level and audited."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from anchoring.layout import read_log_file
from ledger.errors import BadProof, DamagedStorage, ProbelogError, UsageError
from ledger.files import replace_file, sync_folder
from ledger.storage.database import WORK_POLL_S, Database
from ledger.storage.file_locks import file_lock
from ledger.storage.integrity import check_ledger
from ledger.storage.log import Ledger
from ledger.storage.moving import copy_tables, moved_to
from ledger.storage.snapshots import copy_sqlite_file
from probelog.audit.report import Report
from probelog.audit.run import Options, audit_log
from probelog.audit.sources import Source
from probelog.databases import Name, is_postgres, open_database
from probelog.deployment import Deployment, open_deployment
from probelog.keys import copy_keys
from probelog.recovery.backups import LEDGER_FILE, PRIVATE_FILE, SAVED_SETTINGS, rehash_file
from probelog.recovery.salvaging import DAMAGED_FOLDER, Salvaged, salvage, set_aside
from probelog.recovery.taking_back import Progress, require_cosigned_history, take_back
from probelog.settings import FILE_NAME, StorageSettings, load_settings


class Restored(NamedTuple):
    taken_back: int
    audit: Report
    salvaged: Salvaged
    kept_private: bool = True


class _Stored(Source):
    """The log as `/log/` would serve it."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    async def find(self, path: str, max_bytes: int) -> bytes | None:
        own = self._deployment
        return await read_log_file(path, own.ledger, own.notary, own.projections, own.private)


async def restore_in_place(
    folder: Path, since: Sequence[str], progress: Progress, damaged: Sequence[Database] = ()
) -> Restored:
    """For a folder or database that something else, such as a disk snapshot, has put back."""
    storage, taken = load_settings(folder).storage, 0
    # Not as a deployment yet, which asks for keys that the published entries may have retired.
    database = await open_database(folder, storage, "ledger", create=False)
    try:
        ledger = await Ledger.open(database)
        await check_ledger(database)
        for place in since:
            taken += await take_back(ledger, place, progress)
        saved = [await salvage(database, one) for one in damaged]
    finally:
        await database.close()
    async with open_deployment(folder) as deployment:
        await require_cosigned_history(deployment.ledger, deployment.private)
        await _rebuild(deployment, progress)
        options = Options(key=ledger.created.log_key, progress=progress)
        salvaged = Salvaged(sum(one.entries for one in saved), sum(one.lost for one in saved))
        return Restored(taken, await audit_log(_Stored(deployment), options), salvaged)


async def restore_backup(
    backup: Path, folder: Path, since: Sequence[str], progress: Progress
) -> Restored:
    """Settings, keys and private data that `folder` still has are newer, and are kept."""
    if not (backup / LEDGER_FILE).is_file():
        raise UsageError(f"{backup} is no backup: it has no {LEDGER_FILE}.")
    async with _staging(folder) as staged:
        settings = _newest_settings(folder, backup)
        (staged / FILE_NAME).write_bytes(settings)
        storage = load_settings(staged).storage
        await _require_no_ledger(folder, storage)
        await _stage(backup, folder, staged)
        async with set_aside(folder, storage) as damaged:
            restored = await restore_in_place(staged, since, progress, damaged)
        if not restored.audit.ok:
            raise ProbelogError(
                f"The audit failed, so nothing was restored.\n{restored.audit.text}"
            )
        kept_private = await _move_in(staged, folder, storage, settings, progress)
    if is_postgres(storage.url):
        async with open_deployment(folder) as deployment:
            await _rebuild(deployment, progress)
    return restored._replace(kept_private=kept_private)


@asynccontextmanager
async def _staging(folder: Path) -> AsyncIterator[Path]:
    """One restore at a time. One that was killed has left a whole ledger here, with its keys."""
    staged = folder / ".restoring"
    async with file_lock(folder / "locks" / "restore.lock", WORK_POLL_S):
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(mode=0o700)
        try:
            yield staged
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def _newest_settings(folder: Path, backup: Path) -> bytes:
    for path in (folder / FILE_NAME, backup / SAVED_SETTINGS, backup / FILE_NAME):
        if path.is_file():
            return path.read_bytes()
    raise UsageError(f"{backup} holds no settings. Put a {FILE_NAME} in {folder} first.")


async def _require_no_ledger(folder: Path, storage: StorageSettings) -> None:
    # SQLite would apply an old write-ahead log to the restored file.
    if any((folder / f"{LEDGER_FILE}{suffix}").exists() for suffix in ("", "-wal")):
        raise UsageError(
            f"{folder} holds a ledger, which a restore never overwrites. Stop the service, and "
            f"move {LEDGER_FILE}* into {folder / DAMAGED_FOLDER}/, where the restore reads what is "
            "newer than the backup."
        )
    if is_postgres(storage.url):
        database = await open_database(folder, storage, "ledger")
        try:
            await Ledger.require_none(database)
        except UsageError:
            raise UsageError(
                "The database in the settings holds a ledger, which a restore never overwrites. "
                f"Name an empty one in {folder / FILE_NAME} or, if that ledger is damaged, stop "
                "the service and run: ALTER SCHEMA probelog_ledger RENAME TO probelog_damaged"
            ) from None
        finally:
            await database.close()


async def _stage(backup: Path, folder: Path, staged: Path) -> None:
    (staged / FILE_NAME).write_text("")  # on SQLite, and naming no outside service
    for source in (backup, folder):
        copy_keys(source, staged)
    for name in (LEDGER_FILE, PRIVATE_FILE):
        if (backup / name).is_file():
            await copy_sqlite_file(backup / name, staged / name)
    try:
        await rehash_file(staged / LEDGER_FILE)
    except (BadProof, DamagedStorage) as error:
        finding = error if isinstance(error, BadProof) else "Its ledger cannot be read."
        raise DamagedStorage(f"The backup {backup} is damaged. {finding} Try another.") from None


async def _move_in(
    staged: Path, folder: Path, storage: StorageSettings, settings: bytes, progress: Progress
) -> bool:
    """Whether private data was there already. Cut short, the restore can be run again."""
    async with AsyncExitStack() as stack:

        async def opened(name: Name) -> Database:
            database = await open_database(folder, storage, name)
            stack.push_async_callback(database.close)
            return database

        restored = await stack.enter_async_context(open_deployment(staged))
        async with (private := await opened("private")).read() as snapshot:
            if await moved_to(snapshot):
                raise UsageError(
                    f"{folder / PRIVATE_FILE} is what `migrate` left behind, and is out of date. "
                    f"Move {PRIVATE_FILE}* elsewhere."
                )
        await require_cosigned_history(restored.ledger, private)
        copy_keys(staged, folder)
        if not (folder / FILE_NAME).exists():
            replace_file(folder / FILE_NAME, settings, 0o600)
        kept_private = not await _fill_if_empty(private, restored.private, progress)
        if is_postgres(storage.url):
            if not await _fill_if_empty(await opened("ledger"), restored.ledger.database, progress):
                raise UsageError("Something else has put a ledger in that database meanwhile.")
            return kept_private
    for name in ("projections.sqlite", LEDGER_FILE):
        for suffix in ("-wal", "-shm"):
            (folder / f"{name}{suffix}").unlink(missing_ok=True)
        (staged / name).replace(folder / name)
    sync_folder(folder)
    return kept_private


async def _fill_if_empty(target: Database, original: Database, progress: Progress) -> bool:
    async with original.read() as snapshot, target.write() as transaction:
        if empty := not await transaction.tables():
            await copy_tables(snapshot, transaction, progress)
    return empty


async def _rebuild(deployment: Deployment, progress: Progress) -> None:
    size = await deployment.ledger.size()
    await deployment.projections.rebuild(lambda done: progress(done, size))
