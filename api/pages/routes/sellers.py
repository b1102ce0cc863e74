"""One host's page."""

from litestar import get
from litestar.params import FromPath

from api.context import Injected
from api.errors import not_found
from api.pages.site import Page, Visit
from api.parameters import MAX_SEQ, Before, Cursor, host_named
from api.rendering import BRIEFLY
from projections.answers.dealings import dealings_with
from projections.answers.directory import PAGE_SIZE
from projections.answers.sellers import seller_answer
from projections.folds.endpoints import ENDPOINTS


@get("/seller/{host:str}", cache_control=BRIEFLY)
async def seller(
    visit: Injected[Visit], host: FromPath[str], cursor: Cursor = None, before: Before = MAX_SEQ
) -> Page:
    host = host_named(host)
    async with visit.view() as view:
        if not (answer := await seller_answer(view, host, cursor=cursor, limit=PAGE_SIZE)):
            raise not_found("We track no endpoint on this host. Subdomains are other hosts.")
        states = await view.get_many(ENDPOINTS, [row.id for row in answer.endpoints])
        dealings = await dealings_with(view, "host", host, before)
    return visit.page(
        "seller.html", stamp=answer, seller=answer, states=states, dealings=dealings, cursor=cursor
    )


HANDLERS = [seller]
