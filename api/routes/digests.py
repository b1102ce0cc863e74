"""Sealed days."""

from litestar import Response, Router, get

from api.caching import BRIEFLY
from api.context import Context, Injected
from api.rendering import stamp_headers
from projections.answers.digests import DigestAnswer, digest_list


@get("/api/digests", cache_control=BRIEFLY)
async def list_digests(context: Injected[Context]) -> Response[list[DigestAnswer]]:
    """Every sealed day with the state of its anchors, newest first."""
    async with context.projections.view() as view:
        return Response(await digest_list(view), headers=stamp_headers(view))


ROUTER = Router("/", route_handlers=[list_digests], tags=["Ledger"])
