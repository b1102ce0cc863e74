"""The audit from start to end. `_Audit.run` lists the checks, and makes them."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass
from pathlib import Path

import httpx

from anchoring.fetching import Unavailable, is_url
from anchoring.headers import open_headers, work_floor
from ledger.checkpoints import Checkpoint
from ledger.entries import decode_entry
from ledger.errors import InvalidEvent, UsageError
from ledger.events.core import LedgerCreated
from ledger.key_history import KeyHistory
from ledger.masking import hide
from probelog.audit.checkpoints import (
    KeptCheckpoint,
    SignedHead,
    follow_keys,
    founding,
    given_key,
    read_head,
)
from probelog.audit.claims import Answer, Card, Sampling, read_scorecards
from probelog.audit.derived import COUNTED, watches
from probelog.audit.entries import Page, checked_pages
from probelog.audit.payments import PaymentAudit
from probelog.audit.replaying import Replaying, temporary_replay
from probelog.audit.report import TITLES, Check, Report, Wrong
from probelog.audit.seals import Seals, check_blocks
from probelog.audit.sources import Site, Source, open_source
from probelog.audit.witnesses import Witnesses
from probers.chain.errors import ChainUnreadable
from probers.chain.reader import open_chain
from probers.chain.settings import ChainSettings
from probers.outbound.transport import operator_client

HEADERS = {"User-Agent": "Probelog (audit)"}
HEADER_TIMEOUT_S = 30
_PAYMENT_FAMILIES = ("payment.", "wallet.")


@dataclass(frozen=True, kw_only=True)
class Options:
    key: str | None = None
    since: Path | None = None
    bitcoin: str | None = None
    min_work_bits: int | None = None
    scorecards: Sequence[Path] = ()
    rpc: str | tuple[str, ...] | None = None
    witnesses: Witnesses | None = None
    replay: bool = True
    transport: httpx.AsyncBaseTransport | None = None  # stands in for the network
    progress: Callable[[int, int], None] | None = None


async def audit_log(place: str | Path | Source, options: Options | None = None) -> Report:
    """Audits a URL or a folder. Only a wrong argument raises: all else is in the report."""
    options = options or Options()
    rpc_urls = (options.rpc,) if isinstance(options.rpc, str) else options.rpc or ()
    for url in filter(is_url, (*rpc_urls, options.bitcoin or "")):
        hide(url)  # it may hold a provider's key
    if not all(map(is_url, rpc_urls)):
        raise UsageError("--rpc must be the http(s):// URL of a Base node.")
    if options.min_work_bits is not None and options.bitcoin is None:
        raise UsageError("--min-work-bits checks nothing without --bitcoin. Give both.")
    if options.scorecards and not options.replay:
        raise UsageError("--scorecard needs the replay. Leave out --no-replay.")
    async with AsyncExitStack() as stack:
        transport = options.transport
        if not is_url(str(place)) and not is_url(options.bitcoin or ""):
            transport = httpx.AsyncBaseTransport()  # nothing is fetched, and TLS is slow to set up
        client = await stack.enter_async_context(operator_client(transport, headers=HEADERS))
        source = place if isinstance(place, Source) else open_source(str(place), client)
        audit = _Audit(source, options, client, stack)
        await audit.run()
    if options.key is None:
        audit.report["signature"].waive("Give --key the log's key: anyone can sign with their own.")
    audit.report.close()
    return audit.report


def _blank_report(options: Options) -> Report:
    report = Report(checks=[Check(number=n, name=name) for n, name in enumerate(TITLES, 1)])
    if not options.witnesses:
        report.checks.remove(report["witnesses"])
    for name, requested, hint in (
        ("since", options.since is not None, "Give --since a checkpoint that you kept."),
        ("bitcoin", options.bitcoin is not None, "Give --bitcoin a source of block headers."),
        ("replay", options.replay, "Left out by --no-replay."),
        ("payments", options.rpc is not None, "Give --rpc the URL of a Base node."),
    ):
        if not requested:
            report[name].requested, report[name].reason = False, hint
    return report


class _Audit:
    def __init__(
        self, source: Source, options: Options, client: httpx.AsyncClient, stack: AsyncExitStack
    ) -> None:
        """Reads the auditor's own files, so that a mistake in one shows before any long work."""
        self.report = report = _blank_report(options)
        self._options, self._stack = options, stack
        self._source = source
        self._key = None if options.key is None else given_key(options.key)
        self._kept = KeptCheckpoint(options.since, report["since"]) if options.since else None
        self._signed = [card for path in options.scorecards for card in read_scorecards(path)]
        self._headers = None
        if options.bitcoin is not None:
            self._headers = open_headers(options.bitcoin, client, HEADER_TIMEOUT_S)
        self._sampling = Sampling(report["replay"])
        self._payments = stack.enter_context(closing(PaymentAudit()))
        self._replaying: Replaying | None = None
        self._last_at = 0

    async def run(self) -> None:
        """Reads the log once, shows each page to every check, and concludes them in this order.

        1. The checkpoint is signed by the log's key.
        2. The entries and tiles give its root.
        3. The log extends a checkpoint that was kept earlier.
        4. Each seal is that of its day's entries, and the digest files match.
        5. Bitcoin's blocks hold the timestamps.
        6. A replay gives the published answers, and the entries that claim to follow.
        7. The payments are those on Base.
        8. Enough witnesses have cosigned.
        """
        report = self.report
        if (signed_log := await self._check_signature_and_entries()) is None:  # 1 and 2
            return
        head, keys, seals = signed_log
        if self._kept:  # 3
            with report["since"].attempt():
                self._kept.finish(head, keys)
        if report["seals"].clear:  # 4
            with report["seals"].attempt():
                await seals.finish(self._source)
        if self._headers:  # 5
            with report["bitcoin"].attempt():
                if not report["seals"].clear:
                    raise Unavailable("It needs check 4 to pass.")
                floor = work_floor(self._options.min_work_bits, simulated=bool(report.simulated))
                await check_blocks(seals.days.values(), self._headers, floor, report["bitcoin"])
        if self._replaying:  # 6
            with report["replay"].attempt():
                await self._replaying.finish(head.size, keys)
        if report["payments"].clear:  # 7
            with report["payments"].attempt():
                await self._check_payments(report["payments"])
        if (witnesses := self._options.witnesses) and report["witnesses"].clear:  # 8
            with report["witnesses"].attempt():
                witnesses.finish(head, keys, report["witnesses"])
        for check in report.checks:
            check.conclude()
        if not seals.days and seals.state.today > seals.state.due:
            report["seals"].waive("A day has ended, and there is no seal to check.")

    async def _check_signature_and_entries(self) -> tuple[Checkpoint, KeyHistory, Seals] | None:
        """None unless both pass. They go together, since the entries hold the key's rotations."""
        report = self.report
        with report["signature"].attempt():
            signed = await self._read_head()
        if not report["signature"].clear:
            self._passes(report["signature"])
            return None
        head = signed.head
        with report["entries"].attempt():
            keys, seals = await self._read_log(head)
        with report["signature"].attempt():
            if report["entries"].clear:
                report.key = signed.verify(keys, report["signature"])
            elif not signed.by_trusted_key:
                raise Unavailable("It needs check 2 to pass, to follow the key's rotations.")
        report["signature"].conclude()
        if not self._passes(report["entries"]) or not self._passes(report["signature"]):
            return None
        return head, keys, seals

    def _passes(self, needed: Check) -> bool:
        """What was found in entries that are not the signed log's means nothing."""
        needed.conclude()
        if not needed.clear:
            for later in self.report.checks[needed.number :]:
                if later.requested:
                    reason = f"It needs check {needed.number} to pass."
                    blank = Check(number=later.number, name=later.name, reason=reason)
                    self.report.checks[later.number - 1] = blank
        return needed.clear

    async def _read_head(self) -> SignedHead:
        report, source = self.report, self._source
        if isinstance(source, Site):
            await source.locate()
            if self._options.replay:
                with report["replay"].attempt():
                    await self._sampling.run(source)
        if self._options.witnesses:
            with report["witnesses"].attempt():
                await self._options.witnesses.read(source, report["witnesses"])
        signed = await read_head(source, self._key, report["signature"])
        head, report.checkpoint = signed.head, signed.note
        report.origin, report.size, report.root = head.origin, head.size, head.root.hex()
        return signed

    async def _read_log(self, head: Checkpoint) -> tuple[KeyHistory, Seals]:
        sealing, paying = self.report["seals"], self.report["payments"]
        pages = checked_pages(
            self._source, head, self.report["entries"], whole=self._options.replay
        )
        async with aclosing(pages):
            async for page in pages:
                if page.start == 0:
                    await self._begin(created := founding(page.raw[0]))
                    keys = KeyHistory.begin(created)
                    seals = Seals(keys, sealing)
                follow_keys(keys, page)
                if self._kept:
                    self._kept.feed(page)
                if self._options.witnesses:
                    self._options.witnesses.feed(page)
                if sealing.clear:
                    with sealing.attempt():
                        seals.feed(page)
                if self._replaying:
                    await self._replaying.feed(page)
                if paying.clear:
                    with paying.attempt():
                        self._feed_payments(page)
                if self._options.progress:
                    self._options.progress(page.end, head.size)
        return keys, seals

    async def _begin(self, created: LedgerCreated) -> None:
        self.report.simulated = created.sandbox
        if not (check := self.report["replay"]).requested:
            return
        claims: list[Answer | Card] = [*self._sampling.answers]
        for signed in (*self._signed, *self._sampling.signed):
            with check.attempt():
                claims.append(signed.card())
        if not claims and check.clear:
            check.note("Nothing was compared: this source holds the log alone, with no answers.")
        replay = await self._stack.enter_async_context(temporary_replay())
        origin = created.origin
        self._replaying = Replaying(
            replay, self._source, origin, claims, watches(origin), COUNTED, check
        )

    def _feed_payments(self, page: Page) -> None:
        self._last_at = page.envelopes[-1].at
        for envelope, name, raw in zip(page.envelopes, page.names, page.raw, strict=True):
            if name.startswith(_PAYMENT_FAMILIES):
                try:
                    self._payments.feed(decode_entry(raw))
                except InvalidEvent as error:
                    raise Wrong(str(error), seq=envelope.seq) from None

    async def _check_payments(self, check: Check) -> None:
        settings = ChainSettings(rpc_url=self._options.rpc)
        try:
            async with open_chain(settings, self._options.transport) as chain:
                counts = await self._payments.verify(chain, self._last_at)
        except ChainUnreadable as error:
            raise Unavailable(str(error)) from None
        check.counts.update(counts._asdict())
        for line in self._payments.notes:
            check.note(line)
