"""Checks 4 and 5: the seals of days, and their timestamps.

4. Every seal against the entries of its day, and every digest file against its seal.
5. Each block that a proof names, against a header from the auditor's own source.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256

from anchoring.fetching import Unavailable
from anchoring.headers import MIN_WORK_BITS, Headers, check_block
from anchoring.proofs import BadTimestamp, Proof
from ledger.days import DAY_MS, day_end, day_of, to_iso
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
from probelog.audit.report import Check, Wrong, blaming
from probelog.audit.sources import MAX_NOTE_BYTES, Site, Source
from projections.answers.digests import checkpoint_path

MAX_OTS_BYTES = 128 * 1024
_TYPES = {k.type_name() for k in (DaySealed, AnchorSubmitted, AnchorConfirmed, AnchorVerified)}
LATE_AFTER_MS = 2 * DAY_MS  # from the day's end


@dataclass
class Day:
    seal: DaySealed
    proofs: dict[str, str] = field(default_factory=dict)  # the newest, by calendar
    versions: set[bytes] = field(default_factory=set)  # hashes of its .ots as it has ever been
    verified: dict[str, tuple[int, AnchorVerified]] = field(default_factory=dict)  # with its seq
    published: bytes | None = None

    @property
    def ots_path(self) -> str:
        return f"{checkpoint_path(self.seal.day)}.ots"

    def proof(self) -> Proof:
        """All that the ledger records and, once it has been read, all that the file holds."""
        proof = Proof(self.seal.checkpoint.encode()).add_recorded(self.proofs.values())
        return proof.add_file(self.published) if self.published else proof


@dataclass
class Sealing:
    """What the entries so far say about seals. `--state` keeps it between runs."""

    days: dict[str, Day] = field(default_factory=dict)
    today: int = -1  # days since 1970, of the last entry
    due: int = -1  # and of the next seal
    counts: dict[str, int] = field(default_factory=dict)  # today's entries, by type
    ended: dict[int, tuple[int, bytes, dict[str, int]]] = field(default_factory=dict)  # unsealed
    sealed: tuple[int, bytes] = (0, b"")  # the last seal's size and root: an empty day repeats them

    def count(self, kind: str, more: int = 1) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + more


class Seals:
    def __init__(self, keys: KeyHistory, check: Check, state: Sealing | None = None) -> None:
        self.state = state or Sealing()
        self.days = self.state.days
        self._keys, self._check = keys, check

    def feed(self, page: Page, start: int = 0) -> None:
        """Takes the page's entries from the seq `start` on."""
        state = self.state
        same_day = page.envelopes[-1].at // DAY_MS == state.today
        if same_day and start <= page.start and _TYPES.isdisjoint(page.types):
            for kind, count in page.types.items():
                state.count(kind, count)
            return
        for envelope, name, raw in zip(page.envelopes, page.names, page.raw, strict=True):
            if envelope.seq < start:
                continue
            if envelope.seq == 0:
                state.due = envelope.at // DAY_MS
            elif envelope.at // DAY_MS > state.today:
                state.ended[state.today] = (envelope.seq, page.root_at(envelope.seq), state.counts)
                state.counts = {}
            state.today = envelope.at // DAY_MS
            state.count(name)
            if name in _TYPES:
                try:
                    problem = self._take(decode_entry(raw))
                except (BadNote, BadTimestamp, InvalidEvent) as error:
                    problem = f"cannot be accepted. {error}"
                if problem:
                    reason = f"Entry {envelope.seq} ({name}) {problem}"
                    raise Wrong(reason, seq=envelope.seq)

    async def finish(self, source: Source, names: Iterable[str] | None = None) -> None:
        """Reads the digest files of these days, or of all."""
        self._check.counts.update(days=len(self.days), ots_files=0)
        if unsealed := self.state.today - self.state.due:
            self._check.count("days_not_yet_sealed", unsealed)
            self._check.note(f"No day from {day_of(self.state.due * DAY_MS)} on is sealed yet.")
        for name in self.days if names is None else names:
            day = self.days[name]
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
            day.verified[event.calendar] = entry.seq, event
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
        state = self.state
        if seal.day != (due := day_of(state.due * DAY_MS)):
            return f"seals {seal.day}, but the next day to seal is {due}."
        if day_end(due) > state.today * DAY_MS:
            return f"seals {due} before that day had ended."
        size, root, counts = state.ended.pop(state.due, (*state.sealed, {}))
        for what, stated, found in (
            ("size", seal.size, size),
            ("root", seal.root, root.hex()),
            ("counts", seal.counts, counts),
        ):
            if stated != found:
                return f"gives {due} the {what} {stated}, but the entries give {found}."
        head = self._keys.checkpoint(seal.checkpoint)
        if (head.size, head.root) != (size, root):
            return f"holds a checkpoint that is not that of the end of {due}."
        self.days[due], state.sealed, state.due = Day(seal), (size, root), state.due + 1
        return None

    def _check_ots(self, day: Day, ots: bytes, *, cached: bool) -> None:
        """A file may be ahead of the checkpoint. Only a web cache excuses one that is behind."""
        with blaming(day.ots_path):
            alone = Proof(day.seal.checkpoint.encode()).add_file(ots).ots
        known = sha256(alone).digest() in day.versions
        day.published = ots
        if day.proof().ots != alone:
            if not (cached and known):
                reason = f"{day.ots_path} lacks a proof that the ledger records for that day."
                raise Wrong(reason, file=day.ots_path)
            self._check.note(f"{day.ots_path} is an older version, perhaps from a cache.")
        elif not known:
            self._check.note(f"{day.ots_path} holds more than this checkpoint's entries record.")


async def check_blocks(days: Iterable[Day], headers: Headers, work_bits: int, check: Check) -> None:
    check.counts.update(days_in_a_block=0, days_waiting=0)
    weak = ", which anyone can forge" if work_bits < MIN_WORK_BITS - 16 else ""
    check.note(f"The floor for proof of work was {work_bits} bits{weak}.")
    for day in days:
        with check.attempt():
            await _check_day(day, headers, work_bits, check)
    if not check.counts["days_in_a_block"]:
        raise Unavailable("No proof names a block yet. Calendars usually take some hours.")


async def _check_day(day: Day, headers: Headers, work_bits: int, check: Check) -> None:
    name, claims = day.seal.day, day.proof().blocks
    if not claims:
        check.count("days_waiting")
        return
    found = {height: await headers(height) for height in sorted({c.height for c in claims})}
    with blaming(day.ots_path):
        for claim in claims:
            check_block(claim, found[claim.height], name, work_bits)
    for seq, event in day.verified.values():
        header = found.get(event.block_height)
        if header is None or header.hash != event.block_hash:
            reason = f"Entry {seq} records a false header for block {event.block_height}."
            raise Wrong(reason, seq=seq)
    check.count("days_in_a_block")
    if (time_ms := min(h.time_ms for h in found.values())) > day_end(name) + LATE_AFTER_MS:
        check.count("days_late")
        check.note(f"{name} was anchored late: its age is proved only from {to_iso(time_ms)}.")
