"""Purchases in the shapes that rules version 2 reads, and endpoints folded from them in memory."""

from dataclasses import dataclass
from hashlib import sha256
from itertools import count

from ledger.days import DAY_MS, HOUR_MS
from ledger.entries import Entry
from ledger.events.catalog import Offer
from ledger.events.evaluations import Conformance, GroundTruth, PurchaseEvaluated
from ledger.events.payments import (
    PaymentAnsweredV2,
    PaymentAuthorizedV2,
    PaymentExpiredV2,
    PaymentSettled,
)
from projections.folds.endpoints import Endpoint
from projections.rules.terms import Quote
from projections.rules.versions import V2
from tests.deployments import OFFER, probed

URL, NOW = "https://seller.test/data", 20_000 * DAY_MS + 12 * HOUR_MS
PAYER = "0x" + "cd" * 20
_numbers = count()


@dataclass(frozen=True)
class Try:
    """One purchase. `paid=None` leaves it pending, and `status=0` unanswered."""

    status: int | None = 200
    body: str | None = "content"
    paid: bool | None = True
    guess: bool = False
    stated: str | None = None
    ticket: str | None = None
    cause: str | None = None
    expiry_cause: str | None = None
    shortened: bool = False
    l2: str = "conform"
    truth_ppm: int | None = None
    offer: Offer = OFFER

    def events(self, url, at):
        nonce = "0x" + sha256(b"try %d" % next(_numbers)).hexdigest()
        step, source = (url, nonce, at), "guess" if self.guess else "example"
        signed = (PAYER, self.offer, at // 1000 + 300, 2, self.shortened)
        terms = {"source": source, "transfer_method": "eip3009", "challenge": "0" * 64}
        events = [PaymentAuthorizedV2(*step, *signed, **terms)]
        if self.status != 0:
            events.append(self._answer(step))
        if self.status == 200:
            truth = None if self.truth_ppm is None else GroundTruth(self.truth_ppm)
            events.append(PurchaseEvaluated(*step, Conformance(self.l2, True), ground_truth=truth))
        if self.paid:
            events.append(PaymentSettled(*step, nonce, 1, at // 1000, self.offer.amount))
        elif self.paid is not None:
            fault = self.expiry_cause and "prober"
            block = (1, at // 1000 + 300)
            events.append(PaymentExpiredV2(*step, *block, fault, cause=self.expiry_cause))
        return events

    def _answer(self, step):
        body = self.body if self.status else None
        return PaymentAnsweredV2(
            *step,
            self.status,
            error=None if self.status else "timeout",
            fault="prober" if self.cause else None if self.status else "seller",
            latency_us=100_000,
            has_content=body == "content",
            body_kind=body,
            stated=self.stated,
            ticket=self.ticket,
            cause=self.cause,
        )


GOOD, KEPT, UNSETTLED = Try(), Try(500), Try(402, paid=False)
TICKET, REJECTED_GUESS = Try(202, ticket="waiting"), Try(422, guess=True)
CRASH = Try(None, cause="crash")


def folded(events, endpoint=None, first_seq=0):
    endpoint = endpoint or Endpoint(V2)
    for seq, event in enumerate(events, first_seq):
        endpoint = endpoint.after(Entry(seq, getattr(event, "observed_at", NOW), "0" * 64, event))
    return endpoint


def spread(tries, url=URL, until=NOW, apart_ms=6 * HOUR_MS):
    first = until - (len(tries) - 1) * apart_ms
    return [e for n, one in enumerate(tries) for e in one.events(url, first + n * apart_ms)]


def after(*tries):
    """An endpoint that has just passed L0, with four purchases a day until now."""
    return folded([*spread(tries), probed(URL, NOW)])


def decided(endpoint, as_of=NOW, **quote):
    standing = endpoint.standing(endpoint.quality(as_of), as_of)
    return endpoint.rules.decide(standing, Quote(**quote), ())


def said(*tries, **quote):
    """The recommendation, and unless it is ALLOW its reasons."""
    found = decided(after(*tries), **quote)
    reasons = [] if found.recommendation == "ALLOW" else found.reasons
    return " ".join([found.recommendation, *reasons])
