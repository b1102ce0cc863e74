"""The events of one purchase, as the buyer and the reconciler would append them."""

from hashlib import sha256
from itertools import count, groupby
from operator import attrgetter

from ledger.clock import wall_clock
from ledger.days import DAY_MS
from ledger.events.evaluations import Conformance, GroundTruth, Opinion, PurchaseEvaluated
from ledger.events.payments import (
    PaymentAnsweredV2,
    PaymentAuthorizedV2,
    PaymentExpiredV2,
    PaymentSettled,
)
from ledger.events.templates import Reference
from probers.checking.references import reference_name
from tests.deployments import OFFER

PAYER = "0x" + "cd" * 20
REFERENCE = Reference("price", "https://reference.test/", "price", 0)
_numbers = count()


class Lagging:
    """A clock that is 20 days behind another until `append_past` has brought it level."""

    def __init__(self, clock=wall_clock):
        self._clock, self.stopped_at = clock, clock() - 20 * DAY_MS

    def __call__(self):
        return self.stopped_at or self._clock()


async def append_past(deployment, events):
    """Appends each at its own time, since windows go by an entry's. The ledger's clock must lag."""
    clock, time_of = deployment.ledger.clock, attrgetter("observed_at")
    for clock.stopped_at, then in groupby(sorted(events, key=time_of), time_of):
        await deployment.ledger.append(*then)
    clock.stopped_at = None


def conformance(verdict):
    return Conformance(verdict, has_schema=verdict != "undeclared") if verdict else None


def ground_truth(score_ppm):
    return GroundTruth(
        score_ppm, str(11_000_000 - score_ppm), "10000000", reference_name(REFERENCE)
    )


def bought(
    url, at, status=200, *, settled=True, l2="conform", by_template=None, truth_ppm=None,
    opinion_ppm=None, offer=OFFER, shortened=False, template=None, **answer,
):  # fmt: skip
    """`settled=None` leaves it pending, and `l2=None` unevaluated. Its challenge is not kept.

    An audit accepts `truth_ppm` with the seq of a `template` that has `REFERENCE`.
    """
    nonce = "0x" + sha256(b"%d" % next(_numbers)).hexdigest()
    step = (url, nonce, at)
    answer = {"has_content": status == 200, "latency_us": 120_000, **answer}
    kind = "content" if answer["has_content"] else "empty" if status else None
    if answer.get("fault") == "prober":
        answer.setdefault("cause", "offline")
    terms = {"asked_s": 600 if shortened else 300, "challenge": "0" * 64}
    request = {"source": "template" if template else "example", "transfer_method": "eip3009"}
    events = [
        PaymentAuthorizedV2(
            *step, PAYER, offer, at // 1000 + 300, 2, shortened, template, **terms, **request
        ),
        PaymentAnsweredV2(*step, status, **{"body_kind": kind, **answer}),
    ]
    if l2:
        declared = conformance(l2)
        if status != 200:
            declared = Conformance("not_checked", declared.has_schema, reason="no_delivery")
        truth = None if truth_ppm is None else ground_truth(truth_ppm)
        opinion = None if opinion_ppm is None else Opinion(opinion_ppm, "model", "0" * 64)
        events.append(
            PurchaseEvaluated(*step, declared, conformance(by_template), template, truth, opinion)
        )
    if settled:
        tx_hash = "0x" + sha256(nonce.encode()).hexdigest()
        events.append(PaymentSettled(*step, tx_hash, 1, at // 1000, offer.amount))
    elif settled is not None:
        events.append(PaymentExpiredV2(*step, 1, at // 1000 + 301))
    return events
