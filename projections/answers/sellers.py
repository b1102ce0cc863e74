"""A seller's record: in a decision on an endpoint that we have not bought, and as a whole.

Every read goes by an index and is bounded by our purchases or a page, never by the host's size.
The exception is counting its endpoints, which reads the index alone.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import json

from ledger.events.probes import L0Verdict
from ledger.events.verdicts import Recommendation
from projections.answers.blocklist import entries_listing
from projections.answers.endpoints import PAGE_SIZE
from projections.answers.stamp import Part, Stamped, stamp
from projections.folds.base import NEVER
from projections.folds.endpoints import ENDPOINTS, SEVERITIES
from projections.folds.purchases import PURCHASES
from projections.folds.wallet_payments import SIGNED_HOSTS
from projections.rules import sellers
from projections.rules.sellers import Tally, Use
from projections.rules.terms import Finding, Tier
from projections.store.view import View

MAX_PAYEES = 100
PAYEES_FROM_ENDPOINTS = 1000  # the worst of a host's, for the payees that we have not paid

_BOUGHT = ", ".join(str(place) for place, (_, bought) in enumerate(SEVERITIES) if bought)
_TALLIES = json.Decoder(list[Tally])


class Asked(NamedTuple):
    """Whose record a decision needs."""

    host: str
    payees: frozenset[str]  # none stands for all of the host's
    network: str | None  # of the quote
    paid_on: frozenset[str]  # that, or else the endpoint's networks. None stands for all.


class Sales(Part, frozen=True):
    """Our purchases in the window."""

    endpoints_bought: int
    bought: int  # counted or doubtful
    delivered: int
    kept: int


class SellerSales(Sales, frozen=True):
    host: str


class Record(NamedTuple):
    sales: SellerSales
    findings: list[Finding]
    until: int  # ageing alone changes nothing before this moment


class Totals(Sales, frozen=True):
    endpoints: int
    decisions: dict[str, int]  # with no quote, and the lists aside


class SellerPayee(Sales, frozen=True):
    pay_to: str
    blocked: bool  # sanctioned or blacklisted
    reasons: list[str]  # that its record adds to a decision


class SellerEndpoint(Part, frozen=True):
    id: str
    url: str
    listed: bool
    decision: Recommendation
    tier: Tier
    verdict: L0Verdict
    reason: str | None
    bought: int
    delivered: int
    kept: int


class SellerAnswer(Stamped, frozen=True):
    host: str
    totals: Totals
    payees: list[SellerPayee]
    endpoints: list[SellerEndpoint]
    next_cursor: str | None


async def seller_record(view: View, asked: Asked) -> Record:
    bought, until = await _bought(view, asked.host, asked.network)
    record = [(key, t) for key, t in bought if t.pay_to in asked.payees or not asked.payees]
    overall = {finding.reason for finding in sellers.of_seller([tally for _, tally in record])}
    if asked.paid_on and "seller_keeps_money" not in overall:  # only that counts on every network
        record = [(key, tally) for key, tally in record if tally.network in asked.paid_on]
    found, against = sellers.of_seller([tally for _, tally in record]), list[int]()
    findings = [one for one in found if one.reason in (*overall, "seller_keeps_money")]
    for payee in asked.payees - {tally.pay_to for _, tally in record if tally.delivered}:
        seqs, ages_at = await _kept_by(view, payee, asked.network)
        against, until = against + seqs, min(until, ages_at)
    findings += [Finding("payee_keeps_money", sorted(against))] if against else []
    return Record(SellerSales(*_sales(record), asked.host), findings, until)


async def seller_answer(
    view: View, host: str, *, cursor: str | None = None, limit: int = PAGE_SIZE
) -> SellerAnswer | None:
    """None for a host that we track nothing on. Its endpoints come the worst first."""
    table, decisions = view.table(ENDPOINTS), Counter[str]()
    for place, (decision, _) in enumerate(SEVERITIES):
        sql = f"SELECT COUNT(*) FROM {table} WHERE host = ? AND severity = ?"
        decisions[decision] += (await view.select(sql, (host, place)))[0][0]
    if not decisions.total():
        return None
    bought, _ = await _bought(view, host, None)
    rows = await view.select(
        f"SELECT severity, key, url, listed, decision, tier, verdict, reason, payees FROM {table}"
        " WHERE host = ? AND (severity, key) > (?, ?) ORDER BY severity, key LIMIT ?",
        (host, int(cursor[0], 16) if cursor else 0, cursor[1:] if cursor else "", limit + 1),
    )
    listed = await entries_listing(view, {payee for row in rows for payee in row[-1].split()})
    endpoints = []
    for _, key, url, is_listed, decision, tier, verdict, reason, payees in rows[:limit]:
        blocked = any(listed[payee] for payee in payees.split())
        said: Recommendation = "BLOCK" if blocked else decision
        _, *sales = _sales([one for one in bought if one[0] == key])
        endpoints.append(
            SellerEndpoint(key, url, bool(is_listed), said, tier, verdict, reason, *sales)
        )
    return SellerAnswer(
        host=host,
        totals=Totals(*_sales(bought), decisions.total(), dict(decisions)),
        payees=await _payees(view, host, bought),
        endpoints=endpoints,
        next_cursor="{}{}".format(*rows[limit - 1]) if len(rows) > limit else None,
        **stamp(view),
    )


async def _payees(view: View, host: str, bought: Sequence[tuple[str, Tally]]) -> list[SellerPayee]:
    """Those that kept the most come first, then the others that we paid."""
    asked_for = await view.select(
        f"SELECT DISTINCT payees FROM (SELECT payees FROM {view.table(ENDPOINTS)} WHERE host = ?"
        " ORDER BY severity, key LIMIT ?) AS worst",
        (host, PAYEES_FROM_ENDPOINTS),
    )
    records = defaultdict[str, list[tuple[str, Tally]]](list)
    records.update((payee, []) for (some,) in asked_for for payee in some.split())
    for key, tally in bought:
        records[tally.pay_to].append((key, tally))
    first = sorted(records, key=lambda p: (-_sales(records[p])[3], not records[p], p))[:MAX_PAYEES]
    listed, payees = await entries_listing(view, first), []
    for payee in first:
        record = [tally for _, tally in records[payee]]
        reasons = [finding.reason for finding in sellers.of_seller(record)]
        if not any(tally.delivered for tally in record):
            seqs, _ = await _kept_by(view, payee, None)
            reasons += ["payee_keeps_money"] if seqs else []
        payees.append(SellerPayee(*_sales(records[payee]), payee, bool(listed[payee]), reasons))
    return payees


async def _bought(
    view: View, host: str, network: str | None
) -> tuple[list[tuple[str, Tally]], int]:
    """The host's tallies, each with its endpoint's id, and when ageing may next change them."""
    rows = await view.select(
        f"SELECT key, sales, until FROM {view.table(ENDPOINTS)}"
        f" WHERE host = ? AND severity IN ({_BOUGHT}) AND sales IS NOT NULL",
        (host,),
    )
    found = [(key, tally) for key, sales, _ in rows for tally in _TALLIES.decode(sales)]
    bearing = [one for one in found if sellers.bears_on(one[1].network, network)]
    return bearing, min((until for *_, until in rows), default=NEVER)


async def _kept_by(view: View, payee: str, network: str | None) -> tuple[list[int], int]:
    """The evidence for `payee_keeps_money`, if it holds, and when ageing may next change that."""
    rows = await view.select(
        "SELECT host, network, outcome, COUNT(*), MAX(seq), MIN(until)"
        f" FROM {view.table(PURCHASES)} WHERE pay_to = ? AND recent = 1"
        " AND outcome IN ('delivered', 'paid_undelivered') GROUP BY host, network, outcome",
        (payee,),
    )
    rows = [row for row in rows if sellers.bears_on(row[1], network)]
    until = min((row[-1] for row in rows), default=NEVER)
    if all(outcome == "delivered" for _, _, outcome, *_ in rows):
        return [], until
    signed = await view.get(SIGNED_HOSTS, payee) or ()
    there = [row for row in rows if row[1] == network]  # a delivery elsewhere does not clear it
    return _held_against(rows, signed) or _held_against(there, signed), until


def _held_against(rows: Sequence[Sequence[Any]], signed: Collection[str]) -> list[int]:
    counts, newest = Counter[tuple[str, str]](), dict[str, int]()
    for host, _, outcome, count, seq, _ in rows:
        counts[host, outcome] += count
        newest[host] = max(seq, newest.get(host, 0))
    uses = [
        Use(counts[h, "delivered"], counts[h, "paid_undelivered"], seq, h in signed)
        for h, seq in newest.items()
    ]
    return [use.seq for use in sellers.held_against(uses)]


def _sales(record: Collection[tuple[str, Tally]]) -> tuple[int, int, int, int]:
    """As the fields of `Sales`."""
    return (
        len({key for key, _ in record}),
        sum(tally.weighed for _, tally in record),
        sum(tally.delivered for _, tally in record),
        sum(tally.kept for _, tally in record),
    )
