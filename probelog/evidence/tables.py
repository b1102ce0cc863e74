"""The log as Parquet tables. Rows are written as the replay goes, so memory is bounded."""

from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, closing
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from ledger.days import DAY_MS, SECOND_MS
from ledger.entries import Entry, decode_entry
from ledger.events.admissions import PaymentAdmitted
from ledger.events.catalog import Offer
from ledger.events.corrections import CorrectionIssued, CorrectionItemized, EvidenceRetracted
from ledger.events.probes import EndpointProbed
from ledger.events.verdicts import VerdictIssued
from ledger.files import make_folder
from probelog.audit.checkpoints import founding
from probelog.audit.replaying import temporary_replay
from probelog.evidence.reading import Log, Progress
from projections.answers.blocklist import entries_listing
from projections.answers.digests import as_usdc
from projections.answers.endpoints import name_of
from projections.folds.base import Projection
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.purchases import PURCHASES, Bought
from projections.rules.liveness import ALIVE_STATUSES, percentile_ms
from projections.rules.networks import USDC_DECIMALS, is_test_network, is_usdc
from projections.rules.rounding import points
from projections.rules.terms import Quote
from projections.rules.urls import endpoint_id, host_of
from projections.store.view import View

State = TypeVar("State")
Row = dict[str, Any]

ROWS_PER_GROUP = 16_384
STATES_PER_READ = 1000
MAX_DIGITS = 38

_ENDPOINT = "id url host"
_OFFER = "payee network price_usdc"
_SCORES = "listed l0 liveness tier composite decision reasons counted delivered"
COLUMNS = {
    "endpoints": f"{_ENDPOINT} name description capability first_seen {_OFFER} {_SCORES}",
    "daily_scores": f"day {_ENDPOINT} payee {_SCORES} rules_version",
    "probes": f"seq time day {_ENDPOINT} vantage l0 reason status p50_ms {_OFFER} retracted",
    "purchases": f"seq time day {_ENDPOINT} {_OFFER} asset amount test_network payer nonce usdc "
    "transaction outcome cause kept counted_in_score retracted status l2",
    "verdicts": "seq time day kind subject payee network score decision reasons degraded",
    "corrections": f"correction seq time day action reason {_ENDPOINT} corrected_seq",
}
_TYPES = {
    pa.int64(): "seq corrected_seq status p50_ms liveness counted delivered score rules_version",
    pa.bool_(): "listed retracted test_network kept counted_in_score degraded",
    pa.decimal128(MAX_DIGITS, USDC_DECIMALS): "usdc price_usdc",
    pa.timestamp("ms", "UTC"): "time first_seen",
    pa.date32(): "day",
    pa.float64(): "composite",
    pa.list_(pa.string()): "reasons",
}
_TYPE_OF = {name: kind for kind, names in _TYPES.items() for name in names.split()}  # else text


class _Table:
    def __init__(self, path: Path, metadata: dict[str, str]) -> None:
        fields = [(name, _TYPE_OF.get(name, pa.string())) for name in COLUMNS[path.stem].split()]
        self._writer = pq.ParquetWriter(path, pa.schema(fields, metadata), compression="zstd")
        self._rows: list[Row] = []
        self.count = 0

    def add(self, row: Row) -> None:
        """A column that the row lacks is null."""
        self._rows.append(row)
        self.count += 1
        if len(self._rows) == ROWS_PER_GROUP:
            self._flush()

    def close(self) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        rows, self._rows = self._rows, []
        self._writer.write_table(pa.Table.from_pylist(rows, self._writer.schema))


class Written(Struct, frozen=True):
    origin: str
    size: int
    simulated: bool
    rows: dict[str, int]  # by table


