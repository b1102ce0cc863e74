"""The audit from start to end. `_Audit.run` lists the checks, and makes them."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from secrets import choice
from tempfile import TemporaryDirectory
from typing import cast

import httpx

from anchoring.exporting import BLOBS
from anchoring.fetching import Unavailable, is_url
from anchoring.headers import Header, Headers, open_headers, work_floor
from ledger.checkpoints import Checkpoint
from ledger.errors import UsageError
from ledger.masking import hide
from probelog.audit.checkpoints import (
    KeptCheckpoint,
    given_key,
)
from probelog.audit.claims import Answer, Card, read_scorecards
from probelog.audit.conduct import ConductWatch
from probelog.audit.context import Context
from probelog.audit.derived import watching
from probelog.audit.digests import check_digests, check_saved_digests, is_digest
from probelog.audit.memory import Memory, Verified, open_state
from probelog.audit.payment_books import PaymentBooks
from probelog.audit.payments import PaymentAudit
from probelog.audit.reading import Reader, Reading
from probelog.audit.replaying import Replaying, Watching
from probelog.audit.report import TITLES, Check, Report, Wrong
from probelog.audit.seals import Day, Seals, check_blocks
from probelog.audit.sources import Site, Source, open_source
from probelog.audit.store import Store
from probelog.audit.witnesses import Witnesses
from probers.outbound.transport import operator_client

HEADER_TIMEOUT_S = 30


@dataclass(frozen=True, kw_only=True)
class Options:
    key: str | None = None
    since: Path | None = None
    state: Path | None = None
    bitcoin: str | None = None
    min_work_bits: int | None = None
    scorecards: Sequence[Path] = ()
    rpc: str | tuple[str, ...] | None = None
    witnesses: Witnesses | None = None
    replay: bool = True
    transport: httpx.AsyncBaseTransport | None = None  # stands in for the network
    progress: Callable[[int, int], None] | None = None

    @property
    def rpc_urls(self) -> tuple[str, ...]:
        return (self.rpc,) if isinstance(self.rpc, str) else self.rpc or ()


async def audit_log(place: str | Path | Source, options: Options | None = None) -> Report:
    """Audits a URL or a folder. Only a wrong argument raises: all else is in the report."""
    async with open_auditor(place, options or Options()) as auditor:
        return await auditor.run()


@asynccontextmanager
async def open_auditor(
    place: str | Path | Source, options: Options, memory: Memory | None = None
) -> AsyncIterator["Auditor"]:
    for url in filter(is_url, (*options.rpc_urls, options.bitcoin or "")):
        hide(url)  # it may hold a provider's key
    if not all(map(is_url, options.rpc_urls)):
        raise UsageError("--rpc must be the http(s):// URL of a chain's node.")
    if options.min_work_bits is not None and options.bitcoin is None:
        raise UsageError("--min-work-bits checks nothing without --bitcoin. Give both.")
    if options.scorecards and not options.replay:
        raise UsageError("--scorecard needs the replay. Leave out --no-replay.")
    async with AsyncExitStack() as stack:
        transport = options.transport
        if not is_url(str(place)) and not is_url(options.bitcoin or ""):
            transport = httpx.AsyncBaseTransport()  # nothing is fetched, and TLS is slow to set up
        client = await stack.enter_async_context(operator_client(transport))
        source = place if isinstance(place, Source) else open_source(str(place), client)
        if options.state:
            memory = await stack.enter_async_context(open_state(options.state))
        elif not memory:
            memory = Memory(Path(stack.enter_context(TemporaryDirectory(prefix="probelog-audit-"))))
        yield Auditor(source, options, memory, client)


class Auditor:
    """One source and what is known of it. Each run reads the entries that no earlier one has."""

    def __init__(
        self, source: Source, options: Options, memory: Memory, client: httpx.AsyncClient
    ) -> None:
        """Reads the auditor's own files, so that a mistake in one shows before any long work."""
        self.source, self.options, self.memory = source, options, memory
        self.key = None if options.key is None else given_key(options.key)
        if self.key and memory.verified and not memory.verified.keys.has(self.key.vkey):
            raise UsageError(
                f"{memory.folder} follows a log that has not had this --key. If the key is new, "
                "leave it out: rotations are followed. For another log, give another folder."
            )
        self.kept = KeptCheckpoint(options.since) if options.since else None
        saved = [card for path in options.scorecards for card in read_scorecards(path)]
        self.signed = [card for card in saved if not is_digest(card)]
        self.digests = list(filter(is_digest, saved))
        self.headers = None
        if options.bitcoin is not None:
            self.headers = open_headers(options.bitcoin, client, HEADER_TIMEOUT_S)
        self.days: dict[str, Day] = {}  # with their files, as the last run found them good
        self.blocks: dict[int, Header] = {}  # those that proofs led to

    async def run(self, *, following: bool = False, sample: bool = True) -> Report:
        """`following` wants recent cosignatures, and leaves out the notes of earlier runs."""
        pinned = self.key or self.memory.verified
        try:
            with ExitStack() as stores:
                await (audit := _Audit(self, stores, following=following, sample=sample)).run()
        finally:
            await self.memory.load()
        report = audit.report
        if not pinned:
            report["signature"].waive("Give --key the log's key: anyone can sign with their own.")
        self._recall_findings(report)
        report.close()
        return report

    def _recall_findings(self, report: Report) -> None:
        """A finding stays, but for one in the kept entries that its check now passes."""
        findings = dict(self.memory.findings)
        for check in (report["bitcoin"], report["replay"], report["payments"]):
            old = findings.get(check.name)
            if old and check.status == "passed" and not old.file:
                del findings[check.name]
            elif old:
                if check.status == "failed" and check.reason != old.reason:
                    check.note(f"This run also found: {check.reason}")
                if check.reason != old.reason:
                    check.note(f"An earlier run found this. {self.memory.folder} keeps it.")
                check.requested, check.status = True, "failed"
                check.reason, check.seq, check.file = old.reason, old.seq, old.file
            elif check.status == "failed" and not self._may_be_mishap(check):
                findings[check.name] = check
        self.memory.keep_findings(findings)

    def _may_be_mishap(self, check: Check) -> bool:
        """A route may break and a disk damage a file. What does not follow was stated as it is."""
        if not (file := check.file) or "does not follow" in str(check.reason):
            return "its HTTP status is 500" in str(check.reason)
        return file.startswith((BLOBS, "digests")) or file in map(str, self.options.scorecards)


