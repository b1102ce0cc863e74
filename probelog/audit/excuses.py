"""For check 6: a fault is booked as ours only with a cause that its purchase's entries allow."""

from ledger.days import SECOND_MS
from ledger.events.payments import (
    Cause,
    PaymentAnswered,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentExpiredV2,
)
from probers.buying.reconciling import FACILITATOR_MARGIN_S
from probers.outbound.failures import CONNECTION_FAILURES

UNSEEN_DELAY_S = 10  # of ours, before the authorization was dated
OLD_SHAPE = "Its authorization has the second shape, so it must have that too."
_OUTAGES: set[Cause | None] = {"sleep", "offline"}
_CAUSES: dict[str | None, set[Cause | None]] = {  # of a request that failed, by its error
    None: {None},
    **{error: {None, *_OUTAGES} for error in CONNECTION_FAILURES},
    "redirect_limit": {None},
    "prober_error": {*_OUTAGES, "stall", "unexplained"},
    "over_limit": {"limit"},
    "unsafe_target": {"excluded", "unexplained"},
    "interrupted": {"crash"},
}


def check_answer(signed: PaymentAuthorized, answer: PaymentAnswered) -> str | None:
    if answer.status is None and answer.error is None:
        return "It has neither a status nor an error."
    if not isinstance(answer, PaymentAnsweredV2):
        if isinstance(signed, PaymentAuthorizedV2):
            return OLD_SHAPE
        if answer.fault == "prober" and not (answer.error or _aged(signed, answer)):
            return f"It books the status {answer.status} as our fault, and nothing shows a cause."
        return None
    if problem := _contradiction(signed, answer):
        return problem
    served = answer.has_content and 200 <= (answer.status or 0) < 300
    due = "prober" if answer.cause else "seller" if answer.error and not served else None
    if answer.fault != due:
        return f"Its fault is {answer.fault}, and its cause and error give {due}."
    if answer.cause not in _possible_causes(signed, answer):
        return (
            f"The cause {answer.cause} does not fit the status {answer.status}, the error "
            f"{answer.error} and the time that had passed."
        )
    return None


def _contradiction(signed: PaymentAuthorized, answer: PaymentAnsweredV2) -> str | None:
    kind, served = answer.body_kind, answer.has_content and 200 <= (answer.status or 0) < 300
    fitting = {
        "has_content": answer.has_content == (kind == "content"),
        "body_kind": (kind is None) == (answer.status is None)
        and (kind not in ("too_large", "unreadable") or answer.error == "over_limit"),
        "stated": not (answer.stated and served),
        "ended_by": answer.ended_by != ("deadline" if signed.shortened else "prober"),
        "ticket": not answer.ticket
        or (served if answer.ticket == "redeemed" else answer.status == 202),
    }
    unfit = [name for name, fits in fitting.items() if not fits]
    return f"Its {unfit[0]} contradicts the rest of the purchase." if unfit else None


def _possible_causes(signed: PaymentAuthorized, answer: PaymentAnsweredV2) -> set[Cause | None]:
    """Follows `Attribution.cause`, and allows whatever the ledger cannot rule out."""
    if _aged(signed, answer):
        return {None, "clock", "sleep", "stall"}
    if answer.status and not 200 <= answer.status < 300:
        return {None}
    if answer.ticket in ("waiting", "failed"):
        return {None, *_OUTAGES, "stall"}
    if answer.has_content:
        return {None}
    if answer.error == "timeout" and signed.shortened:
        return {*_OUTAGES, "shortened"}
    if answer.error == "interrupted" and answer.status:
        return set()
    return _CAUSES.get(answer.error, set())


def _aged(signed: PaymentAuthorized, answer: PaymentAnswered) -> bool:
    """Whether it was declined, and we may have lost half of its validity before it was sent."""
    if not answer.status or (answer.status != 402 and answer.status < 500):
        return False
    signed_s = signed.observed_at / SECOND_MS
    behind_s = max(0, (signed.block_time or 0) - signed_s)
    waited_s = max(0, answer.observed_at / SECOND_MS - signed_s - (answer.latency_us or 0) / 1e6)
    return behind_s + waited_s + UNSEEN_DELAY_S > (signed.valid_before - signed_s) / 2


def check_expiry(
    signed: PaymentAuthorized, answer: PaymentAnswered | None, expiry: PaymentExpired
) -> str | None:
    """Whether the wallet was empty, or the nonce canceled, is for check 7."""
    if expiry.block_time < signed.valid_before:
        return "Its block is earlier than its authorization's expiry."
    if not isinstance(expiry, PaymentExpiredV2):
        return OLD_SHAPE if isinstance(signed, PaymentAuthorizedV2) else None
    causes: set[Cause | None] = {None, "empty_wallet", "balance_unknown"}
    if signed.shortened and answer:
        left_s = signed.valid_before - answer.observed_at // SECOND_MS
        if left_s < FACILITATOR_MARGIN_S or answer.error == "timeout":
            causes.add("shortened")
    if expiry.fault != ("prober" if expiry.cause else None):
        return "A fault is ours exactly if it has a cause."
    if expiry.cause not in ({"canceled"} if expiry.canceled else causes):
        return f"The cause {expiry.cause} does not fit the purchase."
    return None
