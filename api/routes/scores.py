"""Decisions, tiers, listings and the composite score, which is sold once an address is set."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote

import msgspec
from litestar import Response, Router, get, post
from litestar.params import JSONBody, QueryParameter
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import UNSET

from api.challenges import Challenge, Decisions, judge
from api.context import Context, Injected
from api.decision_board import DecisionBoard
from api.errors import AnyRequest, invalid_request, not_found
from api.parameters import NOT_COUNTED, Text, Url, UrlInPath, url_in_path
from api.rendering import AN_HOUR, BRIEFLY, SVG, badge, stamp_headers
from api.scorecards import (
    SignedDecision,
    SignedListings,
    SignedQuality,
    signed_listings,
    signed_quality,
)
from api.selling import Till
from api.tier_board import TierBoard
from projections.answers.decisions import GivenQuote
from projections.answers.lookup import find_endpoint
from projections.answers.quality import quality_answer
from projections.answers.stamp import Part, Stamped, stamp
from projections.answers.tiers import Service, TierAnswer, services
from projections.rules.terms import MIN_DAYS, MIN_PURCHASES, Quality, Tier
from projections.rules.urls import MAX_URL_CHARS, BadUrl

MAX_TERM_CHARS = 256
_AMOUNT = "^[0-9]{1,78}$"

Term = Annotated[str | None, QueryParameter(max_length=MAX_TERM_CHARS)]
Amount = Annotated[
    str | None,
    QueryParameter(
        pattern=_AMOUNT, description="In atomic units, as in the offer: 0.01 USDC is 10000."
    ),
]

_COLOURS = {"gold": "#8a6d00", "ok": "#1f6f43", "avoid": "#b3261e", "unrated": "#616161"}

MAX_SERVICES = 50

_JSON = (b"content-type", b"application/json")
_CACHED = (b"cache-control", AN_HOUR.to_header().encode())
_encode = msgspec.json.Encoder().encode

_SOLD = {"errors": {402: "This deployment sells scores. The terms are in `PAYMENT-REQUIRED`."}}


async def _decision_at_hand(scope: Scope) -> SignedDecision | None:
    """For a query that the handler's own checks would all pass. It words the refusals."""
    asked = dict(parse_qsl(scope["query_string"].decode("latin-1")))
    url = asked.pop("url", "")
    if (
        not 0 < len(url) <= MAX_URL_CHARS
        or max(map(len, asked.values()), default=0) > MAX_TERM_CHARS
    ):
        return None
    if not re.fullmatch(_AMOUNT, asked.get("amount", "0")):
        return None
    board: DecisionBoard = scope["litestar_app"].state["decision_board"]
    return await board.signed(url, msgspec.convert(asked, GivenQuote))


async def _tier_at_hand(scope: Scope) -> TierAnswer | None:
    """For a URL that is spelled as it is listed."""
    board: TierBoard = scope["litestar_app"].state["tier_board"]
    return board.at_hand(unquote(scope["raw_path"].removeprefix(b"/tier/")))


def _short_cut(
    app: ASGIApp,
    find: Callable[[Scope], Awaitable[object]],
    headers: Sequence[tuple[bytes, bytes]] = (),
) -> ASGIApp:
    """Answers what `find` can, since calling a handler costs more than all the rest."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or (found := await find(scope)) is None:
            return await app(scope, receive, send)
        body = _encode(found)
        sent = [_JSON, *headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": sent})
        return await send({"type": "http.response.body", "body": body, "more_body": False})

    return answer


@get("/api/v1/decision", middleware=[partial(_short_cut, find=_decision_at_hand)])
async def get_decision(
    decision_board: Injected[DecisionBoard],
    url: Url,
    payTo: Term = None,  # named as on the wire, since errors give this name
    amount: Amount = None,
    network: Term = None,
    asset: Term = None,
    scheme: Term = None,
    transferMethod: Term = None,
) -> SignedDecision:
    """ALLOW, WARN or BLOCK for paying this quote at this URL, with reasons and evidence, signed."""
    quote = GivenQuote(payTo, amount, network, asset, scheme or UNSET, transferMethod or UNSET)
    return await decision_board.signed(url, quote)


@post("/api/v1/decisions", status_code=200)
async def post_decisions(
    context: Injected[Context], decision_board: Injected[DecisionBoard], data: JSONBody[Challenge]
) -> Decisions:
    """One signed decision for each offer of a challenge, in order. It writes nothing."""
    return await judge(context, decision_board, data)


@get("/badge/{url:path}", media_type=SVG, cache_control=AN_HOUR)
async def get_tier_badge(
    request: AnyRequest, context: Injected[Context], url: UrlInPath
) -> Response[str]:
    """The tier, or the progress toward one. Put `.svg` after the URL."""
    async with context.projections.view() as view:
        endpoint = await find_endpoint(view, url_in_path(request, "/badge/", ".svg"))
    if endpoint is None:
        raise not_found("The ledger knows no endpoint at this URL.")
    scores = endpoint.quality(view.as_of)
    return badge("probelog", standing_of(scores), _COLOURS[scores.tier])


def standing_of(scores: Quality) -> str:
    if scores.tier != "unrated" or scores.withheld:
        return scores.tier
    if scores.attempts < MIN_PURCHASES:
        return f"unrated {scores.attempts}/{MIN_PURCHASES}"
    return f"unrated {scores.days}/{MIN_DAYS} days"


class TierRow(Part, frozen=True):
    service: str  # as it was asked for
    tier: Literal[Tier, "unknown"]


class Tiers(Stamped, frozen=True):
    tiers: list[TierRow]


@get(
    "/tier/{url:path}",
    cache_control=AN_HOUR,
    middleware=[partial(_short_cut, find=_tier_at_hand, headers=[_CACHED])],
)
async def get_tier(
    request: AnyRequest, tier_board: Injected[TierBoard], url: UrlInPath
) -> TierAnswer:
    """One endpoint's tier and L0 verdict. 404 until a purchase from it has counted."""
    if (tier := await tier_board.find(url_in_path(request, "/tier/"))) is None:
        raise not_found(NOT_COUNTED)
    return tier


