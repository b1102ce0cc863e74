"""What the folds keep of probes and purchases, for any version of the rules to read."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ledger.events import payments, tokens
from ledger.events.base import Fault, Value
from ledger.events.evaluations import Conformance
from ledger.events.probes import L0NoteV2, L0ReasonV2, L0Verdict

BLIND_REASONS = frozenset({"vantage_offline", "prober_error"})
"""We could not look, so such a probe changes no published verdict."""

Counted = Literal["delivered", "paid_undelivered", "delivered_unsettled", "unsettled"]
Outcome = Literal["pending", "inconclusive", Counted]
FAILURES = frozenset({"paid_undelivered", "delivered_unsettled", "unsettled"})
COUNTED = FAILURES | {"delivered"}

Cause = Literal[
    "our_outage",
    "shared_outage",
    "ticket",  # a 202 promised an answer that never came
    "hung_up",  # we stopped waiting before the time that the seller asked for
    "payer_refused",  # our wallet, its funds, or a validity that we shortened
    "guess_rejected",
    "not_acceptable",  # a 406
    "unreadable",  # too large, in an unknown encoding, or otherwise beyond us
    "request_rejected",  # with no charge, and not for the payment's sake
    "earlier_rules",  # it was bought before version 2
]
"""Why a purchase is `inconclusive`."""

BAD_INPUT_STATUSES = frozenset({400, 404, 405, 415, 422})
EIP_3009 = "eip3009"


class Ending(NamedTuple):
    outcome: Outcome
    fault: Fault | None = None
    cause: Cause | None = None


class Probe(Value, frozen=True, array_like=True):
    """What the rules need of one `endpoint.probed`."""

    seq: int
    at: int  # when it was observed
    recorded_at: int  # its entry's `at`
    vantage: str
    verdict: L0Verdict
    reason: L0ReasonV2 | None
    notes: tuple[L0NoteV2, ...]
    latencies_us: tuple[int, ...]
    failures: int  # samples that failed through the seller's fault


class Reply(Value, frozen=True, array_like=True):
    """What the rules need of one `payment.answered`."""

    seq: int
    status: int | None
    error: str | None
    fault: Fault | None
    latency_us: int | None
    has_content: bool
    cause: payments.Cause | None = None  # of a fault of ours
    body_kind: payments.BodyKind | None = None
    stated: payments.StatedReason | None = None
    ticket: payments.Ticket | None = None

    @property
    def succeeded(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def whole(self) -> bool:
        """A success with content, and with nobody at fault."""
        return self.succeeded and self.has_content and self.fault is None


class Fate(Value, frozen=True, array_like=True):
    """What the chain showed: a transaction, a used nonce without one, or neither by the expiry."""

    seq: int
    tx_hash: str | None
    fault: Fault | None = None
    untraced: bool = False  # the nonce is used, and its transaction was not found
    cause: payments.Cause | None = None  # of a fault of ours


class Evaluation(Value, frozen=True, array_like=True):
    """What the rules need of one `purchase.evaluated`."""

    seq: int
    declared: Conformance
    by_template: Conformance | None
    truth_ppm: int | None
    opinion_ppm: int | None


class Purchase(Value, frozen=True, array_like=True):
    seq: int  # of its authorization, as are the two times
    signed_at: int
    recorded_at: int  # the entry's `at`
    nonce: tokens.PaymentId
    network: tokens.Network
    asset: tokens.Address
    pay_to: tokens.Address
    amount: str
    shortened: bool = False
    template: int | None = None
    scheme: str = "exact"
    transfer_method: str = EIP_3009
    declared: bool = True  # the request was not our guess
    bought_under: int = 1  # the rules version in force at its authorization
    reply: Reply | None = None
    fate: Fate | None = None
    evaluation: Evaluation | None = None
    retracted: bool = False
    in_shared_outage: bool = False
    decimals: int = tokens.USDC_DECIMALS
    # No facts: `Rules.judged` works these out from the above, and again when the rules change.
    at: int = 0  # the time by which windows take it
    outcome: Outcome = "pending"
    fault: Fault | None = None
    cause: Cause | None = None
    rules_version: int = 0

    @property
    def worth(self) -> int:
        """Its amount in millionths of a dollar."""
        return tokens.worth(self.amount, self.decimals)

    @property
    def tx_hash(self) -> str | None:
        return self.fate.tx_hash if self.fate else None

    @property
    def settled(self) -> bool:
        return self.fate is not None and (self.fate.untraced or self.fate.tx_hash is not None)

    @property
    def counted(self) -> bool:
        return not self.retracted and self.outcome in COUNTED

    @property
    def in_doubt(self) -> bool:
        """It was doubtful when it ended. `l1.doubtful` gives those that still are."""
        excused = self.retracted or self.cause in (None, "our_outage", "earlier_rules")
        return not excused and self.settled


def within(purchases: Sequence[Purchase], window_ms: int, as_of: int) -> list[Purchase]:
    start = as_of - window_ms
    return [p for p in purchases if p.at > start]
