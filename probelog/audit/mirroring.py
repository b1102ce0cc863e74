"""`probelog mirror`: a verified copy of a log, laid out as an export, so that it is a source too.

New files wait in a hidden folder until all of them have been checked. They are then moved in,
before the checkpoint that covers them, so a mirror is whole at every moment.
"""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import msgspec

from anchoring.exporting import CHECKPOINT, VKEY, blob_path, drop_blob, drop_partial_tiles
from ledger.blobs import public_digests
from ledger.entries import decode_entry
from ledger.errors import BadProof, InvalidEvent, UsageError
from ledger.events.core import BlobRedacted
from ledger.files import make_folder, replace_file, sync_folder
from ledger.tiles import ENTRIES, WIDTH, Node, Tile, encode_bundle, nodes_at, tiles_between
from probelog.audit.digests import MAX_DIGEST_BYTES, signed_digest
from probelog.audit.entries import Page, read_hash_tile
from probelog.audit.memory import STATE, Memory, Verified
from probelog.audit.monitor import Status, look
from probelog.audit.report import Check, Wrong
from probelog.audit.run import Auditor, Options, open_auditor
from probelog.audit.sources import Folder, Source
from projections.answers.digests import LATEST_PATH, checkpoint_path, digest_path

BLOBS_AT_ONCE = 8
_RECORD = ".mirror.json"
_INCOMING = ".incoming"


class Mirrored(msgspec.Struct, frozen=True, rename="camel"):
    status: Status
    size: int  # of the mirror
    reason: str | None = None
    new_entries: int = 0
    new_blobs: int = 0
    missing_blobs: int = 0
    notes: list[str] = []

    @property
    def text(self) -> str:
        if self.status != "ok":
            cause = "cannot be copied now" if self.status == "not_checked" else "is WRONG"
            return f"The source {cause}. {self.reason}\nThe mirror is as it was."
        done = f"{self.size:,} entries, {self.new_entries:,} new, and {self.new_blobs:,} new blobs."
        if self.missing_blobs:
            done += f" Not served, so private or withheld: {self.missing_blobs:,} blobs."
        return "\n".join([f"The mirror has {done}", *self.notes])


class _Record(msgspec.Struct):
    """Saves reading the mirror's own entries again. It can be made anew from them."""

    verified: Verified | None = None
    wanted: set[str] = set()  # blobs that entries name
    redacted: set[str] = set()


