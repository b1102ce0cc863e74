"""Sellers: a host's record."""

from typing import Annotated

from litestar import Router, get
from litestar.params import PathParameter

from api.context import Context, Injected
from api.errors import not_found
from api.parameters import Cursor, Limit, endpoint_url
from api.rendering import BRIEFLY
from projections.answers.endpoints import PAGE_SIZE
from projections.answers.sellers import SellerAnswer, seller_answer
from projections.rules.urls import host_of

Host = Annotated[str, PathParameter(description="Such as api.example.com.")]


@get("/sellers/{host:str}", cache_control=BRIEFLY)
async def get_seller(
    context: Injected[Context], host: Host, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> SellerAnswer:
    """One host's totals, its payees, and its endpoints with the worst first."""
    host = host_of(endpoint_url(f"https://{host.strip()}", "host"))
    async with context.projections.view() as view:
        if not (answer := await seller_answer(view, host, cursor=cursor, limit=limit)):
            raise not_found("We track no endpoint on this host.")
        return answer


ROUTER = Router("/api/v1", route_handlers=[get_seller], tags=["Sellers"])
