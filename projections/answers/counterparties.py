"""The Trust and Payee objects. Each is one appended verdict, in the words that clients know.

A customer gets one signed, with that customer's own list applied, which never reaches the ledger.
"""

from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from ledger.checkpoints import Checkpoint
from ledger.days import MINUTE_MS, to_iso
from ledger.entries import decode_entry
from ledger.events.verdicts import Depth, Recommendation, VerdictIssued, VerdictIssuedV2
from ledger.events.wallets import Subject
from ledger.storage.log import Ledger
from projections.answers.stamp import Part, card_stamp, payload_of
from projections.folds.purchases import PURCHASES
from projections.folds.verdicts import COMPLETE_VERDICTS, subject_key
from projections.folds.wallet_payments import ATTESTED_PAYERS, MAX_KEPT
from projections.rules import DISCLAIMER
from projections.rules.networks import network_name
from projections.rules.rounding import PPM, ratio
from projections.rules.terms import ALLOW_FROM
from projections.store.runner import Projections
from projections.store.view import View

REUSE_MS = 5 * MINUTE_MS
NO_AGENT = "0"
LIST_REASONS = frozenset({"sanctioned", "operator_blacklist"})

ManualList = Literal["none", "whitelist", "blacklist"]

SCORECARD_KIND = "verdict"


class Scored(NamedTuple):
    seq: int  # of the `verdict.issued`, which is the API's `trustEventId`
    verdict: VerdictIssued
    scored_at: int  # when the chain last bore it out, which may be after it was appended

    @property
    def listed(self) -> bool:
        """Sanctioned, or on the operator's blacklist."""
        return not LIST_REASONS.isdisjoint(self.verdict.reasons)

    @property
    def expires_at(self) -> int:
        return self.scored_at + (0 if self.verdict.degraded else REUSE_MS)


# In the signals, null is "not read".


class Identity(Part, frozen=True):
    registered: bool | None
    has_metadata_uri: bool | None


class Reputation(Part, frozen=True):
    feedback_count: int | None
    avg_score: float | None  # held within 0 to 100
    on_chain_avg_score: float | None


class WalletAge(Part, frozen=True):
    age_days: int | None
    tx_count: int | None
    is_burner: bool | None


class WalletHealth(WalletAge, frozen=True):
    score: int | None


class PaymentsMade(Part, frozen=True):
    payment_count: int | None
    unique_days: int | None
    score: int | None


class Receiving(PaymentsMade, frozen=True):
    distinct_payers: int | None
    # Our own purchases that delivered, and the wallets that made them. These are never signed.
    l1_delivery_count: int | UnsetType | None = UNSET
    l1_distinct_buyers: int | UnsetType | None = UNSET


class Sybil(Part, frozen=True):
    risk: Literal["low", "high"] | None
    flags: list[str]


class Manual(Part, frozen=True):
    list: ManualList


class DrainPattern(Part, frozen=True):
    detected: bool | None
    drain_ratio: float | None
    outgoing_count: int | None
    incoming_count: int | None
    score: int | None


class OutcomeHistory(Part, frozen=True):
    """Always empty: no report moves a score."""

    types: tuple[str, ...] = ()
    adjustment: int = 0


class TrustSignals(Part, frozen=True):
    identity: Identity
    reputation: Reputation
    wallet: WalletAge
    x402: PaymentsMade
    sybil: Sybil
    manual: Manual


class PayeeSignals(Part, frozen=True):
    receiving: Receiving
    wallet_health: WalletHealth
    drain_pattern: DrainPattern
    outcome_history: OutcomeHistory
    flags: list[str]
    kept_payments: int | UnsetType | None = UNSET  # of ours, in the scoring window


class ListDate(Part, frozen=True):
    name: str
    date: str
    date_is: Literal["published", "loaded"]


class Screening(Part, frozen=True):
    screened: bool
    list_date: str | None  # of the oldest list
    lists: list[ListDate]


class Attestations(Part, frozen=True):
    """All the payments that were attested here."""

    payment_rows: int
    distinct_wallets: int  # that paid
    recent_payments_30d: int = msgspec.field(name="recentPayments30d")
    wallet_has_history: bool  # the scored wallet is one of those


