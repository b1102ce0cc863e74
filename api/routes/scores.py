"""The composite score, with its signed scorecard."""

from litestar import Router, get

from api.context import Context, Injected
from api.errors import AnyRequest, not_found
from api.parameters import NOT_COUNTED, Url, UrlInPath, url_in_path
from api.scorecards import SignedQuality, signed_quality
from projections.answers.quality import quality_answer


@get("/score/{url:path}")
async def get_score(
    request: AnyRequest, context: Injected[Context], url: UrlInPath
) -> SignedQuality:
    """One endpoint's composite score, signed. 404 until a purchase from it has counted."""
    return await _score(context, url_in_path(request, "/score/"))


@get("/score")
async def get_score_by_query(context: Injected[Context], service: Url) -> SignedQuality:
    """The same, with the URL in the query."""
    return await _score(context, service)


async def _score(context: Context, url: str) -> SignedQuality:
    async with context.projections.view() as view:
        answer = await quality_answer(view, url)
    if answer is None:
        raise not_found(NOT_COUNTED)
    return await signed_quality(answer, context.notary, context.scorecard_key)


ROUTER = Router("/", route_handlers=[get_score, get_score_by_query], tags=["Scores"])