async def write_tables(log: Log, folder: Path, progress: Progress | None = None) -> Written:
    """A log that is wrong leaves the old files."""
    head, retracted = log.head, set[int]()
    async for page in log.pages(0, types=["ledger.created", EvidenceRetracted.type_name()]):
        for raw in page:
            if isinstance(event := decode_entry(raw).event, EvidenceRetracted):
                retracted.update(event.probes)
            else:
                simulated = founding(raw).sandbox
    metadata = {"checkpoint": log.checkpoint, "simulated": str(simulated).lower()}
    make_folder(folder)
    with TemporaryDirectory(prefix=".unfinished-", dir=folder) as staged:
        with ExitStack() as files:
            tables = {
                name: files.enter_context(
                    closing(_Table(Path(staged, f"{name}.parquet"), metadata))
                )
                for name in COLUMNS
            }
            await _Tabulation(tables, retracted).run(log, progress)
        for path in Path(staged).iterdir():
            path.replace(folder / path.name)
    return Written(
        head.origin, head.size, simulated, {n: table.count for n, table in tables.items()}
    )


class _Tabulation:
    def __init__(self, tables: dict[str, _Table], retracted: set[int]) -> None:
        self._tables, self._retracted = tables, retracted
        self._reason = ""  # of the correction in hand

    async def run(self, log: Log, progress: Progress | None) -> None:
        today = None
        async with temporary_replay() as replay:
            async for page in log.entries(progress):
                for day, alike in groupby(page, lambda entry: entry.at // DAY_MS):
                    for ended in range(today or day, day):
                        await self._score_day(replay.view((ended + 1) * DAY_MS - 1))
                    today, entries = day, list(alike)
                    await replay.feed(entries, b"")
                    for entry in entries:
                        self._take(entry)
                await replay.bound_memory()
            view = replay.view(0)
            async for endpoint, scores in _scores(view):
                self._tables["endpoints"].add(_described(endpoint) | scores)
            async for some in _states(view, PURCHASES):
                for bought in some:
                    self._tables["purchases"].add(_purchase(bought))

    async def _score_day(self, view: View) -> None:
        when = {"day": view.as_of // DAY_MS, "rules_version": view.rules.version}
        async for _, scores in _scores(view):
            self._tables["daily_scores"].add(when | scores)

    def _take(self, entry: Entry) -> None:
        tables, when = self._tables, _when(entry.seq, entry.at)
        match event := entry.event:
            case EndpointProbed():
                retracted = entry.seq in self._retracted
                tables["probes"].add(when | _probe(event) | {"retracted": retracted})
            case VerdictIssued():
                tables["verdicts"].add(when | _verdict(event))
            case PaymentAdmitted():
                tables["purchases"].add(_admitted(entry, event))
            case CorrectionIssued():
                self._reason = event.reason
            case CorrectionItemized():
                said = {
                    "correction": event.correction,
                    "action": event.action,
                    "reason": self._reason,
                }
                for item in event.endpoints:
                    for seq in item.seqs:
                        row = when | said | _named(item.url) | {"corrected_seq": seq}
                        tables["corrections"].add(row)


async def _states(view: View, fold: Projection[State]) -> AsyncIterator[list[State]]:
    after = ""
    while states := await view.scan(fold, after=after, limit=STATES_PER_READ):
        yield list(states.values())
        after = next(reversed(states))


async def _scores(view: View) -> AsyncIterator[tuple[Endpoint, Row]]:
    async for endpoints in _states(view, ENDPOINTS):
        lists = await entries_listing(view, {payee for one in endpoints for payee in one.payees})
        for one in endpoints:
            yield one, _scored(one, [seq for p in one.payees for seq in lists[p]], view.as_of)


def _when(seq: int, at: int) -> Row:
    return {"seq": seq, "time": at, "day": at // DAY_MS}


def _named(url: str) -> Row:
    return {"id": endpoint_id(url), "url": url, "host": host_of(url)}


def _offered(offers: Sequence[Offer]) -> Row:
    """The first offer in real USDC, or else the first."""
    if not offers:
        return {}
    real = (o for o in offers if is_usdc(o.network, o.asset) and not is_test_network(o.network))
    priced = next(real, None)
    offer, price = priced or offers[0], _usdc(priced.amount) if priced else None
    return {"payee": offer.pay_to, "network": offer.network, "price_usdc": price}


def _usdc(amount: str) -> Decimal | None:
    """None for a price that no column can hold, as a seller may ask."""
    return as_usdc(amount) if amount.isdecimal() and len(amount) <= MAX_DIGITS else None


def _described(endpoint: Endpoint) -> Row:
    return {
        "name": name_of(endpoint),
        "description": listing.description if (listing := endpoint.listing) else None,
        "capability": endpoint.capability,
        "first_seen": endpoint.first_seen_at,
    }


def _scored(endpoint: Endpoint, blocked_by: list[int], as_of: int) -> Row:
    scores, live = endpoint.quality(as_of), endpoint.liveness(as_of)
    decision = endpoint.rules.decide(endpoint.standing(scores, as_of), Quote(), blocked_by)
    return {
        **_named(endpoint.url),
        **_offered(endpoint.offers),
        "listed": endpoint.listed,
        "l0": endpoint.l0.verdict,
        "liveness": live.score if live else None,
        "tier": scores.tier,
        "composite": points(scores.composite_tenths),
        "decision": decision.recommendation,
        "reasons": decision.reasons,
        "counted": scores.attempts,
        "delivered": scores.delivered,
    }


def _probe(event: EndpointProbed) -> Row:
    alive = (sample for sample in event.samples if sample.status in ALIVE_STATUSES)
    latencies = sorted(sample.latency_us for sample in alive if sample.latency_us is not None)
    return {
        **_named(event.url),
        **_offered(event.l0.offers),
        "vantage": event.vantage,
        "l0": event.l0.verdict,
        "reason": event.l0.reason,
        "status": event.l0.status,
        "p50_ms": percentile_ms(latencies, 50) if latencies else None,
    }


def _purchase(bought: Bought) -> Row:
    """Only dollar tokens are paid. Those of a test network are worth nothing, and are null."""
    one = bought.purchase
    real = not is_test_network(one.network)
    return {
        **_when(one.seq, one.at),
        **_named(bought.url),
        "payee": one.pay_to,
        "network": one.network,
        "price_usdc": _usdc(str(one.worth)) if real else None,
        "asset": one.asset,
        "amount": one.amount,
        "test_network": not real,
        "payer": bought.payer,
        "nonce": one.nonce,
        "usdc": _usdc(str(one.worth if one.settled else 0)) if real else None,
        "transaction": one.tx_hash,
        "outcome": one.outcome,
        "cause": one.cause,
        "kept": real and one.counted and one.outcome == "paid_undelivered",
        "counted_in_score": real and one.counted,
        "retracted": one.retracted,
        "status": one.reply.status if one.reply else None,
        "l2": one.evaluation.declared.verdict if one.evaluation else None,
    }


def _admitted(entry: Entry, event: PaymentAdmitted) -> Row:
    """A payment that a restored ledger had lost. It names no endpoint, but its money is spent."""
    paid_at = min(event.block_time * SECOND_MS, entry.at) if event.block_time else entry.at
    real = not is_test_network(event.network)
    return {
        **_when(entry.seq, paid_at),
        **dict.fromkeys(("kept", "counted_in_score", "retracted"), False),
        "network": event.network,
        "test_network": not real,
        "payee": event.pay_to,
        "amount": event.amount,
        "payer": event.payer,
        "nonce": event.nonce,
        "usdc": _usdc(str(event.worth)) if real else None,
        "transaction": event.tx_hash,
        "outcome": "admitted",
    }


def _verdict(event: VerdictIssued) -> Row:
    subject = event.subject
    return {
        "kind": subject.kind,
        "subject": subject.id,
        "payee": event.wallet,
        "network": subject.network,
        "score": event.score,
        "decision": event.recommendation,
        "reasons": event.reasons,
        "degraded": event.degraded,
    }