@get("/tiers", cache_control=BRIEFLY)
async def get_tiers(
    request: AnyRequest,
    context: Injected[Context],
    tier_board: Injected[TierBoard],
    services: Annotated[str, QueryParameter(description="Percent-encoded URLs, between commas.")],
) -> Tiers:
    """Up to 50 tiers, in the order asked for. `unknown` stands where `/tier` gives 404."""
    rows = []
    for url in _split_then_decoded(request.scope["query_string"]):
        try:
            found = await tier_board.find(url)
        except BadUrl:
            found = None
        rows.append(TierRow(service=url, tier=found.tier if found else "unknown"))
    async with context.projections.view() as view:
        return Tiers(tiers=rows, **stamp(view))


def _split_then_decoded(query: bytes) -> list[str]:
    """In this order, so that a URL may hold a comma."""
    pairs = (pair.partition(b"=") for pair in query.split(b"&"))
    urls = [url for name, _, value in pairs if name == b"services" for url in value.split(b",")]
    if not 0 < len(urls := list(filter(None, urls))) <= MAX_SERVICES:
        raise invalid_request(f"services: give 1 to {MAX_SERVICES} URLs, between commas.")
    return [unquote(url) for url in urls]


@get("/api/services", cache_control=BRIEFLY)
async def get_services(context: Injected[Context]) -> Response[list[Service]]:
    """Every endpoint that we buy from, best first."""
    async with context.projections.view() as view:
        return Response(await services(view), headers=stamp_headers(view))


@get("/score/{url:path}", opt=_SOLD)
async def get_score(
    request: AnyRequest, context: Injected[Context], till: Injected[Till | None], url: UrlInPath
) -> Response[SignedQuality]:
    """One endpoint's composite score, signed. 404 until a purchase from it has counted."""
    return await _score(request, context, till, url_in_path(request, "/score/"))


@get("/score", opt=_SOLD)
async def get_score_by_query(
    request: AnyRequest,
    context: Injected[Context],
    till: Injected[Till | None],
    service: Text = None,
) -> Response[SignedQuality]:
    """The same, with the endpoint's URL as `service`. Catalogs list this form."""
    if service is not None:
        return await _score(request, context, till, service)
    if till and "payment-signature" not in request.headers:
        raise await till.ask(request, context)  # a catalog's crawler sends no input
    raise invalid_request("service: give the endpoint's URL.")


async def _score(
    request: AnyRequest, context: Context, till: Till | None, url: str
) -> Response[SignedQuality]:
    """The charge comes last, so that no miss or error is paid for."""
    async with context.projections.view() as view:
        answer = await quality_answer(view, url)
    if answer is None:
        raise not_found(NOT_COUNTED)
    signed = await signed_quality(answer, context.notary)
    return Response(signed, headers=await till.charge(request, context) if till else None)


@get("/api/v1/listings")
async def get_listings(context: Injected[Context], url: Url) -> SignedListings:
    """The tracked URLs on the path that this URL means, signed. Leave your own query out."""
    return await signed_listings(context, url)


ROUTER = Router(
    "/",
    route_handlers=[
        get_decision,
        post_decisions,
        get_tier_badge,
        get_listings,
        get_score,
        get_score_by_query,
        get_tier,
        get_tiers,
        get_services,
    ],
    tags=["Scores"],
)
