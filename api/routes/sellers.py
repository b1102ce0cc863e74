"""Sellers: a host's record, getting listed, and signing a sample request."""

from typing import Annotated

from litestar import Response, Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody, PathParameter, QueryParameter

from api.accountability.desk import Desk
from api.accountability.samples import SampleAccepted, SampleForm, accept_sample, sample_to_sign
from api.accountability.signatures import SIGNATURE_ERRORS, ToSign
from api.accountability.submissions import Submission, submission_of, submit
from api.context import Context, Injected
from api.edge.front import CLIENT
from api.errors import AnyRequest, not_found
from api.parameters import Cursor, Limit, host_named
from api.rendering import BRIEFLY
from probers.outbound.client import Outbound
from projections.answers.endpoints import PAGE_SIZE
from projections.answers.sellers import SellerAnswer, seller_answer
from projections.answers.stamp import Part

Host = Annotated[str, PathParameter(description="Such as api.example.com.")]
_BAD_SAMPLE = {
    **SIGNATURE_ERRORS,
    403: "The endpoint does not ask to pay the signer.",
    404: "The URL means no listed endpoint.",
    422: "The endpoint did not answer the sample with a challenge.",
}


class Submitted(Part, frozen=True):
    url: str


@get("/sellers/{host:str}", cache_control=BRIEFLY)
async def get_seller(
    context: Injected[Context], host: Host, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> SellerAnswer:
    """One host's totals, its payees, and its endpoints with the worst first."""
    host = host_named(host)
    async with context.projections.view() as view:
        if not (answer := await seller_answer(view, host, cursor=cursor, limit=limit)):
            raise not_found("We track no endpoint on this host.")
        return answer


@post("/submissions", status_code=202, opt={"errors": {403: "The host is excluded."}})
async def post_submission(
    desk: Injected[Desk],
    router_outbound: Injected[Outbound],
    request: AnyRequest,
    data: JSONBody[Submitted],
) -> Response[Submission]:
    """Asks us to list an endpoint, or what an origin's discovery documents name."""
    made = await submit(desk, router_outbound, str(request.scope.get(CLIENT)), data.url)
    return Response(made, headers={"Location": made.status_url})


@get("/submissions/{id:str}")
async def get_submission(desk: Injected[Desk], id: FromPath[str]) -> Submission:
    """What a submission listed, and why anything was not."""
    return await submission_of(desk, id)


@get("/samples/message", opt={"errors": _BAD_SAMPLE})
async def get_sample_message(
    desk: Injected[Desk],
    wallet: FromQuery[str],
    url: FromQuery[str],
    method: FromQuery[str | None] = None,
    content: Annotated[str | None, QueryParameter(name="body")] = None,
) -> ToSign:
    """The message by which a payee gives an endpoint a sample request. It writes nothing."""
    return await sample_to_sign(desk, SampleForm(wallet, url, method, content))


@post("/samples", opt={"errors": _BAD_SAMPLE})
async def post_sample(
    desk: Injected[Desk], router_outbound: Injected[Outbound], data: JSONBody[SampleForm]
) -> SampleAccepted:
    """Publishes a signed sample. We then probe and buy with it, and judge it as declared."""
    return await accept_sample(desk, router_outbound, data)


ROUTER = Router(
    "/api/v1",
    route_handlers=[get_seller, post_submission, get_submission, get_sample_message, post_sample],
    tags=["Sellers"],
)
