"""Endpoints, their history, and the state of the whole catalog."""

from typing import Annotated

from litestar import Router, get
from litestar.params import PathParameter
from msgspec.structs import asdict

from api.context import Context, Injected
from api.diagnosis.findings import Finding, diagnose
from api.errors import not_found
from api.event_feed import pick_page
from api.pages.wording import REASONS, Reasons
from api.parameters import Limit, SeqCursor, Text
from api.rendering import BRIEFLY, StoredEntry, verbatim
from api.selections import SELECTION, ListCursor
from projections.answers.directory import Selection
from projections.answers.endpoints import (
    PAGE_SIZE,
    EndpointAnswer,
    EndpointList,
    endpoint_answer,
    endpoint_list,
)
from projections.answers.lookup import find_endpoint
from projections.answers.stamp import Stamped, stamp
from projections.answers.state import ObservatoryState, observatory_state
from projections.folds.endpoints import ENDPOINTS
from projections.rules.urls import endpoint_id

EndpointId = Annotated[str, PathParameter(description="32 hex digits, from the list.")]
NO_SUCH_ID = "No endpoint has this id. Find one with /api/v1/endpoints?url=."


class EndpointHistory(Stamped, frozen=True):
    id: str
    url: str
    history: list[StoredEntry]
    next_cursor: str | None


class Diagnosis(Stamped, frozen=True):
    id: str
    url: str
    findings: list[Finding]


@get("/endpoints", dependencies=SELECTION)
async def list_endpoints(
    context: Injected[Context],
    selection: Injected[Selection],
    url: Text = None,
    cursor: ListCursor = None,
    limit: Limit = PAGE_SIZE,
) -> EndpointList:
    """Endpoints by id, or by relevance to `q`. With `url`, only the one that it means, if any."""
    async with context.projections.view() as view:
        if url is None:
            return await endpoint_list(view, cursor=cursor, limit=limit, **asdict(selection))
        found = await find_endpoint(view, url)
        answer = await endpoint_answer(view, endpoint_id(found.url)) if found else None
        return EndpointList(endpoints=[answer] if answer else [], next_cursor=None, **stamp(view))


@get("/endpoints/{id:str}")
async def get_endpoint(context: Injected[Context], id: EndpointId) -> EndpointAnswer:
    """One endpoint, with its verdicts and scores."""
    async with context.projections.view() as view:
        if not (answer := await endpoint_answer(view, id.lower())):
            raise not_found(NO_SUCH_ID)
        return answer


@get("/endpoints/{id:str}/history")
async def get_endpoint_history(
    context: Injected[Context], id: EndpointId, cursor: SeqCursor = None, limit: Limit = PAGE_SIZE
) -> EndpointHistory:
    """The entries about one endpoint, newest first."""
    key, before = id.lower(), int(cursor) if cursor else None
    async with context.projections.view() as view:
        if not (endpoint := await view.get(ENDPOINTS, key)):
            raise not_found(NO_SUCH_ID)
        seqs = await view.history(ENDPOINTS, key, before=before, limit=limit + 1, newest=True)
    rows, more = await pick_page(context.ledger, seqs, limit)
    return EndpointHistory(
        id=key,
        url=endpoint.url,
        history=[verbatim(entry) for _, entry in rows],
        next_cursor=str(rows[-1][0]) if more else None,
        **stamp(view),
    )


@get("/endpoints/{id:str}/diagnosis")
async def get_diagnosis(context: Injected[Context], id: EndpointId) -> Diagnosis:
    """What its seller should fix: each field or status, when we saw it, and whether it goes on."""
    async with context.projections.view() as view:
        if not (endpoint := await view.get(ENDPOINTS, id.lower())):
            raise not_found(NO_SUCH_ID)
        findings = await diagnose(context.ledger, view, endpoint)
        return Diagnosis(id=id.lower(), url=endpoint.url, findings=findings, **stamp(view))


@get("/observatory/state")
async def get_state(context: Injected[Context]) -> ObservatoryState:
    """Counts, verdict and settlement rates, tiers and measured coverage, in all and by chain."""
    async with context.projections.view() as view:
        return await observatory_state(view)


@get("/reasons")
async def get_reasons() -> Reasons:
    """For each reason code, what it means for a buyer and what the seller can do about it."""
    return REASONS


ROUTER = Router(
    "/api/v1",
    route_handlers=[
        list_endpoints,
        get_endpoint,
        get_endpoint_history,
        get_diagnosis,
        get_state,
        get_reasons,
    ],
    cache_control=BRIEFLY,
    tags=["Endpoints"],
)
