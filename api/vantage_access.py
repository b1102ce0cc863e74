"""Checks that a request, and the batch in it, come from a vantage that is in force."""

from typing import NamedTuple, TypeVar

import msgspec

from api.errors import AnyRequest, ApiError, invalid_request
from ledger.batches import batch_digest, is_signed
from ledger.errors import BadNote
from ledger.scorecards import verify_payload
from probers.fleet.dispatch import Dispatch, Revoked
from probers.fleet.leases import Holder
from probers.fleet.messages import MAX_SKEW_MS, SCHEME, Batch, Call, request_statement
from projections.folds.vantages import VANTAGES

Message = TypeVar("Message")

_CHALLENGE = {"www-authenticate": SCHEME}


class Signed(NamedTuple):
    vantage: str
    public_key: str
    body: bytes


async def authenticate(dispatch: Dispatch, request: AnyRequest, action: str) -> Signed:
    scheme, _, rest = request.headers.get("authorization", "").partition(" ")
    name, _, signature = rest.partition(" ")
    async with dispatch.projections.view() as view:
        vantage = (await view.scan(VANTAGES)).get(name)
    if scheme != SCHEME or vantage is None:
        raise _not_signed()
    body = await request.body()
    statement = request_statement(dispatch.ledger.created.origin, name, action, body)
    try:
        verify_payload(statement, signature, vantage.public_key)
    except BadNote:
        raise _not_signed() from None
    if vantage.revoked_at is not None:
        raise Revoked(name)
    return Signed(name, vantage.public_key, body)


async def calling_holder(dispatch: Dispatch, request: AnyRequest, action: str) -> Holder:
    signed = await authenticate(dispatch, request, action)
    call = _decode(signed.body, Call)
    if abs(call.sent_at - dispatch.ledger.clock()) > MAX_SKEW_MS:
        reason = "The request is not dated now by the service's clock. Ask for the terms again."
        raise ApiError(401, "stale_request", reason, headers=_CHALLENGE)
    return Holder(signed.vantage, call.run)


async def signed_batch(dispatch: Dispatch, request: AnyRequest) -> Batch:
    signed = await authenticate(dispatch, request, "batches")
    batch = _decode(signed.body, Batch)
    report, encoded = batch.report, [msgspec.json.encode(probe.event) for probe in batch.probes]
    stated = (report.vantage, report.probes, report.digest)
    if stated != (signed.vantage, len(encoded), batch_digest(encoded)) or not is_signed(
        dispatch.ledger.created.origin, report, signed.public_key
    ):
        raise invalid_request("report: it is not this vantage's signature over these probes.")
    return batch


def _decode(body: bytes, kind: type[Message]) -> Message:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise invalid_request(f"body: {error}.") from None


def _not_signed() -> ApiError:
    reason = "Only an enrolled vantage may ask this, in a request that it has signed."
    return ApiError(401, "not_a_vantage", reason, headers=_CHALLENGE)
