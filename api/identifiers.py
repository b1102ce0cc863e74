"""Addresses, agent ids and URLs as people type them. A refusal names the field."""

import re

from api.errors import ApiError, invalid_request
from projections.rules.networks import is_evm_address
from projections.rules.urls import BadUrl, normalise_url


def wallet_address(typed: str, field: str = "wallet") -> str:
    if not is_evm_address(address := typed.strip().lower()):
        raise ApiError(400, "invalid_wallet_address", f"{field}: give 0x and 40 hex digits.")
    return address


def agent_id(typed: str, field: str = "agentId") -> str:
    if not re.fullmatch("[0-9]{1,78}", typed.strip()) or int(typed.strip()) >= 2**256:
        raise ApiError(400, "invalid_agent_id", f"{field}: give a whole number in decimal.")
    return str(int(typed.strip()))


def endpoint_url(typed: str, field: str = "url") -> str:
    try:
        return normalise_url(typed)
    except BadUrl as error:
        raise invalid_request(f"{field}: {error.reason}.") from None
