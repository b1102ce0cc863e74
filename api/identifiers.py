"""Addresses, agent ids and URLs as people type them. A refusal names the field."""

import re
from collections.abc import Collection

from api.errors import ApiError, invalid_request
from projections.rules.networks import BASE, is_evm_address, network_name, normalise_network
from projections.rules.urls import BadUrl, normalise_url


def wallet_address(typed: str, field: str = "wallet") -> str:
    if not is_evm_address(address := typed.strip().lower()):
        raise ApiError(400, "invalid_wallet_address", f"{field}: give 0x and 40 hex digits.")
    return address


def agent_id(typed: str, field: str = "agentId") -> str:
    if not re.fullmatch("[0-9]{1,78}", typed.strip()) or int(typed.strip()) >= 2**256:
        raise ApiError(400, "invalid_agent_id", f"{field}: give a whole number in decimal.")
    return str(int(typed.strip()))


def network_of(typed: str | None, supported: Collection[str], field: str = "chain") -> str:
    """Base, unless another is named."""
    if (network := normalise_network(typed) if typed else BASE) not in supported:
        names = [network_name(one) for one in supported]
        reason = f"{field}: this service reads only {', '.join(names)}."
        raise ApiError(400, "unsupported_chain", reason, supported=names)
    return network


def endpoint_url(typed: str, field: str = "url") -> str:
    try:
        return normalise_url(typed)
    except BadUrl as error:
        raise invalid_request(f"{field}: {error.reason}.") from None
