"""Quality scores, decisions, listings and verdicts with their signatures."""

from contextlib import suppress

from msgspec import Struct, field, to_builtins
from msgspec.structs import asdict

from api.context import Context
from ledger.checkpoints import Checkpoint
from ledger.events.core import RulesAdopted
from ledger.storage.keyring import Signature, signature_of
from ledger.storage.notary import Notary
from projections.answers.counterparties import (
    DataCoverage,
    Payee,
    Personal,
    Trust,
    data_coverage,
    with_deliveries,
)
from projections.answers.decisions import DecisionAnswer, decision_payload
from projections.answers.lookup import MAX_LISTINGS, listings_on_path, listings_payload
from projections.answers.quality import QualityAnswer, quality_payload
from projections.store.view import NotReady


class SignedQuality(QualityAnswer, frozen=True, kw_only=True):
    signed_payload: str = field(name="signed_payload")
    signature: str
    signature_alg: str = field(name="signature_alg")
    cosignatures: list[str]


class SignedDecision(DecisionAnswer, frozen=True, kw_only=True):
    checked: list[str]  # the parts of the quote that the recommendation took into account
    unchecked: list[str]
    signed_payload: str = field(name="signed_payload")
    signature: str
    signature_alg: str = field(name="signature_alg")
    cosignatures: list[str]


async def signed_quality(answer: QualityAnswer, notary: Notary) -> SignedQuality:
    payload = quality_payload(answer, await notary.head(answer.ledger_size))
    return SignedQuality(**asdict(answer), **signature_of(payload, notary.keys))


async def signed_decision(
    answer: DecisionAnswer, notary: Notary, head: Checkpoint | None = None
) -> SignedDecision:
    """`head` is what the notary has just given for the answer's size, where the caller has it."""
    payload = decision_payload(answer, head or await notary.head(answer.ledger_size))
    quote = to_builtins(answer.quote)
    # A payee is always looked up on the lists. The rest is compared with what has delivered.
    compared = answer.recommendation in (("ALLOW", "WARN") if answer.l1.delivered else ("ALLOW",))
    checked = [part for part, given in quote.items() if given and (compared or part == "payTo")]
    return SignedDecision(
        **asdict(answer),
        checked=checked,
        unchecked=[part for part in quote if part not in checked],
        **signature_of(payload, notary.keys),
    )


class SignedListings(Struct, frozen=True):
    listings: list[str]
    complete: bool
    signed_payload: str
    signature: str
    signature_alg: str
    cosignatures: list[str]


async def signed_listings(context: Context, url: str) -> SignedListings:
    async with context.projections.view() as view:
        found = await listings_on_path(view, url)
    payload = listings_payload(view, url, found, await context.notary.head(view.size))
    signature = signature_of(payload, context.notary.keys)
    return SignedListings(found[:MAX_LISTINGS], len(found) <= MAX_LISTINGS, **signature)


class SignedTrust(Trust, frozen=True, kw_only=True):
    data_coverage: DataCoverage | None  # as of now, and not signed
    signed_payload: str = field(name="signed_payload")
    signature: str
    signature_alg: str = field(name="signature_alg")
    cosignatures: list[str]


class SignedPayee(Payee, frozen=True, kw_only=True):
    signed_payload: str = field(name="signed_payload")
    signature: str
    signature_alg: str = field(name="signature_alg")
    cosignatures: list[str]


async def signed_trust(context: Context, found: Personal) -> SignedTrust:
    coverage = None
    with suppress(NotReady):  # a listed wallet has its verdict during a rebuild too
        async with context.projections.view() as view:
            coverage = await data_coverage(view, found.scored.verdict.wallet)
    return SignedTrust(
        **asdict(found.trust()), data_coverage=coverage, **await signature_on(context, found)
    )


async def signed_payee(context: Context, found: Personal) -> SignedPayee:
    payee = found.payee()
    with suppress(NotReady):
        async with context.projections.view() as view:
            payee = await with_deliveries(view, payee)
    return SignedPayee(**asdict(payee), **await signature_on(context, found))


async def signature_on(context: Context, found: Personal) -> Signature:
    """It is stated as of the verdict's own entry, which the projections may not have reached."""
    head = await context.notary.head(found.scored.seq + 1)
    at = (await context.ledger.last(before=head.size)).at
    adopted = (await context.ledger.last(RulesAdopted, before=head.size)).event
    payload = found.payload(head, at, adopted.version if isinstance(adopted, RulesAdopted) else 1)
    return signature_of(payload, context.notary.keys)
