"""Checks 1 and 3, and the reading of entry 0 and of the auditor's own files.

1. The checkpoint is signed by the trusted key, or by one that rotations lead to.
3. The log extends a checkpoint that was kept earlier.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from anchoring.exporting import CHECKPOINT, VKEY
from ledger.checkpoints import Checkpoint
from ledger.entries import decode_entry
from ledger.errors import BadNote, InvalidEvent, TooOld, UsageError
from ledger.events.core import FORMAT, LedgerCreated
from ledger.files import read_bounded
from ledger.key_history import KEY_EVENTS, KEY_TYPES, KeyHistory
from ledger.notes import ED25519, Note, Verifier
from ledger.tiles import TiledTree
from probelog.audit.entries import Page
from probelog.audit.report import Check, Wrong, blaming
from probelog.audit.sources import MAX_NOTE_BYTES, Source


@dataclass(frozen=True)
class SignedHead:
    note: str
    head: Checkpoint
    trusted: Verifier
    stated: Verifier | None  # by the source
    by_trusted_key: bool  # if not, only the entries can show whose it is

    def verify(self, keys: KeyHistory, check: Check) -> str:
        """Given the keys of all the entries that it covers. Returns the newest."""
        newest = keys.active("log")[-1]
        with blaming(CHECKPOINT):
            if not keys.has(self.trusted.vkey):
                raise BadNote(
                    f"The key {self.trusted.name}+{self.trusted.key_id.hex()} is not this log's: "
                    "neither entry 0 nor a rotation names it."
                )
            keys.checkpoint(self.note)
            Checkpoint.verified(self.note, Verifier.parse(newest))
        if self.stated and not keys.has(self.stated.vkey):
            raise Wrong("vkey is not a key of this log.", file=VKEY)
        if newest != self.trusted.vkey:
            check.note(f"The log's key has been rotated. From now on use {newest}")
        if rotations := sum(key.added_seq > 0 for key in keys.keys):
            check.counts["key_rotations"] = rotations
        return newest


async def read_head(source: Source, key: Verifier | None, check: Check) -> SignedHead:
    """The key is read first, so that it is never newer than the checkpoint."""
    stated = None
    try:
        if content := await source.find(VKEY, MAX_NOTE_BYTES):
            stated = Verifier.parse(content.decode())
    except (BadNote, UnicodeDecodeError) as error:
        raise Wrong(f"vkey: {error}", file=VKEY) from None
    note = await source.read(CHECKPOINT, MAX_NOTE_BYTES)
    if (trusted := key or stated) is None:
        raise Wrong("vkey is missing. Give the log's key with --key.", file=VKEY)
    if key is None:
        check.note(f"No --key was given, so the signer is only the source's own: {trusted.vkey}")
    with blaming(CHECKPOINT):
        head, parsed = Checkpoint.unverified(note), Note.parse(note)
        direct = bool(trusted.signatures_in(parsed))
        if direct or head.origin != trusted.name:
            Checkpoint.verified(note, trusted)
    return SignedHead(note.decode(), head, trusted, stated, direct)


def follow_keys(keys: KeyHistory, page: Page, start: int = 0) -> None:
    if page.types.keys().isdisjoint(KEY_TYPES):
        return
    for envelope, name, raw in zip(page.envelopes, page.names, page.raw, strict=True):
        if name in KEY_TYPES and envelope.seq >= start:
            try:
                if isinstance(event := decode_entry(raw).event, KEY_EVENTS):
                    keys.apply(envelope.seq, event)
            except (BadNote, InvalidEvent) as error:
                reason = f"Entry {envelope.seq} ({name}) is forged. {error}"
                raise Wrong(reason, seq=envelope.seq) from None


def read_given_file(path: Path, max_bytes: int) -> bytes:
    try:
        too_large = f"{path} is over {max_bytes:,} bytes, so it is not the file meant."
        return read_bounded(path, max_bytes, too_large)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def read_saved_text(path: Path) -> str:
    """Without what an editor or `$(…)` does to a text in saving it."""
    try:
        text = read_given_file(path, MAX_NOTE_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return "\n".join(text.strip().splitlines()) + "\n"


def given_key(key: str, option: str = "--key", key_type: int = ED25519) -> Verifier:
    """A verifier key, or the name of a file that holds one."""
    with suppress(OSError):  # a key may be too long for a file's name
        if Path(key).is_file():
            key = read_saved_text(Path(key))
    try:
        return Verifier.parse(key, key_type)
    except BadNote as error:
        where = "as /log/vkey" if key_type == ED25519 else "with the witness's address"
        raise UsageError(f"{option}: {error} Its operator publishes it {where}.") from None


class _Format(msgspec.Struct):
    format: int = 0


class _FirstEntry(msgspec.Struct):
    event: _Format


def founding(raw: bytes) -> LedgerCreated:
    try:
        if (stated := msgspec.json.decode(raw, type=_FirstEntry).event.format) > FORMAT:
            raise TooOld(f"This ledger has format {stated}. Upgrade Probelog to audit it.")
        event = decode_entry(raw).event
    except (InvalidEvent, ValueError) as error:
        raise Wrong(f"Entry 0 does not begin a ledger. {error}", seq=0) from None
    if not isinstance(event, LedgerCreated):
        raise Wrong("Entry 0 is not ledger.created.", seq=0)
    return event


class KeptCheckpoint:
    def __init__(self, path: Path) -> None:
        self._path, self.note = path, read_saved_text(path)
        try:
            self._kept = Checkpoint.unverified(self.note)
        except BadNote as error:
            raise UsageError(f"--since {path}: {error} Give a copy of /log/checkpoint.") from None

    async def check(
        self, head: Checkpoint, keys: KeyHistory, tree: TiledTree, check: Check
    ) -> None:
        size, name = self._kept.size, str(self._path)
        try:
            keys.checkpoint(self.note)
        except BadNote as error:
            raise Wrong(f"{name} is not a checkpoint of this log. {error}", file=name) from None
        if size > head.size:
            reason = f"{name} signs {size:,} entries, but the log now shows only {head.size:,}."
            raise Wrong(reason, seq=head.size, file=name)
        if await tree.root(size) != self._kept.root:
            reason = f"The first {size:,} entries are not those that {name} signs: the log forked."
            raise Wrong(reason, file=name)
        check.counts["entries_then"] = size
