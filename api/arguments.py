"""Matches a request's query arguments and JSON fields to those that its handler declares.

`pay_to` and `payTo` are one name. A name that is unknown or given twice is refused, since an
answer that ignored it would answer another question.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote_plus

from litestar import Request
from litestar.enums import ScopeType
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import inspect

from api.errors import ApiError, invalid_request, render_error

T = TypeVar("T")

MAX_NAMES = 64  # in a query, or in one JSON object
MAX_NAME_CHARS = 64
MISSPELT_RATIO = 0.8

# Others' programs call these and may add names of their own, as links to pages do. Only a name
# that looks like a misspelling is refused there.
_TOLERANT_PATHS = (
    *("/rankings", "/.well-known/", "/receipts/"),  # TrustBench
    *("/tier", "/score", "/badge/", "/api/services", "/api/recommend", "/api/digests"),  # Assay
    *("/api/v1/scores/batch", "/api/v1/payments/x402"),  # vet402 passes on its caller's objects
    *("/api/v1/resolve", "/api/v1/resources/"),  # and has options that we lack
    *("/log/", "/api/badge/", "/health", "/api/health", "/metrics"),  # files and monitors
    *("/openapi.", "/llms", "/SKILL.md"),
)
_REPEATABLE = "services"  # /tiers joins them
_ADDRESS = re.compile(r"\s*0x[0-9a-f]{40}\s*", re.IGNORECASE)


class QueryCheck(ASGIMiddleware):
    """Leaves the handler a query in its own spelling, without the arguments that are empty."""

    scopes = (ScopeType.HTTP,)

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        if scope["query_string"]:
            try:
                scope["query_string"] = _checked_query(scope)
            except ApiError as error:
                request: Any = Request(scope)
                page = scope["litestar_app"].state.get("error_page")
                response = render_error(request, error, page).to_asgi_response(None, request)
                return await response(scope, receive, send)
        return await next_app(scope, receive, send)


class CheckedRequest(Request[Any, Any, Any]):
    async def json(self) -> Any:
        try:
            await super().json()  # it refuses NaN and half characters, which `json` lets through
            body = json.loads(await self.body(), object_pairs_hook=_Object)
        except RecursionError:
            raise invalid_request("body: its JSON is nested too deeply.") from None
        except UnicodeDecodeError:
            raise invalid_request("body: it is not UTF-8.") from None
        return _checked_json(body, _body_type(self.route_handler), _is_tolerant(self.scope))


class _Object(dict[str, Any]):
    """A JSON object that remembers a repeated name."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _checked_query(scope: Scope) -> bytes:
    """Values stay as they were sent, since /tiers splits one before it decodes it."""
    known = _query_names(scope["route_handler"], tuple(scope["path_params"]))
    parts = [p.partition("=") for p in scope["query_string"].decode("latin-1").split("&") if p]
    given = [(n if n.isalpha() else unquote_plus(n), (n, value)) for n, _, value in parts]
    kept = [
        f"{name if name in known.values() else sent}={value}"
        for name, (sent, value) in _matched(given, known, _is_tolerant(scope))
        if value  # a form sends its empty fields, which mean "any"
    ]
    return "&".join(kept).encode("latin-1")


def _checked_json(value: Any, expected: inspect.Type, tolerant: bool) -> Any:
    match expected, value:
        case inspect.UnionType(types=choices), _:
            for choice in choices:
                value = _checked_json(value, choice, tolerant)
        case inspect.ListType(item_type=item) | inspect.VarTupleType(item_type=item), list():
            return [_checked_json(one, item, tolerant) for one in value]
        case inspect.StructType(fields=fields), _Object():
            types = {field.encode_name: field.type for field in fields}
            named = dict(_matched(value.pairs, _by_letters(types), tolerant))
            if "wallet" in types and not named.get("wallet"):
                _require_no_wallet({name: named[name] for name in named if name not in types})
            return {
                name: _checked_json(inner, types[name], tolerant)
                for name, inner in named.items()
                if name in types
            }
    return value


def _require_no_wallet(ignored: Mapping[str, Any]) -> None:
    """An agent would get its ALLOW although the wallet that claims to be it went unchecked."""
    for name, value in ignored.items():
        if isinstance(value, str) and _ADDRESS.fullmatch(value):
            raise _unknown(name, "Did you mean wallet?")


def _unknown(name: str, advice: str) -> ApiError:
    return invalid_request(f"{name}: this route takes no such argument. {advice}")


def _matched(
    given: list[tuple[str, T]], known: Mapping[str, str], tolerant: bool
) -> Iterator[tuple[str, T]]:
    """The same pairs, with each known name spelled as it is declared."""
    if len(given) > MAX_NAMES:
        raise invalid_request(f"A query or a JSON object holds at most {MAX_NAMES} names.")
    seen = set()
    for sent, value in given:
        letters = _letters(sent := sent[:MAX_NAME_CHARS])
        if name := known.get(letters):
            if name in seen and name != _REPEATABLE:
                raise invalid_request(f"{sent}: {name} is given more than once.")
            seen.add(name)
        elif (near := get_close_matches(letters, known, 1, MISSPELT_RATIO)) or not tolerant:
            takes = ", ".join(sorted(known.values())) or "none"
            advice = f"Did you mean {known[near[0]]}?" if near else f"It takes {takes}."
            raise _unknown(sent, advice)
        yield name or sent, value


def _is_tolerant(scope: Scope) -> bool:
    return "page" in scope["route_handler"].opt or scope["path_template"].startswith(
        _TOLERANT_PATHS
    )


def _letters(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def _by_letters(names: Iterable[str]) -> dict[str, str]:
    return {_letters(name): name for name in names}


@lru_cache(256)
def _query_names(handler: Any, in_path: tuple[str, ...]) -> dict[str, str]:
    model = handler.create_kwargs_model(dict.fromkeys(in_path))
    return _by_letters(parameter.field_alias for parameter in model.expected_query_params)


@lru_cache(64)
def _body_type(handler: Any) -> inspect.Type:
    return inspect.type_info(handler.parsed_data_field.annotation)
