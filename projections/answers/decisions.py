"""Whether to pay a quote, the statement of it that is signed, and how our purchases graded it."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from ledger.checkpoints import Checkpoint
from ledger.days import DAY_MS, to_iso
from ledger.events.verdicts import Recommendation
from ledger.storage.database import marks
from projections.answers.blocklist import entries_listing
from projections.answers.endpoints import L0Answer, l0_answer
from projections.answers.lookup import match_url
from projections.answers.purchases import L1Answer, L2Answer, l1_answer, l2_answer
from projections.answers.sellers import Asked, Record, SellerSales, seller_record
from projections.answers.stamp import Part, Stamp, Stamped, card_stamp, fields_of, payload_of, stamp
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.rules.networks import BASE, USDC_DECIMALS, normalise_address, normalise_network
from projections.rules.rounding import ratio
from projections.rules.sellers import with_record
from projections.rules.terms import (
    GRADING_WINDOW_MS,
    MIN_GRADED,
    UNKNOWN_ENDPOINT,
    VALID_MS,
    Quote,
    Result,
    Standing,
    Tier,
)
from projections.rules.urls import host_of, normalise_url
from projections.rules.versions import Rules
from projections.store.view import View

SCORECARD_KIND = "decision"
_STATES_PER_READ = 100
_WORST_FIRST = ("BLOCK", "WARN", "ALLOW")


class GivenQuote(Part, frozen=True):
    """As the caller spelled it, so that the caller can compare what is signed with what it sent."""

    pay_to: str | None = None
    amount: str | None = None  # digits, in atomic units
    network: str | None = None
    asset: str | None = None
    # These two are signed only when given, so a statement from before them is the same string.
    scheme: str | UnsetType = UNSET
    transfer_method: str | UnsetType = UNSET

    def normalised(self) -> Quote:
        network = normalise_network(self.network) if self.network else None
        pay_to, asset = (
            normalise_address(address.strip(), network or BASE) if address else None
            for address in (self.pay_to, self.asset)
        )
        scheme = self.scheme.strip().lower() if self.scheme else None
        method = (
            self.transfer_method.strip().lower().replace("-", "") if self.transfer_method else None
        )
        return Quote(
            pay_to, int(self.amount) if self.amount else None, network, asset, scheme, method
        )


class DecisionAnswer(Stamped, frozen=True):
    url: str  # as the caller spelled it
    quote: GivenQuote
    recommendation: Recommendation
    reasons: list[str]
    evidence: list[int]  # seqs
    expires_at: str
    service: str | None  # the endpoint that the URL means
    tier: Tier
    l0: L0Answer
    l1: L1Answer
    l2: L2Answer
    seller: SellerSales | UnsetType = UNSET  # under the same payTo, if we have not bought this
    decimals: int | UnsetType = UNSET  # of an ALLOW's token, unless it has the 6 of USDC


class Prepared(Struct, frozen=True):
    """All of a decision that does not depend on the quote. It holds until `standing.until`."""

    rules: Rules
    standing: Standing
    payees: frozenset[str]  # that the seller asks for
    networks: frozenset[str]  # that it offers
    service: str | None
    tier: Tier
    l0: L0Answer
    l1: L1Answer
    l2: L2Answer
    host: str | None  # if its record bears on the decision

    def screened(self, quote: Quote) -> Collection[str]:
        """Whom to look up on the lists: the quote's payee, or else those that the seller names."""
        return (quote.pay_to,) if quote.pay_to else self.payees

    def seller(self, quote: Quote) -> Asked | None:
        if self.host is None:
            return None
        networks = frozenset([quote.network]) if quote.network else self.networks
        return Asked(self.host, frozenset(self.screened(quote)), quote.network, networks)

    def answer(
        self,
        url: str,
        given: GivenQuote,
        quote: Quote,
        blocked_by: Iterable[int],
        record: Record | None,
        as_of: int,
        stamped: Stamp,
    ) -> DecisionAnswer:
        standing = with_record(self.standing, record.findings) if record else self.standing
        decision = self.rules.decide(standing, quote, sorted(blocked_by))
        return DecisionAnswer(
            url=url,
            quote=given,
            recommendation=decision.recommendation,
            reasons=decision.reasons,
            evidence=decision.evidence,
            expires_at=to_iso(as_of + VALID_MS),
            service=self.service,
            tier=self.tier,
            l0=self.l0,
            l1=self.l1,
            l2=self.l2,
            seller=record.sales if record else UNSET,
            decimals=UNSET if decision.decimals == USDC_DECIMALS else decision.decimals,
            **stamped,
        )


