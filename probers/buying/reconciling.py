"""What holds on every chain for a payment that never landed, or whose buyer died."""

from ledger.days import SECOND_MS
from ledger.events.base import Fault
from ledger.events.payments import Cause, PaymentAnsweredV2, PaymentExpiredV2
from probers.chain.shapes import Block
from projections.folds.spending import Open

FACILITATOR_MARGIN_S = 6
"""The official facilitators decline an authorization that has less than this left."""

ANSWER_GRACE_S = 60
"""Past the expiry, how long a living buyer may take to record its answer."""

TIMELY_S = 600
"""Past the expiry, how long we seek evidence that the wallet could pay, before taking the blame."""


def expired(purchase: Open, confirmed: Block, now: int, cause: Cause | None) -> PaymentExpiredV2:
    """`cause` is a fault of ours that the chain shows. A validity that we cut short is another."""
    cause = cause or ("shortened" if _cut_short(purchase) else None)
    fault: Fault | None = "prober" if cause else None
    step = (purchase.authorized.url, purchase.authorized.nonce, now)
    canceled = cause == "canceled"
    return PaymentExpiredV2(*step, confirmed.number, confirmed.time, fault, canceled, cause)


def lost_answer(purchase: Open, confirmed: Block, now: int) -> PaymentAnsweredV2 | None:
    """The answer of a purchase whose buyer died before it could record one."""
    signed = purchase.authorized
    if purchase.answered or confirmed.time < signed.valid_before + ANSWER_GRACE_S:
        return None
    step = (signed.url, signed.nonce, now)
    return PaymentAnsweredV2(*step, error="interrupted", fault="prober", cause="crash")


def _cut_short(purchase: Open) -> bool:
    """We allowed less time than the seller asked for, and that time ran out."""
    signed, answer = purchase.authorized, purchase.answered
    if not (signed.shortened and answer):
        return False
    left_s = signed.valid_before - answer.observed_at // SECOND_MS
    return left_s < FACILITATOR_MARGIN_S or answer.error == "timeout"
