"""The log's files by path. `/log/` serves them, and `export` writes them as static files.

An export's checkpoint follows its tiles, so a reader misses none.
"""

import asyncio
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast

from msgspec import Struct, json

from anchoring import cosigned
from anchoring.cosigned import read_cosigned
from anchoring.proofs import Proof
from ledger.blobs import Blob, public_digests
from ledger.errors import BadNote, DamagedStorage, UsageError
from ledger.events.anchors import DaySealed
from ledger.events.core import BlobRedacted
from ledger.files import make_folder, replace_file
from ledger.storage.database import Database
from ledger.storage.keyring import signature_of
from ledger.storage.log import Ledger
from ledger.storage.notary import Notary
from ledger.tiles import WIDTH, Tile, tiles_between
from projections.answers.digests import (
    LATEST_PATH,
    checkpoint_path,
    day_before,
    digest_of,
    digest_path,
)
from projections.answers.stamp import payload_of
from projections.folds.digests import DIGESTS, SealedDay
from projections.store.runner import Projections

CHECKPOINT = "checkpoint"
VKEY = "vkey"
BLOBS = "blobs"
_BLOB = re.compile(r"blobs/([0-9a-f]{2})/(\1[0-9a-f]{62})")
_DIGEST = re.compile(r"digests/(\d{4}-\d\d-\d\d)\.checkpoint(\.ots)?", re.ASCII)
_NEWS = re.compile(r"digests/(\d{4}-\d\d-\d\d|latest)\.json", re.ASCII)


def blob_path(digest: str) -> str:
    return f"{BLOBS}/{digest[:2]}/{digest}"


async def read_log_file(
    path: str, ledger: Ledger, notary: Notary, projections: Projections, private: Database
) -> bytes | None:
    if path == CHECKPOINT:
        return (await notary.checkpoint()).encode()
    if path == VKEY:
        size = await ledger.size()
        await notary.keys.refresh()
        return vkey_file(notary, size)
    if path.startswith(cosigned.FOLDER):
        found = (await cosigned.read_cosigned(private)).get(path)
        return found.note.encode() if found else None
    if tile := Tile.parse(path):
        return await ledger.tile(tile)
    if match := _BLOB.fullmatch(path):
        blob = await ledger.blob(match[2])
        return blob.content if isinstance(blob, Blob) and not blob.private else None
    if match := _DIGEST.fullmatch(path):
        # Projections may lag, and these files must never be older than a checkpoint just served.
        day = await projections.latest(DIGESTS, match[1])
        return digest_files(day).get(path) if day else None
    if match := _NEWS.fullmatch(path):
        last = await ledger.last(DaySealed)
        if isinstance(last.event, DaySealed):
            async with projections.view(reading=False) as view:
                behind = view.size <= last.seq
            if behind:
                await projections.catch_up()
            name = last.event.day if path == LATEST_PATH else match[1]
            return await _signed_digest(name, ledger, notary, projections)
    return None


async def _signed_digest(
    day: str, ledger: Ledger, notary: Notary, projections: Projections
) -> bytes | None:
    """The keys in use now sign it, since a retired one is gone. What they sign never changes."""
    async with projections.view() as view:
        if (sealed := await view.get(DIGESTS, day)) is None:
            return None
        before = await day_before(view, day)
    head = await notary.head(sealed.seal.size)
    proof = await ledger.tree(head.size).prove_consistency(before.seal.size if before else 0)
    async with projections.view() as view:
        digest = await digest_of(view, sealed, proof)
    return json.encode(digest | signature_of(payload_of(**digest), notary.keys))


def vkey_file(notary: Notary, size: int) -> bytes:
    """The newest key that the first `size` entries name."""
    named = [key for key in notary.keys.history.of("log") if key.added_seq < size]
    return f"{named[-1].public_key}\n".encode()


def digest_files(day: SealedDay) -> dict[str, bytes]:
    """The checkpoint and, once it is submitted, one `.ots` with every calendar's proof."""
    path, checkpoint = checkpoint_path(day.seal.day), day.seal.checkpoint.encode()
    if not day.anchors:
        return {path: checkpoint}
    proof = Proof(checkpoint).add_recorded(anchor.proof for anchor in day.anchors)
    return {path: checkpoint, f"{path}.ots": proof.ots}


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
        days = await view.scan(DIGESTS)
    checkpoint, vkey = await notary.checkpoint(view.size), vkey_file(notary, view.size)
    tiles, written = list(tiles_between(old_size, view.size)), 0
    for done, tile in enumerate(tiles, 1):
        if (content := await ledger.tile(tile)) is None:
            raise DamagedStorage(f"The ledger has lost part of {tile.path}. Restore a backup.")
        written += await _write(folder / tile.path, content)
        if progress:
            progress(done, len(tiles))
    written += await _export_blobs(folder, ledger, old_size, view.size)
    digest = None
    for name, day in days.items():
        for path, content in digest_files(day).items():
            written += await _write(folder / path, content)
        if digest := await _signed_digest(name, ledger, notary, projections):
            written += await _write(folder / digest_path(name), digest)
    if digest:
        written += await _write(folder / LATEST_PATH, digest)
    if not old_size:
        written += await _write(folder / VKEY, vkey)
    written += await _write(folder / CHECKPOINT, checkpoint.encode())
    written += await _write(folder / VKEY, vkey)  # a new key follows the entry that names it
    for path, found in cosigned.items():
        written += await _write(folder / path, found.note.encode())
    drop_partial_tiles(folder, tiles)
    return Exported(view.size, len(days), written)


def drop_partial_tiles(folder: Path, tiles: Iterable[Tile]) -> None:
    """Of those that are full, which readers of older checkpoints now take."""
    for tile in tiles:
        if tile.width == WIDTH:
            shutil.rmtree(folder / f"{tile.path}.p", ignore_errors=True)


def drop_blob(folder: Path, digest: str) -> None:
    if _BLOB.fullmatch(path := blob_path(digest)):  # an entry may hold any text as a digest
        (folder / path).unlink(missing_ok=True)


async def _export_blobs(folder: Path, ledger: Ledger, old_size: int, size: int) -> int:
    """Writes the public blobs of the new entries, or of all if the folder has had none."""
    first, written = not (folder / BLOBS).is_dir(), 0
    top = folder / ".unfinished" if first else folder
    make_folder(top / BLOBS)
    async for page in ledger.pages(0 if first else old_size, size):
        for digest in public_digests(page):
            if not (path := top / blob_path(digest)).exists():
                blob = await ledger.blob(digest)
                if isinstance(blob, Blob) and not blob.private:
                    written += await _write(path, blob.content)
    async for entry in ledger.entries(types=[BlobRedacted]):
        drop_blob(top, cast(BlobRedacted, entry.event).digest)
    if first:
        (top / BLOBS).rename(folder / BLOBS)
        top.rmdir()
    return written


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
