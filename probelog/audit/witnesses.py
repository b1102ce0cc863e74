"""Check 8: enough of the auditor's witnesses have cosigned this history, and lately."""

from collections.abc import Sequence
from dataclasses import dataclass

from anchoring.cosigned import path_of
from anchoring.fetching import Unavailable
from ledger.checkpoints import Checkpoint
from ledger.clock import wall_clock
from ledger.days import MINUTE_MS, SECOND_MS
from ledger.errors import BadNote, UsageError
from ledger.key_history import KeyHistory
from ledger.notes import COSIGNATURE, Note, Verifier, cosigned_at_s
from ledger.tiles import TiledTree
from probelog.audit.checkpoints import given_key
from probelog.audit.report import Check, Wrong, blaming
from probelog.audit.sources import MAX_NOTE_BYTES, Source

MAX_AGE_MINUTES = 60


@dataclass(frozen=True)
class Cosignature:
    witness: Verifier
    note: bytes
    head: Checkpoint
    at: int


class Witnesses:
    def __init__(self, keys: Sequence[str], quorum: int | None, max_age_minutes: int) -> None:
        given = [given_key(key, "--witness", COSIGNATURE) for key in keys]
        # A cosignature does not cover its name, so one key under two names is one witness.
        self._witnesses = list({witness.public_key: witness for witness in given}.values())
        self._quorum = len(self._witnesses) if quorum is None else quorum
        if not 1 <= self._quorum <= len(self._witnesses):
            raise UsageError(
                f"--quorum is {quorum}, with {len(self._witnesses)} different --witness keys. "
                "It must be from 1 to their number."
            )
        self._max_age_ms = max_age_minutes * MINUTE_MS
        self.found: list[Cosignature] = []

    async def read(self, source: Source, check: Check) -> None:
        """Before the checkpoint is read, so that none of these is newer."""
        self.found = []
        for witness in self._witnesses:
            try:
                if (note := await source.find(path := path_of(witness), MAX_NOTE_BYTES)) is None:
                    raise Unavailable("The source has none.")
                at = cosigned_at_s(Note.parse(note), witness) * SECOND_MS
                self.found.append(Cosignature(witness, note, Checkpoint.unverified(note), at))
            except Unavailable as error:
                check.note(f"No cosignature by {witness.name} was read. {error}")
            except BadNote as error:
                raise Wrong(f"{path}: {error}", file=path) from None

    async def finish(
        self, head: Checkpoint, keys: KeyHistory, tree: TiledTree, check: Check, *, live: bool
    ) -> None:
        """A copy of any age passes if it is cosigned whole. A `live` log must not stand still."""
        sizes = []
        for found in self.found:
            name, size, path = found.witness.name, found.head.size, path_of(found.witness)
            if size > head.size:
                check.note(f"{name} has cosigned {size:,} entries, more than this copy shows.")
                continue
            with blaming(path):
                keys.checkpoint(found.note)
            if await tree.root(size) != found.head.root:
                reason = f"The first {size:,} entries are not those that {name} cosigned"
                raise Wrong(f"{reason}: the log forked.", file=path)
            if (age_ms := wall_clock() - found.at) > self._max_age_ms:
                check.note(f"{name} last cosigned {age_ms // MINUTE_MS:,} minutes ago.")
            # Else a fork could show a cosignature from before it, for ever.
            if (size == head.size and not live) or age_ms <= self._max_age_ms:
                sizes.append(size)
        check.counts["witnesses"] = len(sizes)
        if len(sizes) < self._quorum:
            what = "this log" if live else "all of this log, or a part"
            raise Unavailable(
                f"{len(sizes)} of the {self._quorum} required witnesses have cosigned {what} in "
                f"the last {self._max_age_ms // MINUTE_MS:,} minutes."
            )
        covered = sorted(sizes)[-self._quorum]
        check.counts.update(entries=covered, entries_not_yet_cosigned=head.size - covered)
