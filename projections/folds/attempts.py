"""Our attempts to buy from one endpoint: when we last paid, why we refused, how guesses fared."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.catalog import Offer
from ledger.events.payments import (
    ERROR_BODIES,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentRefused,
    PaymentRefusedV2,
    PaymentSettled,
    PaymentUsed,
    PurchaseEvent,
)
from projections.folds.base import Fold
from projections.folds.listings import endpoint_keys
from projections.rules.facts import BAD_INPUT_STATUSES

PAYEES_KEPT = 8
OPEN_GUESSES_KEPT = 32
REJECTIONS = BAD_INPUT_STATUSES | {406}


class Guess(Value, frozen=True, array_like=True):
    """A purchase whose request we guessed."""

    nonce: str
    listing: str | None
    input: str | None
    was_accepted: bool  # before it was sent
    charged: bool = False
    accepted_at: int | None = None  # the seq of its answer, if that had content
    rejected: bool = False
    answered: bool = False


class Attempts(Value, frozen=True):
    bought_at: int | None = None
    listing: str | None = None  # the fingerprint in force at that purchase
    paid_to: str | None = None  # its payee
    paid_since: int = 0  # the first of the purchases in a row that had this payee
    doubted_at: int = 0  # the last purchase that doubt brought forward
    quoted: Offer | None = None  # of the last `price_changed` refusal, unless we paid since
    quoted_at: int = 0
    refusal: PaymentRefused | PaymentRefusedV2 | None = None  # the latest, unless we paid since
    refused_at: int = 0
    payees: tuple[str, ...] = ()  # of the latest purchases and `payto_changed` refusals
    payee_refused: bool = False  # the last of those was a refusal
    guesses: tuple[Guess, ...] = ()  # those still open, and the last accepted and rejected ones

    def accepted_at(self, input_digest: str) -> int | None:
        """The seq of an answer with content to this input, unless its payment never settled."""
        found = (g.accepted_at for g in self.guesses if g.input == input_digest)
        return next(filter(None, found), None)

    def rejection(self, fingerprint: str) -> Guess | None:
        """A guess that was rejected under this listing, and was charged or still may be."""
        found = [g for g in self.guesses if g.rejected and g.listing == fingerprint]
        return max(found, key=lambda guess: guess.charged, default=None)


def attempt(attempts: Attempts | None, entry: Entry, _: object = None) -> Attempts:
    attempts = attempts or Attempts()
    match event := entry.event:
        case PaymentAuthorized():
            pay_to, lane = event.offer.pay_to, str(event.lane)
            payees = (*attempts.payees, pay_to)[-PAYEES_KEPT:]
            guesses = attempts.guesses
            if isinstance(event, PaymentAuthorizedV2) and event.source == "guess":
                guesses += (Guess(event.nonce, event.listing, event.input, event.declared),)
            return Attempts(
                bought_at=entry.at,
                listing=event.listing if isinstance(event, PaymentAuthorizedV2) else None,
                paid_to=pay_to,
                paid_since=attempts.paid_since if pay_to == attempts.paid_to else entry.at,
                doubted_at=entry.at if lane == "doubt" else attempts.doubted_at,
                payees=payees,
                guesses=guesses,
            )
        case PurchaseEvent() if attempts.guesses:
            advanced = _advanced(attempts.guesses, entry, event)
            return replace(attempts, guesses=_still_needed(advanced))
        case PaymentRefused():
            if event.reason == "payto_changed" and event.offer:
                payees = (*attempts.payees, event.offer.pay_to)[-PAYEES_KEPT:]
                attempts = replace(attempts, payees=payees, payee_refused=True)
            if str(event.reason) == "price_changed" and event.offer:
                attempts = replace(attempts, quoted=event.offer, quoted_at=entry.at)
            return replace(attempts, refusal=event, refused_at=entry.at)
    return attempts


def _advanced(guesses: Iterable[Guess], entry: Entry, step: PurchaseEvent) -> Iterator[Guess]:
    """One that expired is forgotten: it cost nothing, and proved nothing."""
    for guess in guesses:
        if guess.nonce != step.nonce:
            yield guess
        elif isinstance(step, PaymentAnsweredV2):
            yield _answered(guess, step, entry.seq)
        elif not isinstance(step, PaymentExpired):
            yield replace(guess, charged=True)


def _answered(guess: Guess, answer: PaymentAnsweredV2, seq: int) -> Guess:
    succeeded = 200 <= (answer.status or 0) < 300
    accepted = succeeded and answer.status != 202 and answer.has_content
    rejected = answer.status in REJECTIONS or (succeeded and answer.body_kind in ERROR_BODIES)
    return replace(
        guess,
        answered=True,
        accepted_at=seq if accepted else None,
        rejected=rejected and not guess.was_accepted,
    )


def _still_needed(guesses: Iterable[Guess]) -> tuple[Guess, ...]:
    closed, still_open = list[Guess](), list[Guess]()
    for guess in guesses:
        (closed if guess.charged and guess.answered else still_open).append(guess)
    accepted, rejected = [g for g in closed if g.accepted_at], [g for g in closed if g.rejected]
    return (*accepted[-1:], *rejected[-1:], *still_open[-OPEN_GUESSES_KEPT:])


_STEPS = (PaymentAuthorized, PaymentAnsweredV2, PaymentSettled, PaymentUsed, PaymentExpired)
ATTEMPTS = Fold("attempts", 4, Attempts, (*_STEPS, PaymentRefused), endpoint_keys, attempt)
