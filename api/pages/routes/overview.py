"""The front page, its search box, and the figures of the whole catalog."""

import re
from typing import get_args

from litestar import get
from litestar.params import FromQuery
from litestar.response import Redirect

from api.context import Context, Injected
from api.errors import not_found
from api.pages import charts
from api.pages.formats import link, percent, seller
from api.pages.site import Page, Visit
from api.pages.wording import CHANGES_OF_LISTING, PROBES, PURCHASES
from api.rendering import BRIEFLY
from ledger.entries import decode_entry
from ledger.text import clean
from projections.answers.daily import Activity, DayCoverage
from projections.answers.directory import Selection, delivering
from projections.answers.endpoints import rows_of
from projections.answers.lookup import find_pasted, tracked_host
from projections.answers.purchases import entry_of_transaction
from projections.folds.digests import DIGESTS, SealedDay
from projections.folds.endpoints import ENDPOINTS
from projections.rules.facts import Outcome
from projections.rules.networks import BASE58, wallet_spelled
from projections.rules.urls import MAX_URL_CHARS, endpoint_id
from projections.store.view import View

FRONT_ROWS = 6
_OUTCOMES = sorted((*get_args(Outcome), "retracted"), key=lambda kind: kind != "delivered")


@get("/", cache_control=BRIEFLY)
async def front(visit: Injected[Visit]) -> Page:
    async with visit.view() as view:
        state, days = await visit.site.totals(view)
        best = await rows_of(view, await delivering(view, Selection(), FRONT_ROWS))
        anchor, as_of = await _latest_anchor(view), view.as_of
    today = max(days.probes)
    newest = await visit.context.ledger.read_raw(
        0, state.ledger_size, limit=FRONT_ROWS, newest=True
    )
    return visit.page(
        "front.html",
        stamp=state,
        state=state,
        today=today,
        probes=days.probes[today],
        purchases=days.purchases[today],
        best=best,
        as_of=as_of,
        anchor=anchor,
        entries=[decode_entry(raw) for _, raw in newest],
    )


async def _latest_anchor(view: View) -> SealedDay | None:
    """The newest day that is in a block, else the newest that is sealed."""
    rows = await view.select(
        f"SELECT key FROM {view.table(DIGESTS)}"
        " ORDER BY status IN ('attested', 'verified') DESC, key DESC LIMIT 1"
    )
    return await view.get(DIGESTS, rows[0][0]) if rows else None


@get("/search")
async def search(context: Injected[Context], q: FromQuery[str] = "") -> Redirect:
    async with context.projections.view() as view:
        return Redirect(await _place_of(view, clean(q, MAX_URL_CHARS)))


async def _place_of(view: View, typed: str) -> str:
    lower = typed.lower()
    in_hex = re.fullmatch("(0x)?[0-9a-f]{64}", lower)
    if in_hex or re.fullmatch(f"{BASE58}{{86,88}}", typed):
        tx_hash = f"0x{lower[-64:]}" if in_hex else typed
        if (seq := await entry_of_transaction(view, tx_hash)) is None:
            raise not_found(
                "No entry records this transaction. The ledger holds our own purchases, and the "
                "payments that were routed through us or attested to us."
            )
        return f"/ledger/{seq}"
    if re.fullmatch("[0-9a-f]{32}", lower) and await view.get(ENDPOINTS, lower) is not None:
        return f"/observatory/e/{lower}"
    if numbered := re.fullmatch(r"(#|entry\s*#?|agent\s*#?|)([0-9]{1,78})", lower):
        return f"/{'ledger' if numbered[1].startswith(('#', 'e')) else 'agent'}/{int(numbered[2])}"
    if wallet := wallet_spelled(typed):
        return f"/payee/{wallet}"
    host, found = await tracked_host(view, typed), await find_pasted(view, typed)
    if host and not (found and "://" in typed):
        return seller(host)
    if found:
        return f"/observatory/e/{endpoint_id(found.url)}"
    return link("/observatory", q=typed, show="all" if typed else None)


@get("/observatory/state", cache_control=BRIEFLY)
async def by_chain(visit: Injected[Visit]) -> Page:
    async with visit.view() as view:
        state, days = await visit.site.totals(view)
        drawn = _charts(days, await visit.site.coverage(view))
    return visit.page("state.html", stamp=state, state=state, charts=drawn)


@get("/analytics", cache_control=BRIEFLY)
async def analytics(visit: Injected[Visit]) -> Page:
    async with visit.view() as view:
        state, days = await visit.site.totals(view)
        drawn = _charts(days, await visit.site.coverage(view))
    return visit.page("analytics.html", stamp=state, state=state, days=days, charts=drawn)


def _charts(days: Activity, coverage: dict[str, DayCoverage]) -> dict[str, charts.Chart]:
    def entries_of(*types: str) -> charts.Href:
        return lambda day: link("/ledger", type=",".join(types), day=day)

    sealed = days.entries.items()
    listings = {
        day: {name.partition(".")[2]: types.get(name, 0) for name in CHANGES_OF_LISTING}
        for day, types in sealed
    }
    shares = {day: c.sampled / c.listed if c.listed else None for day, c in coverage.items()}
    return {
        "coverage": charts.line(
            {day: share and 100 * share for day, share in shares.items()},
            "%",
            entries_of(PROBES),
            top=100,
            labels={
                day: f"{percent(shares[day])}, {c.sampled:,} of {c.listed:,} listed"
                for day, c in coverage.items()
            },
        ),
        "probes": charts.bars(
            days.probes, ("pass", "fail", "unverified", "blind"), entries_of(PROBES)
        ),
        "purchases": charts.bars(days.purchases, _OUTCOMES, entries_of(PURCHASES)),
        "listings": charts.bars(
            listings, ("listed", "relisted", "delisted"), entries_of(*CHANGES_OF_LISTING)
        ),
        "entries": charts.bars(
            {day: {"entries": sum(types.values())} for day, types in sealed},
            ("entries",),
            entries_of(),
        ),
    }


HANDLERS = [front, search, by_chain, analytics]
