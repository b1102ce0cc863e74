"""What makes an entry of `accepts` a well-formed offer, in a catalog or in a challenge."""

import re
from collections.abc import Iterable
from typing import Any

from ledger.events.catalog import Offer
from projections.rules.networks import is_evm_address, normalise_address, normalise_network

MAX_RECORDED_OFFERS = 32
_NAME = re.compile(r"[A-Za-z0-9][\w .:/-]{0,79}", re.ASCII)
_ACCOUNT = re.compile(r"[\w.:/@$+=-]{1,160}", re.ASCII)
_SOLANA_ACCOUNT = re.compile(r"[A-Za-z0-9]{32,44}")
_ATOMIC_AMOUNT = re.compile(r"[0-9]{1,78}")


def read_offer(raw: Any) -> Offer | None:
    """None unless it says exactly what to pay to whom. Units are never guessed."""
    if not isinstance(raw, dict) or len(amounts := stated_amounts(raw)) == 0:
        return None
    scheme, network = _text(raw.get("scheme"), _NAME), _text(raw.get("network"), _NAME)
    asset = _text(raw.get("asset"), _ACCOUNT)
    pay_to = _text(raw.get("payTo", raw.get("pay_to")), _ACCOUNT)
    if not (scheme and network and asset and pay_to and amounts[0]):
        return None
    network = normalise_network(network)
    if not (_fits_chain(asset, network) and _fits_chain(pay_to, network)):
        return None
    asset, pay_to = normalise_address(asset, network), normalise_address(pay_to, network)
    return Offer(scheme, network, asset, amounts[0], pay_to)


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


def _fits_chain(account: str, network: str) -> bool:
    if network.startswith("eip155:"):
        return is_evm_address(account)
    return not network.startswith("solana:") or _SOLANA_ACCOUNT.fullmatch(account) is not None
