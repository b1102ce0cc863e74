"""Which offer we pay: the cheapest that is `exact`, in a token of ours, to a payee we know."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ledger.events.catalog import Offer
from ledger.events.tokens import BASE_TOKEN, Network, Token, worth
from probers.buying.chains import kind_of
from probers.buying.refusals import Refused
from probers.buying.settings import in_usdc
from probers.buying.wallet import PAYMENT_HEADERS, Written
from probers.challenge import Challenge
from probers.checking.documents import dig
from projections.folds.attempts import Attempts
from projections.rules.networks import is_test_network, is_usdc, network_name

PAYMENT_FLOWS = (None, "authorization", "upfront")  # each is one signature for one transfer
ROTATING_PAYEES = 3
MAX_ASKED_S = 2**53
_CLOSENESS = (
    *("unsupported_network", "unsupported_scheme", "domain_mismatch"),
    *("no_fee_payer", "unpayable", "free", "over_cap"),
)


class Means(NamedTuple):
    """What we can pay with."""

    max_price: int  # in millionths of a dollar, as is every price
    tokens: Sequence[Token] = (BASE_TOKEN,)  # one for each network; the first wins a tie
    stopped: Collection[Network] = ()  # these are chosen only when no other will do

    def token_on(self, network: Network) -> Token | None:
        return next((token for token in self.tokens if token.network == network), None)

    def price(self, offer: Offer) -> int:
        """It is 0 on a network that we do not buy on."""
        return worth(offer.amount, token.decimals) if (token := self.token_on(offer.network)) else 0

    def rank(self, offer: Offer) -> tuple[int, ...]:
        """Real money comes first, since only that earns a rating."""
        network, networks = offer.network, [token.network for token in self.tokens]
        turn = networks.index(network) if network in networks else int(offer.amount)
        return is_test_network(network), network in self.stopped, self.price(offer), turn


def choose_terms(challenge: Challenge, means: Means) -> tuple[int, Offer, Written]:
    """The x402 version and the offer by which we would pay a challenge. Raises Refused."""
    if challenge.conflict:
        raise Refused("terms_conflict", "It states its terms in two ways that disagree.")
    if challenge.version is None or challenge.version not in PAYMENT_HEADERS:
        raise Refused("unsupported_scheme", f"It speaks x402 version {challenge.version}.")
    offers = [(accepted.offer, accepted.raw) for accepted in challenge.accepted]
    return challenge.version, *choose_offer(offers, means)


def choose_offer(
    offers: Sequence[tuple[Offer, Written | None]], means: Means
) -> tuple[Offer, Written]:
    """With none to take, refuses for the offer that came closest. Raises Refused.

    The ledger's offers lack the seller's own words, so their domain is checked only when live.
    """
    if not offers:
        raise Refused("no_challenge", "It has no well-formed offer.")
    objections = []
    for offer, written in sorted(offers, key=lambda pair: means.rank(pair[0])):
        if (objection := _objection(offer, written, means)) is None:
            return offer, written or {}
        objections.append(objection)
    raise max(objections, key=lambda objection: _CLOSENESS.index(objection.reason))


def _objection(offer: Offer, written: Written | None, means: Means) -> Refused | None:
    if (token := means.token_on(offer.network)) is None:
        detail, ours = f"It is paid on {network_name(offer.network)}.", means.tokens[0].network
        return Refused("unsupported_network", detail, offer, wanted=("network", ours))
    if offer.scheme != "exact":
        detail = f"Its scheme is {offer.scheme}."
        return Refused("unsupported_scheme", detail, offer, wanted=("scheme", "exact"))
    if offer.asset != token.asset:
        name = "USDC" if is_usdc(token.network, token.asset) else "the token that we pay with"
        detail = f"Its asset is not {name}."
        return Refused("domain_mismatch", detail, offer, wanted=("asset", token.asset))
    if dig(written, "extra", "paymentFlow") not in PAYMENT_FLOWS:
        detail = "Its paymentFlow is not one that we follow."
        wanted = ("extra.paymentFlow", "authorization")
        return Refused("unsupported_scheme", detail, offer, wanted=wanted)
    if objection := kind_of(offer.network).objection(token, offer, written):
        return objection
    if (price := means.price(offer)) == 0:
        return Refused("free", "Its price is 0, so there is no payment to test.", offer)
    if price > means.max_price:
        detail = f"It costs {in_usdc(price)} USDC, and the cap is {in_usdc(means.max_price)}."
        return Refused("over_cap", detail, offer, means.max_price)
    return None


def asked_seconds(written: Written) -> int | None:
    """The time that the seller asks for. Some write the number as text."""
    asked = written.get("maxTimeoutSeconds")
    if isinstance(asked, str) and re.fullmatch(r"[0-9]{1,78}", asked):
        asked = int(asked)
    if isinstance(asked, bool) or not isinstance(asked, int | float) or not asked >= 1:
        return None
    return int(min(asked, MAX_ASKED_S))


def validity(written: Written, max_seconds: int) -> tuple[int, bool]:
    """The seconds to sign for, and whether that is less than the seller asked."""
    asked = asked_seconds(written) or max_seconds
    return min(asked, max_seconds), asked > max_seconds


def check_payee(offer: Offer, listed: Collection[str], attempts: Attempts) -> None:
    """A new payee is refused once, and paid when it persists or the seller is seen to rotate."""
    known = not listed or offer.pay_to in listed or offer.pay_to in attempts.payees
    rotates = len({*attempts.payees, offer.pay_to}) >= ROTATING_PAYEES
    if not (known or rotates or attempts.payee_refused):
        detail = "The live payTo is not the catalog's. It will be paid at the next attempt."
        raise Refused("payto_changed", detail, offer)