class OwnerIndexer(Part, frozen=True):
    """We keep no such index, since we read the registry at each look-up."""

    status: Literal["unavailable"] = "unavailable"
    blocks_behind: None = None
    last_block: None = None
    indexed_agent_rows: None = None
    stale_risk: None = None


class DataCoverage(Part, frozen=True):
    settlement: Attestations
    owner_indexer: OwnerIndexer = OwnerIndexer()


class Judged(Part, frozen=True):
    """A verdict from version 1 of the rules lacks the optional fields, as it did when signed."""

    network: str
    recommendation: Recommendation
    degraded: bool
    signals_unavailable: list[str]
    manual_override: bool  # a customer's own list set the score
    trust_event_id: str
    scored_at: str
    cache_expires_at: str
    disclaimer: str


class Trust(Judged, frozen=True):
    agent_id: str
    wallet: str | None
    trust_score: int
    reasons: list[str]
    signals: TrustSignals
    sanctions: Screening | UnsetType = UNSET


class Payee(Judged, frozen=True):
    payee: str
    score: int
    data_depth: Depth
    signals: PayeeSignals
    sanctions: Screening | UnsetType = UNSET


def trust_of(scored: Scored) -> Trust:
    verdict = scored.verdict
    identity, reputation = verdict.identity, verdict.reputation
    mean = float(reputation.mean) if reputation and reputation.mean else None
    flags = [reason for reason in verdict.reasons if reason == "shared_funder"]
    signals = TrustSignals(
        identity=Identity(*_read(identity, "registered", "has_uri")),
        reputation=Reputation(
            feedback_count=reputation.count if reputation else None,
            avg_score=None if mean is None else min(max(mean, 0), 100),
            on_chain_avg_score=mean,
        ),
        wallet=WalletAge(*_read(verdict.health, "age_days", "activity", "burner")),
        x402=PaymentsMade(*_read(verdict.payments, "count", "days", "score")),
        sybil=Sybil("high" if flags else "low" if verdict.health else None, flags),
        manual=Manual("none"),
    )
    return Trust(
        agent_id=verdict.subject.id if verdict.subject.kind == "agent" else NO_AGENT,
        wallet=verdict.wallet,
        trust_score=verdict.score,
        reasons=list(verdict.reasons),
        signals=signals,
        **_judged(scored),
    )


def payee_of(scored: Scored) -> Payee:
    verdict = scored.verdict
    detected, ratio_ppm, *rest = _read(
        verdict.drain, "detected", "ratio_ppm", "outgoing", "incoming", "score"
    )
    signals = PayeeSignals(
        receiving=Receiving(*_read(verdict.payments, "count", "days", "score", "parties")),
        wallet_health=WalletHealth(
            *_read(verdict.health, "age_days", "activity", "burner", "score")
        ),
        drain_pattern=DrainPattern(
            detected, None if ratio_ppm is None else ratio(ratio_ppm, PPM), *rest
        ),
        outcome_history=OutcomeHistory(),
        flags=list(verdict.reasons),
        kept_payments=verdict.kept if isinstance(verdict, VerdictIssuedV2) else UNSET,
    )
    return Payee(
        payee=verdict.subject.id,
        score=verdict.score,
        data_depth=verdict.depth or "thin",
        signals=signals,
        **_judged(scored),
    )


def screening_of(verdict: VerdictIssued) -> Screening | UnsetType:
    if not isinstance(verdict, VerdictIssuedV2):
        return UNSET
    lists = [
        ListDate(one.name, one.date, "published" if one.stated else "loaded")
        for one in verdict.screened
    ]
    return Screening(bool(lists), min((one.date for one in lists), default=None), lists)


def _read(signal: object, *fields: str) -> list[Any]:
    return [None if signal is None else getattr(signal, name) for name in fields]


