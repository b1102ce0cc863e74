"""Check 4: every seal against the entries of its day, and every digest file against its seal."""

from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256

from anchoring.proofs import BadTimestamp, Proof
from ledger.days import DAY_MS, day_end, day_of
from ledger.entries import Entry, decode_entry
from ledger.errors import BadNote, InvalidEvent
from ledger.events.anchors import (
    AnchorConfirmed,
    AnchorEvent,
    AnchorSubmitted,
    AnchorVerified,
    DaySealed,
)
from ledger.key_history import KeyHistory
from probelog.audit.entries import Page
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import MAX_NOTE_BYTES, Site, Source
from projections.answers.digests import checkpoint_path

MAX_OTS_BYTES = 128 * 1024
_TYPES = {k.type_name() for k in (DaySealed, AnchorSubmitted, AnchorConfirmed, AnchorVerified)}


@dataclass
class Day:
    seal: DaySealed
    proofs: dict[str, str] = field(default_factory=dict)  # the newest, by calendar
    versions: set[bytes] = field(default_factory=set)  # hashes of its .ots as it has ever been
    verified: dict[str, Entry] = field(default_factory=dict)  # by calendar
    published: bytes | None = None

    @property
    def ots_path(self) -> str:
        return f"{checkpoint_path(self.seal.day)}.ots"

    def proof(self) -> Proof:
        """All that the ledger records and, once it has been read, all that the file holds."""
        proof = Proof(self.seal.checkpoint.encode()).add_recorded(self.proofs.values())
        return proof.add_file(self.published) if self.published else proof


class Seals:
    def __init__(self, keys: KeyHistory, check: Check) -> None:
        self.days: dict[str, Day] = {}
        self._keys, self._check = keys, check
        self._today = self._due = -1  # days since 1970: of the last entry, and of the next seal
        self._counts = Counter[str]()
        self._ended: dict[int, tuple[int, bytes, Counter[str]]] = {}
        self._sealed = (0, b"")  # the last seal's size and root, which an empty day repeats
        check.counts.update(days=0, ots_files=0)

    def feed(self, page: Page) -> None:
        if page.envelopes[-1].at // DAY_MS == self._today and _TYPES.isdisjoint(page.types):
            self._counts.update(page.types)
            return
        for envelope, raw in zip(page.envelopes, page.raw, strict=True):
            if envelope.seq == 0:
                self._due = envelope.at // DAY_MS
            elif envelope.at // DAY_MS > self._today:
                self._ended[self._today] = (envelope.seq, page.root_at(envelope.seq), self._counts)
                self._counts = Counter()
            self._today = envelope.at // DAY_MS
            self._counts[envelope.event.type] += 1
            if envelope.event.type in _TYPES:
                try:
                    problem = self._take(decode_entry(raw))
                except (BadNote, BadTimestamp, InvalidEvent) as error:
                    problem = f"cannot be accepted. {error}"
                if problem:
                    reason = f"Entry {envelope.seq} ({envelope.event.type}) {problem}"
                    raise Wrong(reason, seq=envelope.seq)

    async def finish(self, source: Source) -> None:
        if unsealed := self._today - self._due:
            self._check.count("days_not_yet_sealed", unsealed)
            self._check.note(f"No day from {day_of(self._due * DAY_MS)} on is sealed yet.")
        for name, day in self.days.items():
            path = checkpoint_path(name)
            if await source.read(path, MAX_NOTE_BYTES) != day.seal.checkpoint.encode():
                raise Wrong(f"{path} is not the checkpoint in that day's seal.", file=path)
            if not day.proofs:
                self._check.count("days_not_submitted")
            read = source.read if day.proofs else source.find
            if (ots := await read(day.ots_path, MAX_OTS_BYTES)) is not None:
                self._check_ots(day, ots, cached=isinstance(source, Site))
                self._check.count("ots_files")

    def _take(self, entry: Entry) -> str | None:
        event = entry.event
        if isinstance(event, DaySealed):
            return self._seal(event)
        if not isinstance(event, AnchorEvent | AnchorVerified) or event.day not in self.days:
            return "is for a day that has no seal."
        day = self.days[event.day]
        if isinstance(event, AnchorVerified):
            day.verified[event.calendar] = entry
            return None
        blocks = Proof(day.seal.checkpoint.encode()).add_recorded([event.proof]).blocks
        heights = [claim.height for claim in blocks]
        if isinstance(event, AnchorConfirmed) and event.block_height not in heights:
            return f"says block {event.block_height}, which its proof does not name."
        day.proofs[event.calendar] = event.proof
        day.verified.pop(event.calendar, None)
        day.versions.add(sha256(day.proof().ots).digest())
        return None

    def _seal(self, seal: DaySealed) -> str | None:
        if seal.day != (due := day_of(self._due * DAY_MS)):
            return f"seals {seal.day}, but the next day to seal is {due}."
        if day_end(due) > self._today * DAY_MS:
            return f"seals {due} before that day had ended."
        size, root, counts = self._ended.pop(self._due, (*self._sealed, Counter()))
        for what, stated, found in (
            ("size", seal.size, size),
            ("root", seal.root, root.hex()),
            ("counts", seal.counts, dict(counts)),
        ):
            if stated != found:
                return f"gives {due} the {what} {stated}, but the entries give {found}."
        head = self._keys.checkpoint(seal.checkpoint)
        if (head.size, head.root) != (size, root):
            return f"holds a checkpoint that is not that of the end of {due}."
        self.days[due], self._sealed, self._due = Day(seal), (size, root), self._due + 1
        self._check.count("days")
        return None

    def _check_ots(self, day: Day, ots: bytes, *, cached: bool) -> None:
        """A file may be ahead of the checkpoint. Only a web cache excuses one that is behind."""
        try:
            alone = Proof(day.seal.checkpoint.encode()).add_file(ots).ots
        except BadTimestamp as error:
            raise Wrong(f"{day.ots_path}: {error}", file=day.ots_path) from None
        known = sha256(alone).digest() in day.versions
        day.published = ots
        if day.proof().ots != alone:
            if not (cached and known):
                reason = f"{day.ots_path} lacks a proof that the ledger records for that day."
                raise Wrong(reason, file=day.ots_path)
            self._check.note(f"{day.ots_path} is an older version, perhaps from a cache.")
        elif not known:
            self._check.note(f"{day.ots_path} holds more than this checkpoint's entries record.")
