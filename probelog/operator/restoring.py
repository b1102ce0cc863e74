"""Restores a ledger: from a backup, or where it lies. It can be served only at the last step.

1. Take back what the published copies, the mirror and a damaged ledger hold beyond it.
2. Refuse to go on without all that was signed.
3. Rebuild the projections, and audit the result.
4. Pause buying, and note that the chain must be read for payments that no copy held.
"""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from anchoring.exporting import read_log_file
from ledger.errors import BadProof, DamagedStorage, ProbelogError, UsageError
from ledger.events.payments import BuyingPaused
from ledger.files import replace_file, sync_folder
from ledger.storage.appender import MAX_CLOCK_JUMP_MS
from ledger.storage.database import WORK_POLL_S, Database
from ledger.storage.file_locks import file_lock
from ledger.storage.high_water import HighWater, halt
from ledger.storage.integrity import check_ledger, rehash
from ledger.storage.log import Ledger
from ledger.storage.mirror import Mirror
from ledger.storage.moving import copy_tables
from ledger.storage.snapshots import copy_sqlite_file, is_readable
from probelog.audit.report import Report
from probelog.audit.run import Options, audit_log
from probelog.audit.sources import Source
from probelog.databases import (
    is_postgres,
    is_private_lost,
    mark_private,
    opened_database,
    private_lost,
)
from probelog.deployment import (
    CLAIM_FILE,
    MARK_FILE,
    Deployment,
    Progress,
    forget_history,
    ledger_id,
    open_deployment,
    settings_of,
)
from probelog.jobs.admission import open_admission
from probelog.keys import copy_keys
from probelog.operator.backups import IN_FILES, LEDGER_FILE, SAVED_SETTINGS
from probelog.operator.restoring_private import (
    lacks_only_private,
    move_private,
    rewind_webhooks,
    stage_private,
    valid_keys,
)
from probelog.operator.taking_back import (
    DAMAGED_FOLDER,
    Salvaged,
    require_cosigned_history,
    salvage,
    set_aside,
    take_back,
    take_kept_blobs,
    take_mirrored,
)
from probelog.settings import BACKUPS_FOLDER, FILE_NAME, StorageSettings, load_settings
from probers.chain.settings import PayingChain

if TYPE_CHECKING:
    from api.accounts.keys import StoredKey

_UNFINISHED = (
    "A restore has begun and not finished. Nothing is signed, appended or bought. "
    "Run `probelog restore --nothing-published` to finish it."
)


class Told(NamedTuple):
    """What the operator has said, where the restore cannot know."""

    nothing_published: bool = False
    new_disk: bool = False
    new_private: bool = False


class Restored(NamedTuple):
    taken_back: int
    audit: Report
    salvaged: Salvaged
    lost: int  # entries that had been stored, and that no copy held
    kept_private: bool = True
    revived_keys: Sequence["StoredKey"] = ()  # valid in older private data, but maybe revoked since


