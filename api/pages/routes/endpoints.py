"""The observatory, the leaderboard and one endpoint's page."""

from collections import Counter
from typing import Literal

from litestar import get
from litestar.params import FromPath, FromQuery
from msgspec.structs import replace

from api.context import Injected
from api.diagnosis.findings import diagnose, misses
from api.errors import not_found
from api.pages import charts
from api.pages.formats import is_usdc, link
from api.pages.site import Page, Visit
from api.pages.standings import claimed_standings
from api.pages.wording import PROBES
from api.parameters import MAX_SEQ, Before, Text
from api.rendering import BRIEFLY
from api.selections import SELECTION, ListCursor, arguments_of
from ledger.entries import decode_entry
from ledger.events.payments import PaymentRefused
from ledger.text import clean
from projections.answers.daily import MAX_HISTORY_ENTRIES, EndpointDay, endpoint_days
from projections.answers.decisions import GivenQuote, decision_for
from projections.answers.directory import Selection, count, find
from projections.answers.disputed import disputes_of
from projections.answers.endpoints import endpoint_answer, rows_of
from projections.answers.lookup import tracked_host
from projections.answers.quality import quality_of
from projections.answers.rules import adoptions
from projections.answers.stamp import stamp
from projections.folds.endpoints import ENDPOINTS
from projections.rules import terms
from projections.rules.capability import CAPABILITIES
from projections.rules.networks import USDC_DECIMALS
from projections.rules.words import terms_of

PURCHASES_SHOWN = 20
HIDDEN_SHOWN = 5


@get(["/observatory", "/leaderboard"], cache_control=BRIEFLY, dependencies=SELECTION)
async def endpoints(
    visit: Injected[Visit],
    selection: Injected[Selection],
    cursor: ListCursor = None,
    start: Before = 0,
) -> Page:
    """The two differ in their columns. `start` only numbers the rows."""
    chosen = replace(selection, show=selection.show or "listed", sort=selection.sort or "relevance")
    async with visit.view() as view:
        found, total = await find(view, chosen, cursor), await count(view, chosen)
        # Where filters hide every close fit of a search, the page shows what they hide.
        hidden, near = list[str](), None
        if chosen.q and not cursor and found.loose.issuperset(found.keys):
            others = await find(view, chosen.unfiltered, limit=HIDDEN_SHOWN)
            hidden = [key for key in others.keys if not (found.keys and key in others.loose)]
            # For a URL that we lack, it shows its host's endpoints.
            if not others.keys and (near := await tracked_host(view, chosen.q, any_path=True)):
                on_host = Selection(host=near, sort="relevance")
                hidden = (await find(view, on_host, limit=HIDDEN_SHOWN)).keys
        rows, hidden_rows = await rows_of(view, found.keys), await rows_of(view, hidden)
        (state, _), stamped, as_of = await visit.site.totals(view), stamp(view), view.as_of
    return visit.page(
        "leaderboard.html" if "leaderboard" in visit.request.scope["path"] else "observatory.html",
        stamp=stamped,
        state=state,
        found=found,
        total=total,
        rows=rows,
        hidden=hidden_rows,
        near=near,
        wordless=not terms_of(chosen.q or ""),
        by_merit=chosen.by_merit,
        capabilities=CAPABILITIES,
        query=arguments_of(selection),
        in_full=arguments_of(chosen),
        start=start if cursor else 0,
        as_of=as_of,
    )


@get("/leaderboard/{kind:str}", cache_control=BRIEFLY)
async def claimed(
    visit: Injected[Visit],
    kind: FromPath[str],
    q: Text = None,
    sort: FromQuery[Literal["score", "newest"]] = "score",
    start: Before = 0,
) -> Page:
    if kind not in ("payees", "agents"):
        raise not_found("The leaderboard has endpoints, payees and agents.")
    standings = await claimed_standings(visit.context, kind == "agents", q or "", sort, start)
    return visit.page("claimed.html", kind=kind, q=q, sort=sort, start=start, **standings._asdict())


@get("/observatory/e/{id:str}", cache_control=BRIEFLY)
async def endpoint(visit: Injected[Visit], id: FromPath[str], before: Before = MAX_SEQ) -> Page:
    key = clean(id, 64).lower()
    async with visit.view() as view:
        state, answer = await view.get(ENDPOINTS, key), await endpoint_answer(view, key)
        if state is None or answer is None:
            raise not_found("No endpoint has this id. Search for it by its URL.")
        decision, scores = await decision_for(view, state, GivenQuote()), quality_of(view, state)
        seqs = await view.history(ENDPOINTS, key, limit=MAX_HISTORY_ENTRIES, newest=True)
        adopted, findings = await adoptions(view), await diagnose(visit.context.ledger, view, state)
        disputes = await disputes_of(view, "endpoint", state.url)
    entries = [decode_entry(raw) for raw in await visit.context.ledger.pick_raw(seqs[::-1])]
    days = endpoint_days(entries, adopted, scores.ts, whole=len(seqs) < MAX_HISTORY_ENTRIES)
    earlier = [purchase for purchase in reversed(state.purchases) if purchase.seq < before]
    return visit.page(
        "endpoint.html",
        stamp=answer,
        endpoint=answer,
        state=state,
        decision=decision,
        scores=scores,
        rules=terms,
        outcomes=Counter(purchase.outcome for purchase in state.quality(scores.ts).counted),
        findings=findings,
        misses=await misses(visit.context.ledger, earlier[:PURCHASES_SHOWN]),
        purchases=earlier[:PURCHASES_SHOWN],
        more_purchases=len(earlier) > PURCHASES_SHOWN,
        refusal=next((e for e in reversed(entries) if isinstance(e.event, PaymentRefused)), None),
        corrections=sorted({c for e in entries if (c := getattr(e.event, "correction", None))}),
        disputes=disputes,
        charts=_charts(key, days),
    )


def _charts(key: str, days: dict[str, EndpointDay]) -> dict[str, charts.Chart]:
    def probes_on(day: str) -> str:
        return link("/ledger", endpoint=key, type=PROBES, day=day)

    def price(of_day: EndpointDay) -> float | None:
        amounts = [int(offer.amount) for offer in of_day.offers if is_usdc(offer)]
        return min(amounts) / 10**USDC_DECIMALS if amounts else None

    return {
        "probes": charts.bars(
            {day: d.verdicts for day, d in days.items()}, ("pass", "fail", "unverified"), probes_on
        ),
        "latency": charts.line({day: d.p50_ms for day, d in days.items()}, " ms", probes_on),
        "price": charts.line({day: price(d) for day, d in days.items()}, " USDC", probes_on),
        "score": charts.line(
            {day: d.composite for day, d in days.items()},
            "",
            lambda day: link(f"/observatory/e/{key}/counted", day=day),
            top=100,
        ),
    }


HANDLERS = [endpoints, claimed, endpoint]
