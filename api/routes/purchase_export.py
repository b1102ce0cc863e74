"""Every purchase, as CSV."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable
from typing import Annotated

from litestar import Router, get
from litestar.params import QueryParameter
from litestar.response import Stream

from api.context import Context, Injected
from api.rendering import stamp_headers
from ledger.days import DAY_MS
from ledger.errors import StorageError
from projections.answers.purchases import PurchaseRow, purchase_rows
from projections.store.view import NotReady

ROWS_PER_READ = 500
INCOMPLETE = "Incomplete: the service could not read further. Download it again."

Days = Annotated[
    int | None, QueryParameter(ge=1, le=36_500, description="Only those of the last so many days.")
]

# Also after a semicolon or a tab, where a spreadsheet in another locale begins a cell.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@])")


@get("/api/v1/observatory/export.csv", media_type="text/csv")
async def export_purchases(context: Injected[Context], days: Days = None) -> Stream:
    """Every purchase, oldest first. No cell runs as a formula."""
    ledger = context.ledger
    start = await ledger.size_before(ledger.clock() - days * DAY_MS) if days else 0
    async with context.projections.view() as view:
        headers = {"Content-Disposition": 'attachment; filename="purchases.csv"'}
    return Stream(_pages(context, start, view.size), headers=headers | stamp_headers(view))


async def _pages(context: Context, start: int, size: int) -> AsyncIterator[str]:
    """A view for each page, since a slow reader must not hold a snapshot open."""
    yield as_csv([PurchaseRow._fields])
    after = start - 1
    while True:
        try:
            async with context.projections.view() as view:
                rows = await purchase_rows(view, after=after, before=size, limit=ROWS_PER_READ)
        except (StorageError, NotReady):  # the status has been sent, so only the file can say it
            yield as_csv([[INCOMPLETE]])
            return
        if not rows:
            return
        yield as_csv(rows)
        after = rows[-1].seq


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    if isinstance(cell, bool):
        return str(cell).lower()
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell


ROUTER = Router("/", route_handlers=[export_purchases], tags=["Endpoints"])
