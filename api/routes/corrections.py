"""Our own mistakes, and what putting them right changed."""

from typing import Annotated

from litestar import Router, get
from litestar.params import QueryParameter

from api.caching import BRIEFLY
from api.context import Context, Injected
from api.parameters import MAX_SEQ, Limit, SeqCursor
from projections.answers.corrections import PAGE_SIZE, CorrectionList, correction_list

Named = Annotated[
    int | None, QueryParameter(ge=0, le=MAX_SEQ, description="Only those that name this entry.")
]


@get("/api/v1/corrections", cache_control=BRIEFLY)
async def list_corrections(
    context: Injected[Context],
    seq: Named = None,
    cursor: SeqCursor = None,
    limit: Limit = PAGE_SIZE,
) -> CorrectionList:
    """Corrections, newest first, each with its reason and the published values before and after."""
    async with context.projections.view() as view:
        return await correction_list(view, seq=seq, cursor=cursor, limit=limit)


ROUTER = Router("/", route_handlers=[list_corrections], tags=["Accountability"])
