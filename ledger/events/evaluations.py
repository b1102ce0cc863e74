"""What a delivered purchase was worth: L2 conformance, ground truth, and the L3 opinion."""

from typing import Literal

from ledger.events.base import Digest, Int, Value
from ledger.events.payments import PurchaseEvent

L2Verdict = Literal["conform", "mismatch", "undeclared", "not_checked"]


class Mismatch(Value, frozen=True):
    """Types only: bought values stay private."""

    path: str
    expected: str
    found: str


class Conformance(Value, frozen=True):
    """With nothing delivered: `not_checked`, and `has_schema` says whether that is a miss."""

    verdict: L2Verdict
    has_schema: bool = False
    dialect: str | None = None
    reason: str | None = None  # why it was not checked
    mismatches: tuple[Mismatch, ...] = ()


class GroundTruth(Value, frozen=True):
    score_ppm: Int | None  # null when the reference was down
    value: str | None = None
    reference_value: str | None = None
    reference: str = ""
    tolerance_ppm: Int = 0


class Opinion(Value, frozen=True):
    rating_ppm: Int | None  # null for an unusable reply
    model: str
    rubric: Digest


class PurchaseEvaluated(PurchaseEvent, frozen=True, tag="purchase.evaluated"):
    """A later evaluation of the same purchase replaces this one, and comes only by correction."""

    declared: Conformance  # against the seller's own declaration
    by_template: Conformance | None = None
    template: Int | None = None  # its seq
    ground_truth: GroundTruth | None = None
    opinion: Opinion | None = None
    correction: str | None = None
    # What a re-evaluation starts from.
    declaration: Digest | None = None
    body: Digest | None = None  # private; only for a delivery that was read whole
    content_type: str | None = None
