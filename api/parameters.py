"""Parameters that several routes take, as people type them. A refusal names the field."""

import re
from collections.abc import Collection
from typing import Annotated
from urllib.parse import unquote_to_bytes

from litestar.params import PathParameter, QueryParameter

from api.errors import AnyRequest, ApiError, invalid_request
from projections.answers.endpoints import MAX_PAGE_SIZE
from projections.rules.networks import BASE, is_evm_address, network_name, normalise_network
from projections.rules.urls import MAX_URL_CHARS, BadUrl, host_of, normalise_url, pasted_urls

MAX_SEQ = 2**53 - 1
NOT_COUNTED = "No purchase from this URL has counted yet. /api/v1/decision answers for any URL."

Seq = Annotated[int, PathParameter(ge=0, le=MAX_SEQ)]
Before = Annotated[int, QueryParameter(ge=0, le=MAX_SEQ)]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_SIZE, description="Rows on a page.")]
Text = Annotated[str | None, QueryParameter(max_length=MAX_URL_CHARS)]
Url = Annotated[str, QueryParameter(max_length=MAX_URL_CHARS, description="An endpoint's URL.")]
UrlInPath = Annotated[str, PathParameter(description="An endpoint's URL, percent-encoded.")]
Cursor = Annotated[
    str | None,
    QueryParameter(pattern="^[0-9a-f]{32,64}$", description="The last page's `nextCursor`."),
]
SeqCursor = Annotated[
    str | None, QueryParameter(pattern="^[0-9]{1,15}$", description="The last page's `nextCursor`.")
]


def url_in_path(request: AnyRequest, prefix: str, suffix: str = "") -> str:
    """The `{url:path}` of a route such as `/tier/{url:path}`, decoded exactly once.

    Litestar's own value will not do, since it merges slashes and drops a final one.
    """
    encoded = request.scope["raw_path"].partition(prefix.encode())[2].removesuffix(suffix.encode())
    try:
        return unquote_to_bytes(encoded).decode()
    except UnicodeDecodeError:
        raise invalid_request("url: it is not percent-encoded UTF-8.") from None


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


def host_named(typed: str) -> str:
    """Of a host's name, or of any URL on it."""
    return host_of(endpoint_url(pasted_urls(typed)[0], "host"))


def endpoint_url(typed: str, field: str = "url") -> str:
    try:
        return normalise_url(typed)
    except BadUrl as error:
        raise invalid_request(f"{field}: {error.reason}.") from None