def prepare(view: View, found: Endpoint | None, url: str = "") -> Prepared:
    """`url` is the normalised one that was asked about, for when no endpoint was found."""
    endpoint = found or Endpoint(view.rules)
    scores = endpoint.quality(view.as_of)
    url = found.url if found else url
    unbought = view.rules.weighs_sellers and not (scores.counted or scores.doubtful)
    return Prepared(
        rules=view.rules,
        standing=found.standing(scores, view.as_of) if found else UNKNOWN_ENDPOINT,
        payees=frozenset(endpoint.payees),
        networks=frozenset(endpoint.networks),
        service=found.url if found else None,
        tier=scores.tier,
        l0=l0_answer(endpoint),
        l1=l1_answer(endpoint.purchases, scores, view.as_of),
        l2=l2_answer(scores),
        host=host_of(url) if url and unbought else None,
    )


async def prepare_url(view: View, url: str) -> Prepared:
    """An ambiguous URL gets the worst standing that it may mean, and no endpoint's figures."""
    key, candidates = await match_url(view, url := normalise_url(url))
    if not candidates:
        return prepare(view, await view.get(ENDPOINTS, key) if key else None, url)
    key = min(candidates, key=lambda one: _WORST_FIRST.index(one.decision)).key
    worst = prepare(view, await view.get(ENDPOINTS, key))
    keys = [one.key for one in candidates]
    sql = f"SELECT DISTINCT payees FROM {view.table(ENDPOINTS)} WHERE key IN ({marks(len(keys))})"
    payees = frozenset(payee for (some,) in await view.select(sql, keys) for payee in some.split())
    return replace(prepare(view, None, url), standing=worst.standing.ambiguous(), payees=payees)


async def decision_answer(view: View, url: str, quote: GivenQuote) -> DecisionAnswer:
    """Raises BadUrl."""
    return await _screened(view, await prepare_url(view, url), quote, url)


async def decision_for(view: View, endpoint: Endpoint | None, quote: GivenQuote) -> DecisionAnswer:
    return await _screened(view, prepare(view, endpoint), quote, "")


async def _screened(view: View, ready: Prepared, given: GivenQuote, url: str) -> DecisionAnswer:
    listed = await entries_listing(view, ready.screened(quote := given.normalised()))
    record = await seller_record(view, asked) if (asked := ready.seller(quote)) else None
    return ready.answer(url, given, quote, chain(*listed.values()), record, view.as_of, stamp(view))


def decision_payload(answer: DecisionAnswer, head: Checkpoint) -> str:
    """The exact string to sign, for an answer computed at this tree head."""
    said = fields_of(answer, "url quote recommendation reasons evidence expires_at service tier")
    said |= {} if answer.decimals is UNSET else {"decimals": answer.decimals}
    stamped = card_stamp(SCORECARD_KIND, head, answer.as_of, answer.rules_version)
    return payload_of(**said, **stamped)


class Graded(Part, frozen=True):
    """The decisions of one recommendation. A purchase that does not count resolves none."""

    observed: int
    resolved: int
    delivered: int  # with no flaw that the rules count
    failed: int
    delivered_rate: float | None
    undelivered: int  # these three add up to `failed`, each purchase under the first that fits
    mismatched: int
    wrong_value: int
    retracted: int  # those whose result a correction took away or changed