class _Stored(Source):
    """The log as `/log/` would serve it."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    async def find(self, path: str, max_bytes: int) -> bytes | None:
        own = self._deployment
        return await read_log_file(path, own.ledger, own.notary, own.projections, own.private)


async def restore_in_place(
    folder: Path, since: Sequence[str], progress: Progress, told: Told, backup: Path | None = None
) -> Restored:
    """For a ledger that something has put back, or whose private store `backup` is to replace."""
    storage, mark = settings_of(folder).storage, HighWater(folder / MARK_FILE).read()
    async with (
        _staging(folder) as staged,
        opened_database(folder, storage, "ledger", create=False) as database,
    ):
        ledger = await Ledger.open(database)
        # Then the folder is newer than its ledger, and no snapshot has put back all of it.
        folder_is_newer = not await mark.is_in(database)
        lost_private = await is_private_lost(folder, storage, database)
        if lost_private and not (backup or told.new_private):
            raise private_lost(storage)
        if lost_private and not folder_is_newer:  # the ledger itself has lost nothing
            told = told._replace(nothing_published=True)
        mirrors = await _mirrors(
            ledger, folder, storage, backup, since, told, trusted=folder_is_newer
        )
        await check_ledger(database)
        taken, salvaged = await _level(ledger, since, mirrors, (), progress)
        if backup:
            await stage_private(backup, staged, await ledger_id(ledger))
            await move_private(staged, folder, storage, ledger, progress)
        elif lost_private:
            async with opened_database(folder, storage, "private") as private:
                await mark_private(private)
        async with opened_database(folder, storage, "private") as private:
            await require_cosigned_history(ledger, private)
            await rewind_webhooks(private, ledger)
        await halt(database, _UNFINISHED)
        await forget_history(folder, storage)
        audit = await _audit(folder, progress)
        await _pause(folder, settings_of(folder).paying)
    kept_private = not lost_private
    is_current = kept_private and folder_is_newer and not is_postgres(storage.url)
    lost = max(mark.size - (audit.size or 0), 0)
    keys = [] if is_current else await valid_keys(folder)
    return Restored(taken, audit, salvaged, lost, kept_private, keys)


async def restore_backup(
    backup: Path, folder: Path, since: Sequence[str], progress: Progress, told: Told
) -> Restored:
    """Settings, keys and private data that `folder` still has are newer, and are kept."""
    if not (backup / LEDGER_FILE).is_file():
        raise UsageError(f"{backup} is no backup: it has no {LEDGER_FILE}.")
    if await lacks_only_private(folder):
        return await restore_in_place(folder, since, progress, told, backup)
    async with _staging(folder) as staged:
        settings, mark = _newest_settings(folder, backup), HighWater(folder / MARK_FILE).read()
        replace_file(staged / FILE_NAME, settings, 0o600)
        loaded = load_settings(staged)
        storage = loaded.storage
        await _require_no_ledger(folder, storage)
        await _stage(backup, folder, staged)
        # Not as a deployment yet, which asks for keys that the published entries may have retired.
        async with (
            opened_database(staged, IN_FILES, "ledger") as database,
            set_aside(folder, storage) as damaged,
        ):
            ledger = await Ledger.open(database)
            mirrors = await _mirrors(ledger, folder, storage, backup, since, told, trusted=True)
            for mirror in mirrors:
                copy_keys(mirror.place / BACKUPS_FOLDER, staged)  # those of later rotations
            taken, salvaged = await _level(ledger, since, mirrors, damaged, progress)
            if not (audit := await _audit(staged, progress)).ok:
                raise ProbelogError(f"The audit failed, so nothing was restored.\n{audit.text}")
            kept_private = await move_private(staged, folder, storage, ledger, progress)
        await _pause(staged, loaded.paying)
        await _move_in(staged, folder, storage, settings, progress)
    if is_postgres(storage.url):
        async with open_deployment(folder) as deployment:
            await deployment.rebuild(progress)
    lost = max(mark.size - (audit.size or 0), salvaged.lost)
    keys = [] if kept_private else await valid_keys(folder)
    return Restored(taken, audit, salvaged, lost, kept_private, keys)


async def _mirrors(
    ledger: Ledger,
    folder: Path,
    storage: StorageSettings,
    backup: Path | None,
    since: Sequence[str],
    told: Told,
    *,
    trusted: bool,
) -> list[Mirror]:
    """This ledger's mirrors. `trusted` says that one in `folder` has not gone back with it."""
    places = [storage.place(folder), IN_FILES.place(folder)]
    places += [backup.resolve().parent.parent] if backup else []  # where `serve` keeps backups
    own, *others = [Mirror(place, await ledger_id(ledger)) for place in places]
    if storage.copies and not own.is_ours():
        if not told.new_disk:
            raise UsageError(
                f"{own.place} lacks this ledger's copies, and so the newest signed entries. Mount "
                "its disk, or correct [storage] copies. If that disk is lost, add --new-disk."
            )
        (folder / CLAIM_FILE).unlink(missing_ok=True)
    holds_all_signed = own.is_ours() and own.end().size and (trusted or storage.copies)
    if not (since or told.nothing_published or holds_all_signed):
        raise UsageError(
            "Going on from an older copy would fork the log. Give --since the URL or folder of "
            "its newest published copy or, only if nothing newer was ever served, "
            "--nothing-published."
        )
    return [mirror for mirror in (own, *others) if mirror.is_ours()]


