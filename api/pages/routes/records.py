"""What the operator answers for: accuracy, corrections, its own acts, and the feed of them."""

from litestar import get

from api.caching import BRIEFLY
from api.context import Context, Injected
from api.errors import AnyRequest
from api.pages.entry_lists import entry_list
from api.pages.site import Page, Site
from api.pages.wording import OPERATOR_ACTS
from api.parameters import SeqCursor
from ledger.entries import decode_entry
from projections.answers.corrections import correction_list

CORRECTIONS_SHOWN = 20
FEED_ENTRIES_PER_KIND = 30
# Read apart, so that a day of many delistings cannot push a correction out of the feed.
FEED_KINDS = (
    ("correction.issued",),
    ("override.added", "override.removed"),
    ("endpoint.delisted",),
    ("day.sealed",),
)


@get("/accuracy", cache_control=BRIEFLY)
async def accuracy(request: AnyRequest, context: Injected[Context], site: Injected[Site]) -> Page:
    async with context.projections.view() as view:
        answer = await site.accuracy(view)
    return site.page(request, "accuracy.html", stamp=answer, accuracy=answer)


@get("/corrections", cache_control=BRIEFLY)
async def corrections(
    request: AnyRequest, context: Injected[Context], site: Injected[Site], cursor: SeqCursor = None
) -> Page:
    async with context.projections.view() as view:
        answer = await correction_list(view, cursor=cursor, limit=CORRECTIONS_SHOWN)
    return site.page(request, "corrections.html", stamp=answer, answer=answer)


@get("/operator-log", cache_control=BRIEFLY)
async def operator_log(
    request: AnyRequest, context: Injected[Context], site: Injected[Site], before: SeqCursor = None
) -> Page:
    found = await entry_list(context, ",".join(OPERATOR_ACTS), before=before)
    return site.page(request, "operator_log.html", **found._asdict())


@get("/feed.xml", cache_control=BRIEFLY)
async def feed(request: AnyRequest, context: Injected[Context], site: Injected[Site]) -> Page:
    rows = await context.ledger.read_raw(limit=1)
    for types in FEED_KINDS:
        rows += await context.ledger.read_raw(types=types, limit=FEED_ENTRIES_PER_KIND, newest=True)
    entries = [decode_entry(raw) for _, raw in sorted(rows, reverse=True)]
    return site.page(request, "feed.xml", entries=entries[:-1], updated=entries[0].at)


HANDLERS = [accuracy, corrections, operator_log, feed]
