"""Liveness rankings, plain and signed."""

from litestar import Router, get
from msgspec.structs import asdict

from api.context import Context, Injected
from api.parameters import Cursor, Limit, Text
from api.rendering import BRIEFLY
from api.selections import Words, search_text
from ledger.storage.keyring import signature_of
from projections.answers.endpoints import MAX_PAGE_SIZE
from projections.answers.rankings import Ranking, Rankings, rankings, scorecard_payload
from projections.answers.recommendations import DEFAULT_LIMIT, Recommendations, recommendations
from projections.answers.stamp import Stamped, stamp


class SignedRanking(Ranking, frozen=True, kw_only=True):
    signed_payload: str
    signature: str
    signature_alg: str
    cosignatures: list[str]


class SignedRankings(Stamped, frozen=True):
    success: bool
    data: list[SignedRanking]
    next_cursor: str | None


@get("/rankings", cache_control=BRIEFLY)
async def get_rankings(
    context: Injected[Context],
    capability: Text = None,
    cursor: Cursor = None,
    limit: Limit = MAX_PAGE_SIZE,
) -> Rankings:
    """Listed endpoints by liveness, best first."""
    async with context.projections.view() as view:
        return await rankings(view, capability=_named(capability), cursor=cursor, limit=limit)


@get("/rankings/paid", cache_control=BRIEFLY)
async def get_signed_rankings(
    context: Injected[Context],
    capability: Text = None,
    cursor: Cursor = None,
    limit: Limit = MAX_PAGE_SIZE,
) -> SignedRankings:
    """The same rows, free of charge, each with a signed scorecard."""
    async with context.projections.view() as view:
        page = await rankings(view, capability=_named(capability), cursor=cursor, limit=limit)
    head = await context.notary.head(view.size)

    def signed(row: Ranking) -> SignedRanking:
        payload = scorecard_payload(row, head, page.as_of, page.rules_version)
        return SignedRanking(**asdict(row), **signature_of(payload, context.notary.keys))

    rows = [signed(row) for row in page.data]
    return SignedRankings(success=True, data=rows, next_cursor=page.next_cursor, **stamp(view))


@get("/api/recommend", cache_control=BRIEFLY)
async def get_recommendations(
    context: Injected[Context], q: Words = None, limit: Limit = DEFAULT_LIMIT
) -> Recommendations:
    """The best results of a search, the scored apart from the others. None is a BLOCK."""
    async with context.projections.view() as view:
        return await recommendations(view, search_text(q), limit)


def _named(capability: str | None) -> str | None:
    return capability and capability.strip().lower()


ROUTER = Router(
    "/", route_handlers=[get_rankings, get_signed_rankings, get_recommendations], tags=["Rankings"]
)
