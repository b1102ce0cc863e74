"""Checks 1 to 3: reads a log on from what is verified, and shows each page to the other checks."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from copy import deepcopy
from typing import Protocol, cast

from msgspec.structs import replace

from anchoring.fetching import Unavailable
from ledger.key_history import KeyHistory
from ledger.notes import Verifier
from ledger.tiles import WIDTH, Node
from probelog.audit.checkpoints import SignedHead, follow_keys, founding, read_head
from probelog.audit.entries import Page, checked_pages
from probelog.audit.memory import Memory, Verified
from probelog.audit.report import Check, Report, Wrong
from probelog.audit.seals import Sealing, Seals
from probelog.audit.sources import Source


class Reader(Protocol):
    size: int  # the entries that it has taken in, so its first page may begin before that

    async def feed(self, page: Page, origin: str) -> None: ...


class Reading:
    def __init__(
        self,
        source: Source,
        memory: Memory,
        report: Report,
        key: Verifier | None,
        readers: Callable[[str], Awaitable[Sequence[Reader]]],
        progress: Callable[[int, int], None] | None,
    ) -> None:
        """`readers` is given the log's origin."""
        self._source, self._memory, self._report = source, memory, report
        self._key = None if memory.verified else key  # the kept keys are newer
        self._readers, self._progress = readers, progress

    async def locate(self) -> bool:
        signature = self._report["signature"]
        if self._memory.fork:
            self._stop(self._report["since"], Wrong(self._memory.fork))
            return False
        with signature.attempt():
            await self._source.locate()
        if not signature.clear:
            self._stop(signature)
        return signature.clear

    async def read(self) -> Verified | None:
        """None unless checks 1 and 2 pass. They go together, since entries hold key rotations."""
        report, memory = self._report, self._memory
        signature, entries = report["signature"], report["entries"]
        key = self._key
        if memory.verified and not key:
            key = Verifier.parse(memory.verified.keys.active("log")[-1])
        with signature.attempt():
            signed = await read_head(self._source, key, signature)
        if not signature.clear:
            self._stop(signature)
            return None
        head, report.checkpoint = signed.head, signed.note
        report.origin, report.size, report.root = head.origin, head.size, head.root.hex()
        with entries.attempt():
            await memory.compare(self._source, signed.note)
        if entries.clear and (memory.fork or head.size < memory.size):
            stale = (
                f"The source shows only the first {head.size:,} entries: it is a stale copy, or "
                "the log was rolled back."
            )
            self._stop(report["since"], Wrong(memory.fork) if memory.fork else Unavailable(stale))
            return None
        nodes: list[Node] = []
        if entries.clear:
            with entries.attempt():
                log = await self._read_entries(signed, nodes)
        with signature.attempt():
            if entries.clear:
                report.key = signed.verify(log.keys, signature)
            elif not signed.by_trusted_key:
                raise Unavailable("It needs check 2 to pass, to follow the key's rotations.")
        for check in (entries, signature, report["seals"]):
            # The source may never show it again.
            if check.status == "failed" and (path := memory.keep_refused(signed.note)):
                check.note(f"Its checkpoint is kept as {path}")
        if not (entries.clear and signature.clear):
            signature.conclude()
            self._stop(signature if entries.clear else entries)
            return None
        await memory.advance(log, nodes)
        return log

    async def _read_entries(self, signed: SignedHead, nodes: list[Node]) -> Verified:
        """From the bundle with the last entry that all checks know, which the next must follow."""
        head, memory, sealing = signed.head, self._memory, self._report["seals"]
        old, known, log = memory.verified, 0, None
        if old and old.seals and old.simulated is not None:
            known, log = memory.size, replace(deepcopy(old), checkpoint=signed.note)
        readers = await self._readers(head.origin)
        start = min([known, *(reader.size for reader in readers)])
        if log and start == head.size:
            return log
        edge = await memory.tree(max(start - 1, 0) // WIDTH * WIDTH).right_edge()
        replayed, check = self._report["replay"].requested, self._report["entries"]
        pages = checked_pages(self._source, head, check, edge, whole=replayed, nodes=nodes)
        async with aclosing(pages):
            async for page in pages:
                if log is None:
                    created = founding(page.raw[0])
                    self._report.simulated = created.sandbox
                    log = Verified(
                        signed.note, KeyHistory.begin(created), Sealing(), created.sandbox
                    )
                memory.add_page(page)
                follow_keys(log.keys, page, known)
                if sealing.clear:
                    with sealing.attempt():
                        Seals(log.keys, sealing, log.seals).feed(page, known)
                for reader in readers:
                    if reader.size < page.end:
                        await reader.feed(page, head.origin)
                if self._progress:
                    self._progress(page.end, head.size)
        return cast(Verified, log)

    def _stop(self, needed: Check, cause: Wrong | Unavailable | None = None) -> None:
        """What was found in entries that are not the signed log's means nothing."""
        if cause:
            with needed.attempt():
                raise cause
        reason = f"It needs check {needed.number} to pass."
        for place, other in enumerate(self._report.checks):
            waits = other.number > needed.number or (other.clear and other.status != "passed")
            if other.requested and waits:
                blank = Check(number=other.number, name=other.name, reason=reason)
                self._report.checks[place] = blank
