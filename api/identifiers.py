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


def network_of(typed: str | int | None, supported: Collection[str], field: str = "chain") -> str:
    """A name, a CAIP-2 id or a chain id. Base, if none is given."""
    name = "" if typed is None else str(typed).strip()
    network = normalise_network(f"eip155:{name}" if name.isdecimal() else name or BASE)
    if network not in supported:
        names = [network_name(known) for known in supported]
        reason = f"{field}: give one of {', '.join(names)}."
        raise ApiError(400, "unsupported_chain", reason, supported=names)
    return network


def endpoint_url(typed: str, field: str = "url") -> str:
    try:
        return normalise_url(typed)
    except BadUrl as error:
        raise invalid_request(f"{field}: {error.reason}.") from None