def _blank_report(options: Options, memory: Memory) -> Report:
    report = Report(checks=[Check(number=n, name=name) for n, name in enumerate(TITLES, 1)])
    if not options.witnesses:
        report.checks.remove(report["witnesses"])
    for name, requested, hint in (
        ("since", options.since or memory.verified, "Give --since a checkpoint that you kept."),
        ("bitcoin", options.bitcoin is not None, "Give --bitcoin a source of block headers."),
        ("replay", options.replay, "Left out by --no-replay."),
        ("payments", options.rpc is not None, "Give --rpc the URL of a node, for each chain."),
    ):
        if not requested:
            report[name].requested, report[name].reason = False, hint
    return report


class _Audit:
    def __init__(
        self, auditor: Auditor, closing_all: ExitStack, *, following: bool, sample: bool
    ) -> None:
        self._auditor, self._closing_all = auditor, closing_all
        self._source, self._options, self._memory = auditor.source, auditor.options, auditor.memory
        self._following, self._sample = following, sample
        self.report = _blank_report(self._options, self._memory)
        self._stores: dict[str, Store] = {}  # by check
        # The first checks the log. A second begins anew, for statements that the first has passed.
        self._replays: list[Replaying] = []
        self._payments: PaymentBooks | None = None
        self._conduct: ConductWatch | None = None
        self._first_size = self._memory.size

    async def run(self) -> None:
        """Reads the log once, shows each page to every check, and concludes them in this order.

        1. The checkpoint is signed by the log's key.
        2. The entries and tiles give its root.
        3. The log extends a checkpoint that was kept earlier.
        4. Each seal is that of its day's entries, and the digest files match.
        5. Bitcoin's blocks hold the timestamps.
        6. A replay gives the published answers, and the entries that claim to follow.
        7. The payments are those on the chains.
        8. Enough witnesses have cosigned.
        """
        report, memory = self.report, self._memory
        if (log := await self._read_and_sample()) is None:  # 1 and 2
            return
        head, keys, hashes = log.head, log.keys, memory.tree(log.head.size)
        report.simulated = log.simulated
        if self._options.state:
            report["entries"].counts["new_entries"] = head.size - self._first_size
        if self._first_size:  # 3
            report["since"].counts["entries_then"] = self._first_size
        if kept := self._auditor.kept:
            with report["since"].attempt():
                await kept.check(head, keys, hashes, report["since"])
        sealed = report["seals"].clear
        seals = Seals(keys, report["seals"], deepcopy(log.seals))
        if sealed:  # 4
            with report["seals"].attempt():
                await self._check_digest_files(seals)
        if self._auditor.headers:  # 5
            with report["bitcoin"].attempt():
                await self._check_blocks(seals, self._auditor.headers)
        for replaying in self._replays:  # 6
            replaying.conclude_cards(keys)
        if self._replays:
            with report["replay"].attempt():
                await self._replays[0].finish(head.size, old_notes=not self._following)
                if not self._replays[0].halted:
                    view, store = await self._replays[0].view(), self._stores["replay"]
                    await check_digests(self._source, view, keys, report["replay"], store)
                    await check_saved_digests(self._auditor.digests, view, keys, report["replay"])
        if self._conduct and not self._replays[0].halted:
            report.conduct = await self._conduct.report(await self._replays[0].view())
        if self._payments and report["payments"].clear:  # 7
            with report["payments"].attempt():
                await PaymentAudit(self._payments).verify(
                    self._options.rpc_urls, self._options.transport, self._source
                )
        if (witnesses := self._options.witnesses) and report["witnesses"].clear:  # 8
            with report["witnesses"].attempt():
                await witnesses.finish(
                    head, keys, hashes, report["witnesses"], live=self._following
                )
        await self._seek_fork()
        if sealed:
            await self._save()
        for check in report.checks:
            check.conclude()
        if not seals.days and seals.state.today > seals.state.due:
            report["seals"].waive("A day has ended, and there is no seal to check.")

    async def _read_and_sample(self) -> Verified | None:
        """Answers are sampled with the ledger at hand, and the log is then read on to them."""
        source, options, key = self._source, self._options, self._auditor.key
        reading = Reading(source, self._memory, self.report, key, self._readers, options.progress)
        if not await reading.locate():
            return None
        if options.witnesses:
            with self.report["witnesses"].attempt():
                await options.witnesses.read(source, self.report["witnesses"])
        if self.report["payments"].requested:
            self._payments = PaymentBooks(
                *await self._open_store("payments"), self.report["payments"]
            )
        if self._options.replay:
            _, size = await self._open_store("replay")
            # A service's answers may lag a little, so they are best taken before its checkpoint.
            if size and self._memory.verified:
                await self._begin_replay(self._memory.verified.head.origin)
                await self._take_samples()
                return await reading.read()
        if (log := await reading.read()) and self._replays:
            await self._take_samples()
            if any(replaying.waiting for replaying in self._replays):
                return await reading.read()
        return log

    async def _readers(self, origin: str) -> list[Reader]:
        if self._options.replay and not self._replays:
            await self._begin_replay(origin)
        return [*self._replays, *([self._payments] if self._payments else ())]

    async def _begin_replay(self, origin: str) -> None:
        store, check = self._stores["replay"], self.report["replay"]
        context = Context(origin, store, check)
        rules, self._conduct = watching(context), ConductWatch(context)
        rules = rules._replace(watches=(*rules.watches, self._conduct))
        self._replays.append(await Replaying.resume(store, self._source, rules, check))

    async def _open_store(self, name: str) -> tuple[Store, int]:
        store, size = await self._memory.open_store(name)
        self._stores[name] = self._closing_all.enter_context(closing(store))
        return store, size

    async def _take_samples(self) -> None:
        check, [replaying] = self.report["replay"], self._replays
        claims: list[Answer | Card] = []
        cards = self._auditor.signed
        if isinstance(self._source, Site) and self._sample and not replaying.halted:
            from probelog.audit.sampling import Sampling  # it loads the API, which is slow

            sampling = Sampling(self._source, self._options.transport, check)
            await sampling.run(await replaying.view())
            claims, cards = [*sampling.answers], [*cards, *sampling.signed]
        for signed in cards:
            with check.attempt():
                claims.append(signed.card())
        if not claims and check.clear and not self._following:
            check.note("Nothing was compared: this source holds the log alone, with no answers.")
        size, known = replaying.size, cast(Verified, self._memory.verified).head
        head = Checkpoint(known.origin, size, await self._memory.tree(known.size).root(size))
        await replaying.expect((claim for claim in claims if claim.stamp.size >= size), head)
        if earlier := [claim for claim in claims if claim.stamp.size < size]:
            store = self._closing_all.enter_context(closing(Store()))
            self._replays.append(await Replaying.resume(store, self._source, Watching(), check))
            await self._replays[-1].expect(earlier, None)

    async def _check_digest_files(self, seals: Seals) -> None:
        """Every day's at the first run, and then those that have changed and one other."""
        read = self._auditor.days
        names = [
            n for n, day in seals.days.items() if n not in read or read[n].proofs != day.proofs
        ]
        if others := sorted(seals.days.keys() - names):
            names.append(choice(others))
        for name in seals.days.keys() - names:
            seals.days[name].published = read[name].published
        await seals.finish(self._source, names)
        self._auditor.days = seals.days

    async def _check_blocks(self, seals: Seals, headers: Headers) -> None:
        report, blocks = self.report, dict(self._auditor.blocks)
        if not report["seals"].clear:
            raise Unavailable("It needs check 4 to pass.")

        async def header(height: int) -> Header:
            if height not in blocks:
                blocks[height] = await headers(height)
            return blocks[height]

        floor = work_floor(self._options.min_work_bits, simulated=bool(report.simulated))
        await check_blocks(seals.days.values(), header, floor, report["bitcoin"])
        self._auditor.blocks = blocks

    async def _seek_fork(self) -> None:
        """Keeps the proof, where a witness or the auditor holds a checkpoint of another history."""
        kept, witnesses = self._auditor.kept, self._options.witnesses
        notes = [found.note.decode() for found in witnesses.found] if witnesses else []
        for note in (*notes, *([kept.note] if kept else ())):
            if not self._memory.fork and Checkpoint.unverified(note).size <= self._memory.size:
                with suppress(Wrong):  # its own check names a false one
                    await self._memory.compare(self._source, note)

    async def _save(self) -> None:
        """A check that failed or broke off keeps its place, and meets the same entries again."""
        if not self._options.state:
            return
        done = []
        if self._replays and not self._replays[0].halted:
            await self._replays[0].suspend()
            done.append(self._stores["replay"])
        if self.report["payments"].clear:
            done.append(self._stores["payments"])
        self._memory.save(done)
