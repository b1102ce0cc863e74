"""Writes the log as static files. The checkpoint follows its tiles, so a reader misses none."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from anchoring.cosigned import read_cosigned
from anchoring.layout import CHECKPOINT, VKEY, digest_files, vkey_file
from ledger.errors import BadNote, DamagedStorage, UsageError
from ledger.files import replace_file
from ledger.storage.database import Database
from ledger.storage.log import Ledger
from ledger.storage.notary import Notary
from ledger.tiles import WIDTH, tiles_between
from projections.folds.digests import DIGESTS
from projections.store.runner import Projections


class Exported(Struct, frozen=True, rename="camel"):
    size: int
    days: int
    files_written: int


async def export_log(
    folder: Path,
    ledger: Ledger,
    notary: Notary,
    projections: Projections,
    progress: Callable[[int, int], None] | None = None,
    private: Database | None = None,
) -> Exported:
    """`private` holds the cosigned checkpoints."""
    cosigned = await read_cosigned(private) if private else {}
    old_size = await _exported_size(folder, ledger, notary)
    async with projections.current() as view:
        days = (await view.scan(DIGESTS)).values()
    checkpoint, vkey = await notary.checkpoint(view.size), vkey_file(notary, view.size)
    tiles, written = list(tiles_between(old_size, view.size)), 0
    for done, tile in enumerate(tiles, 1):
        if (content := await ledger.tile(tile)) is None:
            raise DamagedStorage(f"The ledger has lost part of {tile.path}. Restore a backup.")
        written += await _write(folder / tile.path, content)
        if progress:
            progress(done, len(tiles))
    for day in days:
        for path, content in digest_files(day).items():
            written += await _write(folder / path, content)
    if not old_size:
        written += await _write(folder / VKEY, vkey)
    written += await _write(folder / CHECKPOINT, checkpoint.encode())
    written += await _write(folder / VKEY, vkey)  # a new key follows the entry that names it
    for path, found in cosigned.items():
        written += await _write(folder / path, found.note.encode())
    for tile in tiles:
        if tile.width == WIDTH:  # readers of older checkpoints now take the full tile
            shutil.rmtree(folder / f"{tile.path}.p", ignore_errors=True)
    return Exported(view.size, len(days), written)


async def _exported_size(folder: Path, ledger: Ledger, notary: Notary) -> int:
    """A published checkpoint is only ever replaced by one that extends it."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder to export to.")
    if not (folder / CHECKPOINT).exists():
        return 0
    await notary.keys.refresh()
    try:
        old = notary.keys.history.checkpoint((folder / CHECKPOINT).read_bytes())
    except BadNote as error:
        raise UsageError(
            f"{folder / CHECKPOINT} is not this ledger's, so nothing was written. {error} "
            "Give another folder."
        ) from None
    if old.size > await ledger.size() or await ledger.tree(old.size).root() != old.root:
        raise DamagedStorage(
            f"This ledger does not extend the {old.size:,} entries published in {folder}, so "
            "nothing was written. Was it restored from an older copy? Keep that folder."
        )
    return old.size


async def _write(path: Path, content: bytes) -> bool:
    """False if the file is already so."""
    if path.is_file() and path.read_bytes() == content:
        return False
    await asyncio.to_thread(replace_file, path, content)
    return True
