"""What makes an entry of `accepts` a well-formed offer, and one that somebody could pay."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ledger.events.catalog import Offer
from ledger.events.probes import Malformed, Unpayable
from ledger.events.tokens import Address, Network
from projections.rules.networks import (
    BASE,
    BASE_USDC,
    is_evm_address,
    normalise_address,
    normalise_network,
)

MAX_RECORDED_OFFERS = 32
_NAME = re.compile(r"[A-Za-z0-9][\w .:/-]{0,79}", re.ASCII)
_ACCOUNT = re.compile(r"[\w.:/@$+=-]{1,160}", re.ASCII)
_SOLANA_ACCOUNT = re.compile(r"[A-Za-z0-9]{32,44}")
_ATOMIC_AMOUNT = re.compile(r"[0-9]{1,78}")

USDC_NAMES = {
    (BASE, BASE_USDC): "USD Coin",
    ("eip155:84532", "0x036cbd53842c5426634e7929541ec2318f3dcf7e"): "USDC",
    ("eip155:1", "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"): "USD Coin",
    ("eip155:137", "0x3c499c542cef5e3811e1192ce70d8cc03d5c3359"): "USD Coin",
}
"""The tokens that we know, by network and address, with the name in their signing domain."""
USDC_VERSION = "2"
_ZERO_ADDRESS = "0x" + "0" * 40


def read_offer(raw: Any) -> Offer | None:
    """None unless it says exactly what to pay to whom. Units are never guessed."""
    return offer if isinstance(offer := offer_or_flaws(raw), Offer) else None


def offer_or_flaws(raw: Any) -> Offer | list[Malformed]:
    """The offer, or else a note for each field that is missing or malformed."""
    if not isinstance(raw, dict):
        return ["malformed_accepts"]
    scheme, network = _text(raw.get("scheme"), _NAME), _text(raw.get("network"), _NAME)
    network = network and normalise_network(network)
    asset = _account(raw.get("asset"), network or "")
    pay_to = _account(raw.get("payTo", raw.get("pay_to")), network or "")
    amount = next(iter(stated_amounts(raw)), None)
    if scheme and network and asset and amount and pay_to:
        return Offer(scheme, Network(network), asset, amount, pay_to)
    fields: dict[Malformed, str | None] = {
        "malformed_scheme": scheme,
        "malformed_network": network,
        "malformed_asset": asset,
        "malformed_payto": pay_to,
        "malformed_amount": amount,
    }
    return [flaw for flaw, value in fields.items() if not value]


def unpayable(offer: Offer, written: Mapping[str, Any]) -> Unpayable | None:
    """Why nobody could pay this offer as the seller wrote it. None wherever somebody might."""
    extra = written.get("extra")
    extra = extra if isinstance(extra, Mapping) else {}
    if offer.network.startswith("solana:") and offer.scheme == "exact":
        return None if _text(extra.get("feePayer"), _SOLANA_ACCOUNT) else "no_fee_payer"
    if (name := USDC_NAMES.get((offer.network, offer.asset))) is None:
        return None
    if is_refused_payee(offer):
        return "refused_payee"
    # Permit2 and Circle's Gateway check the signature themselves, under domains of their own.
    signed_for_token = (
        offer.scheme == "exact"
        and extra.get("assetTransferMethod") in (None, "eip3009")
        and str(extra.get("verifyingContract") or offer.asset).lower() == offer.asset
    )
    # A client that knows the token can fill in what is left out.
    stated = str(extra.get("name") or name), str(extra.get("version") or USDC_VERSION)
    return "wrong_domain" if signed_for_token and stated != (name, USDC_VERSION) else None


def is_refused_payee(offer: Offer) -> bool:
    """USDC has its own address on its blacklist, and no token pays the zero address."""
    return offer.pay_to in (_ZERO_ADDRESS, offer.asset)


def stated_amounts(raw: dict[str, Any]) -> list[str | None]:
    """The price under each version's name for it; None where it is not in atomic units."""
    names = ("amount", "maxAmountRequired", "max_amount_required")
    stated = [raw[name] for name in names if raw.get(name) not in (None, "")]
    digits = [_text(str(x) if type(x) is int else x, _ATOMIC_AMOUNT) for x in stated]
    return [text and str(int(text)) for text in digits]


def recordable(offers: Iterable[Offer]) -> tuple[Offer, ...]:
    """Distinct, in order, and few enough for an entry."""
    return tuple(dict.fromkeys(offers))[:MAX_RECORDED_OFFERS]


def _text(value: Any, shape: re.Pattern[str]) -> str | None:
    return value if isinstance(value, str) and shape.fullmatch(value) else None


def _account(value: Any, network: str) -> Address | None:
    account = _text(value, _SOLANA_ACCOUNT if network.startswith("solana:") else _ACCOUNT)
    if account is None or (network.startswith("eip155:") and not is_evm_address(account)):
        return None
    return normalise_address(account, network)
