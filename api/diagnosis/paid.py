"""The flaws that a purchase shows: in the answer, in its settlement, and in what was delivered."""

from collections.abc import Iterator
from http import HTTPStatus

from api.diagnosis.flaws import DIAGNOSES, Flaw, Look, Stage
from api.pages.formats import miss, percent
from api.pages.wording import BODIES, CAUSES, L2, OFF_REFERENCE, OUTCOMES
from ledger.events.evaluations import GroundTruth
from projections.rules.facts import BAD_INPUT_STATUSES, Evaluation, Purchase, Reply
from projections.rules.l2 import CHECKED, scored_conformance
from projections.rules.rounding import PPM

_BODIES = {
    "content": "a body",
    "empty": "an empty body",
    "error": "a body that reports an error",
    "not_json": "a body that is not JSON",
    "cut_off": "a body that broke off",
    "too_large": "a body of over 8 MiB",
    "unreadable": "a body in an unknown encoding",
}
_STATED = {
    "wallet": "the buyer's wallet is refused",
    "funds": "the buyer lacks the funds",
    "validity": "the authorization is too short",
    "payment": "the payment failed",
}
_DELIVERY = "2xx with content"


def look_at_purchase(purchase: Purchase, truth: GroundTruth | None, *, fate_known: bool) -> Look:
    """`truth` is its comparison with a reference, if it missed. Our own faults show nothing."""
    reply, evaluation, cause = purchase.reply, purchase.evaluation, purchase.cause
    stages, flaws = set[Stage](), list[Flaw]()
    if reply is None or (cause and not CAUSES[cause].fixable):
        return Look(purchase.seq, purchase.at, stages, flaws)
    stages.add("answer")
    flaws += _in_answer(purchase, reply)
    if fate_known:
        stages.add("settlement")
        flaws += _in_settlement(purchase, reply)
    if evaluation and reply.whole:
        flaws += _in_shape(evaluation)
        if scored_conformance(evaluation).reason in (None, "unusable_schema"):
            stages.add("shape")
        if evaluation.truth_ppm is not None:
            stages.add("value")
    if truth:
        found = ", ".join(filter(None, (truth.value, miss(truth))))
        expected = f"within {percent(truth.tolerance_ppm / PPM)} of {truth.reference_value}"
        flaws.append(Flaw("value", "wrong_value", OFF_REFERENCE, "value", found, expected))
        stages.add("value")
    return Look(purchase.seq, purchase.at, stages, flaws)


def answer_of(reply: Reply) -> str:
    """What came back, in words that quote none of it."""
    if reply.status is None:
        return f"no answer ({reply.error})"
    body = _BODIES[reply.body_kind] if reply.body_kind else "a body" if reply.has_content else ""
    said = f", saying that {_STATED[reply.stated]}" if reply.stated else ""
    return f"{reply.status}{body and f' with {body}'}{said}"


def _in_answer(purchase: Purchase, reply: Reply) -> Iterator[Flaw]:
    cause, found = purchase.cause, answer_of(reply)
    field = "body" if reply.succeeded and not reply.ticket else "status"
    if reply.whole and cause != "ticket":
        return
    if cause:
        unfunded = cause == "payer_refused" and reply.stated == "funds"
        said = DIAGNOSES["unfunded"] if unfunded else CAUSES[cause]
        yield Flaw("answer", cause, said, field, found, _DELIVERY)
        # A guess excuses any failure, but explains only a rejection of the input.
        if cause != "guess_rejected" or reply.status in BAD_INPUT_STATUSES:
            return
    if reply.succeeded:
        kind = reply.body_kind or ("cut_off" if reply.error else "empty")
        code, said = f"body_{kind}", BODIES[kind]
    else:
        declined = reply.status == HTTPStatus.PAYMENT_REQUIRED or reply.stated
        code = "payment_declined" if declined else "error_status" if reply.status else "no_answer"
        said = DIAGNOSES[code]
    yield Flaw("answer", code, said, field, found, _DELIVERY)


def _in_settlement(purchase: Purchase, reply: Reply) -> Iterator[Flaw]:
    if purchase.outcome == "paid_undelivered":
        where = ("settlement", f"the money moved, for {answer_of(reply)}", "no charge")
        yield Flaw("settlement", "paid_undelivered", DIAGNOSES["kept_payment"], *where)
    elif reply.whole and not purchase.settled and purchase.cause != "ticket":
        where = ("settlement", "none before the authorization expired", "one on chain")
        yield Flaw("settlement", "delivered_unsettled", OUTCOMES["delivered_unsettled"], *where)


def _in_shape(evaluation: Evaluation) -> Iterator[Flaw]:
    checked = scored_conformance(evaluation)
    said = DIAGNOSES["mismatch" if checked is evaluation.declared else "template_mismatch"]
    for one in checked.mismatches:
        yield Flaw("shape", "schema_mismatch", said, one.path, one.found, one.expected)
    if checked.verdict not in CHECKED and checked.reason == "unusable_schema":
        where = ("output schema", "one that we cannot apply", "a self-contained JSON Schema")
        yield Flaw("shape", "unusable_schema", L2["not_checked"], *where)