async def _level(
    ledger: Ledger,
    since: Sequence[str],
    mirrors: Sequence[Mirror],
    damaged: Sequence[Database],
    progress: Progress,
) -> tuple[int, Salvaged]:
    """Returns the entries taken back, and what the damaged ledgers gave."""
    taken = sum([await take_back(ledger, place, progress) for place in since])
    taken += sum([await take_mirrored(ledger.database, mirror) for mirror in mirrors])
    saved = [await salvage(ledger.database, one) for one in damaged]
    for mirror in mirrors:
        if not await (end := mirror.end()).is_in(ledger.database):
            raise ProbelogError(
                f"{mirror.place} shows a signed history of {end.size:,} entries that these "
                f"{await ledger.size():,} do not contain, so going on would fork the log. Restore "
                "a backup of that history, or give --since a newer copy."
            )
        await take_kept_blobs(ledger.database, mirror)
    return taken, Salvaged(*map(sum, zip(*saved, strict=True)))


async def _audit(folder: Path, progress: Progress) -> Report:
    async with open_deployment(folder, restoring=True) as deployment:
        await deployment.rebuild(progress)
        options = Options(key=deployment.ledger.created.log_key, progress=progress)
        return await audit_log(_Stored(deployment), options)


async def _pause(folder: Path, paying: Sequence[PayingChain]) -> None:
    """Pauses buying, since a pause may be among what was lost. Only then is the halt lifted."""
    async with open_deployment(folder, restoring=True) as deployment:
        last_at, now = (await deployment.ledger.last()).at, deployment.ledger.clock()
    # After a long gap, it is still for the operator to confirm the clock.
    at = now if now - last_at <= MAX_CLOCK_JUMP_MS else last_at
    async with open_deployment(folder, clock=lambda: at, restoring=True) as deployment:
        await deployment.ledger.append(BuyingPaused())
        await open_admission(deployment.ledger, paying)
        async with deployment.ledger.database.write() as transaction:
            await transaction.execute("DELETE FROM gone_back")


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
            f"{folder} holds a ledger, which a restore never overwrites. If it has gone "
            "backwards, name no backup. If it is damaged, stop the service, and "
            f"move {LEDGER_FILE}* into {folder / DAMAGED_FOLDER}/, where the restore reads what is "
            "newer than the backup."
        )
    if is_postgres(storage.url):
        async with opened_database(folder, storage, "ledger") as database:
            try:
                await Ledger.require_none(database)
            except UsageError:
                raise UsageError(
                    "The database in the settings holds a ledger, which a restore never "
                    f"overwrites. Name an empty one in {folder / FILE_NAME} or, if that ledger is "
                    "damaged, stop the service and run: "
                    "ALTER SCHEMA probelog_ledger RENAME TO probelog_damaged"
                ) from None


async def _stage(backup: Path, folder: Path, staged: Path) -> None:
    (staged / FILE_NAME).write_text("")  # on SQLite, and naming no outside service
    for source in (backup, folder):
        copy_keys(source, staged)
    try:
        await copy_sqlite_file(backup / LEDGER_FILE, staged / LEDGER_FILE)
        if not await is_readable(staged / LEDGER_FILE):
            raise BadProof("Its ledger cannot be read.")
        async with opened_database(staged, IN_FILES, "ledger") as database:
            await rehash(database)
            await Ledger.open(database)
            async with database.write() as transaction:
                await transaction.execute("DELETE FROM damage")
    except (BadProof, DamagedStorage) as error:
        finding = error if isinstance(error, BadProof) else "Its ledger cannot be read."
        raise DamagedStorage(f"The backup {backup} is damaged. {finding} Try another.") from None
    await stage_private(backup, staged)


async def _move_in(
    staged: Path, folder: Path, storage: StorageSettings, settings: bytes, progress: Progress
) -> None:
    """The ledger comes last, so a restore that is cut short can be run again."""
    copy_keys(staged, folder)
    if not (folder / FILE_NAME).exists():
        replace_file(folder / FILE_NAME, settings, 0o600)
    await forget_history(folder, storage)
    if is_postgres(storage.url):
        async with (
            opened_database(staged, IN_FILES, "ledger") as restored,
            opened_database(folder, storage, "ledger") as target,
            restored.read() as snapshot,
            target.write() as transaction,
        ):
            if await transaction.tables():
                raise UsageError("Something else has put a ledger in that database meanwhile.")
            await copy_tables(snapshot, transaction, progress)
        return
    for name in ("projections.sqlite", LEDGER_FILE):
        for suffix in ("-wal", "-shm"):
            (folder / f"{name}{suffix}").unlink(missing_ok=True)
        (staged / name).replace(folder / name)
    sync_folder(folder)
