"""The composite score, with its signed scorecard. It is sold once the operator sets an address."""

from litestar import Response, Router, get

from api.context import Context, Injected
from api.errors import AnyRequest, invalid_request, not_found
from api.parameters import NOT_COUNTED, Text, UrlInPath, url_in_path
from api.scorecards import SignedQuality, signed_quality
from api.selling import Till
from projections.answers.quality import quality_answer


@get("/score/{url:path}")
async def get_score(
    request: AnyRequest, context: Injected[Context], till: Injected[Till | None], url: UrlInPath
) -> Response[SignedQuality]:
    """One endpoint's composite score, signed. 404 until a purchase from it has counted."""
    return await _score(request, context, till, url_in_path(request, "/score/"))


@get("/score")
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


ROUTER = Router(
    "/",
    route_handlers=[get_score, get_score_by_query],
    tags=["Scores"],
    opt={"errors": {402: "This deployment sells scores. The terms are in `PAYMENT-REQUIRED`."}},
)
