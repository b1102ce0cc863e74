"""Which offer we pay: the cheapest that is `exact` EIP-3009 USDC on Base, to a payee we know."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ledger.events.catalog import Offer
from probers.buying.refusals import Refused
from probers.buying.settings import in_usdc
from probers.buying.wallet import PAYMENT_HEADERS, USDC_DOMAIN
from probers.challenge import Challenge
from probers.offers import unpayable
from projections.folds.attempts import Attempts
from projections.rules.networks import BASE, BASE_USDC, is_evm_address, network_name

PAYMENT_FLOWS = (None, "authorization", "upfront")  # each is one signature for one transfer
TRANSFER_METHOD = "eip3009"
ROTATING_PAYEES = 3
MAX_ASKED_S = 2**53
_CLOSENESS = (
    *("unsupported_network", "unsupported_scheme", "domain_mismatch"),
    *("unpayable", "free", "over_cap"),
)

Written = Mapping[str, Any]
"""An offer as the seller wrote it."""


def choose_terms(challenge: Challenge, max_price: int) -> tuple[int, Offer, Written]:
    """The x402 version and the offer by which we would pay a challenge. Raises Refused."""
    if challenge.conflict:
        raise Refused("terms_conflict", "It states its terms in two ways that disagree.")
    if challenge.version is None or challenge.version not in PAYMENT_HEADERS:
        raise Refused("unsupported_scheme", f"It speaks x402 version {challenge.version}.")
    offers = [(accepted.offer, accepted.raw) for accepted in challenge.accepted]
    return challenge.version, *choose_offer(offers, max_price)


def choose_offer(
    offers: Sequence[tuple[Offer, Written | None]], max_price: int
) -> tuple[Offer, Written]:
    """With none to take, refuses for the offer that came closest. Raises Refused.

    The ledger's offers lack the seller's own words, so their domain is checked only when live.
    """
    if not offers:
        raise Refused("no_challenge", "It has no well-formed offer.")
    objections = []
    for offer, written in sorted(offers, key=lambda pair: int(pair[0].amount)):
        if (objection := _objection(offer, written, max_price)) is None:
            return offer, written or {}
        objections.append(objection)
    raise max(objections, key=lambda objection: _CLOSENESS.index(objection.reason))


def _objection(offer: Offer, written: Written | None, max_price: int) -> Refused | None:
    if offer.network != BASE or not is_evm_address(offer.pay_to):
        detail = f"It is paid on {network_name(offer.network)}."
        return Refused("unsupported_network", detail, offer, wanted=("network", BASE))
    if offer.scheme != "exact":
        detail = f"Its scheme is {offer.scheme}."
        return Refused("unsupported_scheme", detail, offer, wanted=("scheme", "exact"))
    if offer.asset != BASE_USDC:
        return Refused(
            "domain_mismatch", "Its asset is not USDC.", offer, wanted=("asset", BASE_USDC)
        )
    if written is not None and (objection := _objection_to_extra(offer, written.get("extra"))):
        return objection
    if unpayable(offer, written or {}):
        return Refused("unpayable", "USDC refuses transfers to its payTo.", offer)
    if int(offer.amount) == 0:
        return Refused("free", "Its price is 0, so there is no payment to test.", offer)
    if int(offer.amount) > max_price:
        detail = f"It costs {in_usdc(offer.amount)} USDC, and the cap is {in_usdc(max_price)}."
        return Refused("over_cap", detail, offer, max_price)
    return None


def _objection_to_extra(offer: Offer, extra: object) -> Refused | None:
    extra = extra if isinstance(extra, Mapping) else {}
    if extra.get("assetTransferMethod") not in (None, TRANSFER_METHOD):
        wanted = ("extra.assetTransferMethod", TRANSFER_METHOD)
        return Refused("unsupported_scheme", "It is not paid by EIP-3009.", offer, wanted=wanted)
    if extra.get("paymentFlow") not in PAYMENT_FLOWS:
        detail = "Its paymentFlow is not one that we follow."
        wanted = ("extra.paymentFlow", "authorization")
        return Refused("unsupported_scheme", detail, offer, wanted=wanted)
    contract = str(extra.get("verifyingContract") or BASE_USDC).lower()
    stated = {**extra, "verifyingContract": contract}
    for key, ours in {"verifyingContract": BASE_USDC, **USDC_DOMAIN}.items():
        if stated.get(key) != ours:
            detail = "It does not name USDC's signing domain."
            return Refused("domain_mismatch", detail, offer, wanted=(f"extra.{key}", ours))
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