class _Mirror(Memory):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.record = _Record()
        self.copying = False  # else the entries being read are its own

    async def open(self) -> None:
        if not (checkpoint := self.folder / CHECKPOINT).exists():
            return
        with suppress(FileNotFoundError, msgspec.DecodeError):
            record = msgspec.json.decode((self.folder / _RECORD).read_bytes(), type=_Record)
            if record.verified and record.verified.checkpoint.encode() == checkpoint.read_bytes():
                self.record, self.verified = record, record.verified
        try:
            if not self.verified:
                async with open_auditor(Folder(self.folder), Options(replay=False), self) as own:
                    if (seen := await look(own)).status != "ok":
                        raise BadProof(seen.reason)
            elif await self.tree(self.size).root() != self.verified.head.root:
                raise BadProof("Its tiles do not give its checkpoint's root.")
        except (BadProof, Wrong) as error:
            raise self.damaged(error) from None

    def add_page(self, page: Page) -> None:
        self._check_extends(page)
        self.record.wanted |= public_digests(page.raw[max(self.size - page.start, 0) :])
        for name, raw in zip(page.names, page.raw, strict=True):
            if name == BlobRedacted.type_name():
                with suppress(InvalidEvent):  # a whole audit names it
                    if isinstance(event := decode_entry(raw).event, BlobRedacted):
                        self.record.redacted.add(event.digest)
        if self.copying and page.end > self.size:
            bundle = Tile(ENTRIES, page.start // WIDTH, len(page.raw))
            self.stage(bundle.path, encode_bundle(page.raw))
            self.stage(bundle._replace(level=0).path, b"".join(page.leaves))

    async def advance(self, verified: Verified, nodes: Iterable[Node]) -> None:
        """The higher tiles are made from hashes that were checked, and not copied."""
        hashes, size = {(node.level, node.number): node.hash for node in nodes}, self.size
        for tile in tiles_between(size, verified.head.size) if self.copying else ():
            if tile.level > 0:
                first = tile.number * WIDTH
                held = max(nodes_at(tile.level, size) - first, 0)
                old = await self._read_tile(tile._replace(width=held)) if held else b""
                new = (hashes[tile.level, first + n] for n in range(held, tile.width))
                self.stage(tile.path, old + b"".join(new))
        self.verified = verified

    def stage(self, path: str, content: bytes) -> None:
        if not (held := self.folder / path).is_file() or held.read_bytes() != content:
            replace_file(self.folder / _INCOMING / path, content)

    def has(self, path: str) -> bool:
        return (self.folder / path).is_file()

    def publish(self, log: Verified, old_size: int) -> None:
        incoming = self.folder / _INCOMING
        key = f"{log.keys.active('log')[-1]}\n".encode()
        if not old_size:
            replace_file(self.folder / VKEY, key)
        self.stage(CHECKPOINT, log.checkpoint.encode())
        self.stage(VKEY, key)
        self.record.verified = log
        record = msgspec.to_builtins(self.record, str_keys=True, order="deterministic")
        self.stage(_RECORD, msgspec.json.encode(record))
        for digest in self.record.redacted:
            drop_blob(self.folder, digest)
        staged = {str(f.relative_to(incoming)) for f in incoming.rglob("*") if f.is_file()}
        last = [path for path in (CHECKPOINT, VKEY, LATEST_PATH, _RECORD) if path in staged]
        for paths in (staged.difference(last), last):
            for path in paths:
                make_folder((self.folder / path).parent)
                (incoming / path).replace(self.folder / path)
            for parent in {(self.folder / path).parent for path in paths}:
                sync_folder(parent)
        drop_partial_tiles(self.folder, tiles_between(old_size, log.head.size))

    async def _read_tile(self, tile: Tile) -> bytes:
        return await read_hash_tile(Folder(self.folder), tile)


async def mirror_log(
    place: str | Source,
    folder: Path,
    key: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Mirrored:
    """Makes checks 1 to 4 of the audit, and checks each blob and signed digest."""
    with _holding(folder):
        await (mirror := _Mirror(folder)).open()
        size, mirror.copying = mirror.size, True
        options = Options(key=key, replay=False, progress=progress)
        async with open_auditor(place, options, mirror) as auditor:
            seen = await look(auditor)
            if seen.status != "ok" or not (log := mirror.verified):
                return Mirrored(seen.status, size, seen.reason)
            with (files := Check(number=0, name="files")).attempt():
                await _stage_digests(auditor, mirror, log)
                blobs = await _stage_blobs(auditor.source, mirror)
        if not files.clear:
            return Mirrored(cast(Status, files.status), size, files.reason)
        mirror.publish(log, size)
    missing = len(mirror.record.wanted)
    return Mirrored("ok", mirror.size, None, mirror.size - size, blobs, missing, seen.notes)


async def _stage_digests(auditor: Auditor, mirror: _Mirror, log: Verified) -> None:
    """`latest.json` is the last day's file, since the source's may be past this checkpoint."""
    source, latest, last = auditor.source, "", None
    if content := await source.optional(LATEST_PATH, MAX_DIGEST_BYTES):
        latest = signed_digest(content, LATEST_PATH, log.keys).day
    for name, day in auditor.days.items():
        mirror.stage(checkpoint_path(name), day.seal.checkpoint.encode())
        if mirror.has(day.ots_path):  # an older copy must not take back what a newer one gave
            day.published = day.proof().add_file((mirror.folder / day.ots_path).read_bytes()).ots
        if day.published:
            mirror.stage(day.ots_path, day.proof().ots)
        if mirror.has(path := digest_path(name)):
            last = mirror.folder / path
        elif content := await (source.read if name <= latest else source.optional)(
            path, MAX_DIGEST_BYTES
        ):
            signed = signed_digest(content, path, log.keys).signed
            if (signed.get("day"), signed.get("root")) != (name, day.seal.root):
                raise Wrong(f"{path} is not the digest of that day's seal.", file=path)
            mirror.stage(path, content)
            last = mirror.folder / _INCOMING / path
    if last:
        mirror.stage(LATEST_PATH, last.read_bytes())


async def _stage_blobs(source: Source, mirror: _Mirror) -> int:
    """Leaves as wanted those that the source lacks. It may hold them as private."""
    record = mirror.record
    asked = [one for one in record.wanted - record.redacted if not mirror.has(blob_path(one))]
    record.wanted, waiting = set(), iter(asked)

    async def fetch() -> None:
        for digest in waiting:
            if (content := await source.blob(digest)) is None:
                record.wanted.add(digest)
            else:
                mirror.stage(blob_path(digest), content)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(BLOBS_AT_ONCE):
                group.create_task(fetch())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return len(asked) - len(record.wanted)


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """Locks the folder, and leaves nothing of a run that published nothing."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Give a folder for the mirror.")
    if any((folder / name).exists() for name in ("keys", STATE)):
        raise UsageError(f"{folder} holds keys or an audit's state. Give the mirror its own.")
    is_new = not folder.exists()
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise UsageError(f"Another `probelog mirror` is writing to {folder}.") from None
    try:
        shutil.rmtree(folder / _INCOMING, ignore_errors=True)  # of a run that was killed
        yield
    finally:
        shutil.rmtree(folder / _INCOMING, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        os.close(descriptor)
