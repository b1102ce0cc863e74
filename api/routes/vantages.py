"""The vantages: a public list, and the routes that only `probelog vantage` calls."""

from typing import Any

from litestar import Response, Router, get, post
from msgspec.structs import asdict

from api.context import Injected
from api.errors import AnyRequest, ApiError, render_error
from api.vantage_access import authenticate, calling_holder, signed_batch
from ledger.blobs import Blob
from probers.fleet.dispatch import Dispatch, Revoked
from probers.fleet.messages import MAX_BATCH_BYTES, PATH, Lease, Receipt, Roster, Terms, Work
from probers.liveness.prober import Observation
from projections.answers.vantages import vantage_list


def _refuse_revoked(request: AnyRequest, error: Exception) -> Response[Any]:
    return render_error(request, ApiError(401, "vantage_revoked", str(error)))


_SIGNED: dict[str, Any] = {
    "opt": {"signed": True},
    "status_code": 200,
    "include_in_schema": False,
    "exception_handlers": {Revoked: _refuse_revoked},
}


@get("/")
async def list_vantages(dispatch: Injected[Dispatch]) -> Roster:
    """The other machines that probe for this ledger, with the keys that sign their probes."""
    async with dispatch.projections.view() as view:
        listed = await vantage_list(view)
    return Roster(origin=dispatch.ledger.created.origin, **asdict(listed))


@post("/terms", **_SIGNED)
async def give_terms(dispatch: Injected[Dispatch], request: AnyRequest) -> Terms:
    await authenticate(dispatch, request, "terms")
    return dispatch.terms()


@post("/work", **_SIGNED)
async def give_work(dispatch: Injected[Dispatch], request: AnyRequest) -> Work:
    return await dispatch.take(await calling_holder(dispatch, request, "work"))


@post("/lease", **_SIGNED)
async def renew_lease(dispatch: Injected[Dispatch], request: AnyRequest) -> Lease:
    return await dispatch.renew(await calling_holder(dispatch, request, "lease"))


@post("/batches", request_max_body_size=MAX_BATCH_BYTES, **_SIGNED)
async def take_batch(dispatch: Injected[Dispatch], request: AnyRequest) -> Receipt:
    batch = await signed_batch(dispatch, request)
    probes = [
        Observation(p.event, Blob.of(p.response) if p.response else None) for p in batch.probes
    ]
    return Receipt(await dispatch.record(batch.report.vantage, probes, batch.report))


ROUTER = Router(
    PATH,
    route_handlers=[list_vantages, give_terms, give_work, renew_lease, take_batch],
    tags=["Ledger"],
)