class EndpointDecisions(Part, frozen=True):
    """The decision in force just before each of our purchases, graded by that purchase."""

    observed_decisions: int
    resolved_decisions: int
    allow_adverse_rate: float | None  # failed, among resolved ALLOWs
    block_false_positive_rate: float | None  # delivered, among resolved BLOCKs
    by_recommendation: dict[str, Graded]
    min_sample: int
    window_days: int
    # As they would be had no correction retracted anything.
    allow_adverse_rate_with_retracted: float | None
    block_false_positive_rate_with_retracted: float | None


async def endpoint_decisions(view: View) -> EndpointDecisions:
    return decisions_graded((await grade_tallies(view)).values())


async def grade_tallies(view: View) -> dict[str, str]:
    """By endpoint id."""
    rows = await view.select(
        f"SELECT key, grades FROM {view.table(ENDPOINTS)} WHERE bought = 1 AND grades IS NOT NULL"
    )
    return dict(rows)


async def graded_purchases(view: View, said: str, wanted: Collection[Result | None]) -> list[int]:
    """The authorizations of the purchases that gave one of these results to a recommendation."""
    keys = [
        key
        for key, tally in (await grade_tallies(view)).items()
        if any(row[0] == said and row[1] in wanted for row in msgspec.json.decode(tally))
    ]
    start, seqs = view.as_of - GRADING_WINDOW_MS, []
    for first in range(0, len(keys), _STATES_PER_READ):
        endpoints = await view.get_many(ENDPOINTS, keys[first : first + _STATES_PER_READ])
        seqs += [
            grade.seq
            for endpoint in endpoints.values()
            for grade in endpoint.grades
            if grade.at > start and grade.recommendation == said and grade.result in wanted
        ]
    return seqs


def decisions_graded(tallies: Iterable[str]) -> EndpointDecisions:
    results: dict[str, Counter[Result | None]] = {r: Counter() for r in reversed(_WORST_FIRST)}
    unretracted: dict[str, Counter[Result | None]] = {r: Counter() for r in results}
    retracted = Counter[str]()
    for tally in tallies:
        for said, result, original, count in msgspec.json.decode(tally):
            results[said][result] += count
            unretracted[said][original] += count
            retracted[said] += count * (result != original)
    graded = {said: _graded(counts, retracted[said]) for said, counts in results.items()}
    all_allowed, all_blocked = _graded(unretracted["ALLOW"]), _graded(unretracted["BLOCK"])
    return EndpointDecisions(
        observed_decisions=sum(g.observed for g in graded.values()),
        resolved_decisions=sum(g.resolved for g in graded.values()),
        allow_adverse_rate=_rate(graded["ALLOW"].failed, graded["ALLOW"].resolved),
        block_false_positive_rate=graded["BLOCK"].delivered_rate,
        by_recommendation=graded,
        min_sample=MIN_GRADED,
        window_days=GRADING_WINDOW_MS // DAY_MS,
        allow_adverse_rate_with_retracted=_rate(all_allowed.failed, all_allowed.resolved),
        block_false_positive_rate_with_retracted=all_blocked.delivered_rate,
    )


def _graded(counts: Counter[Result | None], retracted: int = 0) -> Graded:
    resolved = counts.total() - counts[None]
    return Graded(
        observed=counts.total(),
        resolved=resolved,
        delivered=counts["good"],
        failed=resolved - counts["good"],
        delivered_rate=_rate(counts["good"], resolved),
        undelivered=counts["undelivered"],
        mismatched=counts["mismatch"],
        wrong_value=counts["wrong_value"],
        retracted=retracted,
    )


def _rate(part: int, resolved: int) -> float | None:
    return ratio(part, resolved) if resolved >= MIN_GRADED else None