def _judged(scored: Scored) -> dict[str, Any]:
    return {
        "network": scored.verdict.subject.network,
        "recommendation": scored.verdict.recommendation,
        "degraded": scored.verdict.degraded,
        "signals_unavailable": list(scored.verdict.unread),
        "manual_override": False,
        "trust_event_id": str(scored.seq),
        "scored_at": to_iso(scored.scored_at),
        "cache_expires_at": to_iso(scored.expires_at),
        "disclaimer": DISCLAIMER,
        "sanctions": screening_of(scored.verdict),
    }


class Personal(NamedTuple):
    scored: Scored
    listed_as: Literal["allow", "block"] | None

    @property
    def overridden(self) -> bool:
        """An allow list does not lift a public listing, a wrong wallet or a failed read."""
        verdict = self.scored.verdict
        firm = self.scored.listed or verdict.degraded or verdict.subject.claimed_wallet is not None
        return self.listed_as == "block" or (self.listed_as == "allow" and not firm)

    def trust(self) -> Trust:
        answer = trust_of(self._applied())
        if self.listed_as is None:
            return answer
        manual = Manual("whitelist" if self.listed_as == "allow" else "blacklist")
        signals = replace(answer.signals, manual=manual)
        return replace(answer, manual_override=self.overridden, signals=signals)

    def payee(self) -> Payee:
        return replace(payee_of(self._applied()), manual_override=self.overridden)

    def payload(self, head: Checkpoint, at: int, rules_version: int) -> str:
        """The exact string to sign. `head` ends with the verdict's entry, appended at `at`."""
        subject = self.scored.verdict.subject
        answer = msgspec.to_builtins(self.payee() if subject.kind == "payee" else self.trust())
        del answer["disclaimer"]
        return payload_of(
            **answer,
            subject=subject,
            chain=network_name(subject.network),
            your_list=self.listed_as,
            **card_stamp(SCORECARD_KIND, head, to_iso(at), rules_version),
        )

    def _applied(self) -> Scored:
        if not self.overridden:
            return self.scored
        verdict = self.scored.verdict
        verdict = replace(verdict, reasons=(f"your_{self.listed_as}_list", *verdict.reasons))
        if self.listed_as == "block":
            verdict = replace(verdict, score=0, recommendation="BLOCK")
        else:
            verdict = replace(verdict, score=max(verdict.score, ALLOW_FROM), recommendation="ALLOW")
        return self.scored._replace(verdict=verdict)


async def data_coverage(view: View, wallet: str | None) -> DataCoverage:
    [(rows, wallets, recent, own)] = await view.select(
        "SELECT COUNT(*), COUNT(DISTINCT payer), SUM(recent), SUM(CASE WHEN payer = ? THEN 1 END)"
        f" FROM {view.table(ATTESTED_PAYERS)}",
        (wallet or "",),
    )
    return DataCoverage(Attestations(rows, wallets, int(recent or 0), bool(own)))


async def with_deliveries(view: View, payee: Payee) -> Payee:
    """Adds how many of our purchases it delivered, and how many wallets made the latest."""
    rows = await view.select(
        f"SELECT key FROM {view.table(PURCHASES)}"
        " WHERE pay_to = ? AND network = ? AND outcome = 'delivered' ORDER BY seq DESC",
        (payee.payee, payee.network),
    )
    latest = await view.get_many(PURCHASES, [key for (key,) in rows[:MAX_KEPT]])
    read = payee.signals.receiving.payment_count is not None  # a signal is null as a whole
    receiving = replace(
        payee.signals.receiving,
        l1_delivery_count=len(rows) if read else None,
        l1_distinct_buyers=len({bought.payer for bought in latest.values()}) if read else None,
    )
    return replace(payee, signals=replace(payee.signals, receiving=receiving))


async def verdict_history(
    projections: Projections, ledger: Ledger, subject: Subject, limit: int
) -> list[Scored]:
    """Newest first, each with the time at which it was appended."""
    async with projections.view() as view:
        seqs = await view.history(COMPLETE_VERDICTS, subject_key(subject), limit=limit, newest=True)
    entries = [decode_entry(raw) for raw in await ledger.pick_raw(seqs)]
    return [Scored(e.seq, e.event, e.at) for e in entries if isinstance(e.event, VerdictIssued)]
