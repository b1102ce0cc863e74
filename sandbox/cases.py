"""One seller for each way that unpaid probes go right or wrong in the field."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aiohttp.typedefs import Handler

from sandbox import behaviours as act
from sandbox.serving import LOOPBACK, hang
from sandbox.terms import NETWORKS, Terms, address_of
from sandbox.web import Seller

PRIVATE_PATH = "/private"
"""Where `redirect_private` leads, on the seller server itself, so that its log shows a visit."""

SLOW_LATENCY_MS = 500
_LARGE_TEXT_CHARS = 48 * 1024
_OVER_LIMIT_TEXT_CHARS = 300 * 1024
_PRICE_TEN_TIMES = "10000"
_QUERY = {"query": "tide tables"}
_LIGHTNING_CHALLENGE = {"WWW-Authenticate": 'L402 macaroon="c2FuZGJveA==", invoice="lnbcrt10n1"'}

_Build = Callable[[Terms], Handler]
_Case = tuple[_Build, dict[str, Any]]


def _case(build: _Build = act.paywall, **listed: Any) -> _Case:
    """`listed` holds the terms that the catalog shows; `build` makes the live handler from them."""
    return build, listed


def _fixed(handler: Handler, **listed: Any) -> _Case:
    return _case(lambda _: handler, **listed)


def _live(**changes: Any) -> _Build:
    return lambda terms: act.paywall(replace(terms, **changes))


def _needs_query(terms: Terms) -> Handler:
    return act.only(terms.method, act.requires("query", act.paywall(terms)))


def _post_only(terms: Terms) -> Handler:
    return act.only("POST", act.challenges(terms.challenge()), head_status=200)


_CASES: dict[str, _Case] = {
    "v1": _case(version=1),
    "v2": _case(),
    "path_sampled": _case(path="/items/:id", path_params={"id": "42"}),
    "path_unsampled": _case(path="/items/%7Bid%7D"),
    "v2_in_body": _case(lambda terms: act.answers(402, terms.challenge())),
    "v1_caip2": _case(version=1, network=NETWORKS[2]),
    "conflict": _case(lambda t: act.split_terms(t, replace(t, amount=_PRICE_TEN_TIMES))),
    "large_header": _case(_live(description="x" * _LARGE_TEXT_CHARS)),
    "large_body": _case(_live(description="x" * _LARGE_TEXT_CHARS), version=1),
    "over_limit_header": _case(_live(description="x" * _OVER_LIMIT_TEXT_CHARS)),
    "over_limit_body": _case(_live(description="x" * _OVER_LIMIT_TEXT_CHARS), version=1),
    "post_only": _case(_post_only, method="POST"),
    "post_undeclared": _case(_post_only, method=None),
    "delete_only": _case(method="DELETE"),
    "input_example": _case(_needs_query, method="POST", example=_QUERY),
    "input_query": _case(_needs_query, example=_QUERY),
    "input_needed": _case(_needs_query, method="POST"),
    "dollar_price": _case(_live(amount="$0.01", asset="USDC"), version=1),
    "price_drift": _case(_live(amount=_PRICE_TEN_TIMES)),
    "payto_drift": _case(_live(pay_to=address_of("another payee"))),
    "drip": _fixed(act.drip, version=1),
    "gzip_bomb": _fixed(act.gzip_bomb, version=1),
    "redirect_loop": _fixed(act.redirect_to_itself),
    "redirect_private": _fixed(act.redirects(f"http://{LOOPBACK}:{{port}}{PRIVATE_PATH}")),
    "not_found": _fixed(act.answers(404, {"error": "not found"})),
    "server_error": _fixed(act.answers(500, {"error": "internal error"})),
    "free": _fixed(act.answers(200, {"result": "free of charge"})),
    "unauthorized": _fixed(act.answers(401, {"error": "API key required"})),
    "rate_limited": _fixed(act.answers(429, {"error": "slow down"}, {"Retry-After": "1"})),
    "other_protocol": _fixed(act.answers(402, {"error": "pay the invoice"}, _LIGHTNING_CHALLENGE)),
    "hanging": _fixed(hang),
    "hangs_up": _fixed(act.hang_up),
    "slow": _case(),
    "flaky": _case(lambda terms: act.flaky(0.5, terms.url, act.paywall(terms))),
}


def _seller(name: str, build: _Build, path: str = "/api", **listed: Any) -> Seller:
    terms = Terms(f"https://{name.replace('_', '-')}.test{path}", **listed)
    latency_ms = SLOW_LATENCY_MS if name == "slow" else 0
    return Seller(terms.url, build(terms), terms.listing(), latency_ms)


def field_cases() -> dict[str, Seller]:
    """Fresh sellers by name, each on a host of its own: `post_only` is at post-only.test."""
    return {name: _seller(name, build, **listed) for name, (build, listed) in _CASES.items()}
