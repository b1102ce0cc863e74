"""A sample request that a seller signs. We then probe and buy with it, in place of our guess."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from api.accountability import signatures
from api.accountability.desk import Desk
from api.accountability.fields import one_line, paragraphs
from api.accountability.signatures import ToSign
from api.accountability.statements import Statement, append_signed, require_new, require_room
from api.errors import ApiError, invalid_request, not_found
from api.parameters import endpoint_url, wallet_address
from ledger.days import to_iso
from ledger.events.catalog import ExampleInput
from ledger.events.claims import SampleSigned
from probers.buying.inputs import JSON
from probers.buying.side_effects import side_effect
from probers.catalog.examples import MAX_BODY_CHARS
from probers.catalog.guesses import asks_for_deed
from probers.catalog.listings import Unusable
from probers.catalog.submitted import challenge_to
from probers.liveness.requests import SAFE_METHODS, listed_request
from probers.nesting import is_too_deep
from probers.outbound.client import Outbound
from projections.answers.lookup import find_endpoint
from projections.answers.stamp import Part
from projections.folds.endpoints import Endpoint
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.urls import MAX_URL_CHARS, host_of, is_placeholder, split_url

KIND = "sample request"


class SampleForm(Part, frozen=True):
    wallet: str
    url: str  # of the request, with its query and with any placeholder filled
    method: str | None = None  # by default the listed one, or else POST if there is a body
    body: str | None = None  # JSON, as text
    issued: str | None = None
    signature: str | None = None


class SampleAccepted(Part, frozen=True):
    ok: bool
    url: str  # of the endpoint
    seq: int


class Sample(NamedTuple):
    wallet: str
    url: str  # of the endpoint
    method: str
    example: ExampleInput

    @property
    def lines(self) -> dict[str, str | None]:
        """What its message states."""
        request = f"{self.method} {listed_request(self.url, self.method, self.example).url}"
        said = {"Wallet": self.wallet, "Endpoint": self.url, "Request": request}
        return {**said, "Body": self.example.body}


async def sample_to_sign(desk: Desk, form: SampleForm) -> ToSign:
    sample, now = await _checked(desk, form), desk.ledger.clock()
    await require_room(desk, SampleSigned, sample.wallet, desk.limits.samples_per_hour)
    return ToSign(message=signatures.message_of(desk, KIND, now, sample.lines), issued=to_iso(now))


async def accept_sample(desk: Desk, outbound: Outbound, form: SampleForm) -> SampleAccepted:
    """The sample is sent once, unpaid, and the answer must ask for payment to its signer."""
    sample, signature = await _checked(desk, form), signatures.signature_bytes(form.signature or "")
    wallet, url, method, example = sample
    issued = signatures.issued_time(form.issued or "")
    message = signatures.message_of(desk, KIND, issued, sample.lines)
    await require_new(desk, SampleSigned, issued, [message], signature)
    await signatures.signed_message(desk, wallet, None, signature, [message])
    try:
        challenge = await challenge_to(outbound, listed_request(url, method, example))
    except Unusable as error:
        raise ApiError(422, "no_challenge", f"url: we sent the sample, and {error}.") from None
    if wallet not in {offer.pay_to for offer in challenge.offers}:
        raise _not_paid()
    by_contract = signatures.signer(message, signature) != wallet
    blob = Statement(message, f"0x{signature.hex()}", "", by_contract=by_contract).blob()
    seq = await append_signed(
        desk,
        SampleSigned,
        SampleSigned(wallet, issued, blob.digest, url, method, example),
        blob,
        per_hour=desk.limits.samples_per_hour,
        about=lambda event: event.url,
    )
    return SampleAccepted(ok=True, url=url, seq=seq)


async def _checked(desk: Desk, form: SampleForm) -> Sample:
    wallet, url = (
        wallet_address(form.wallet),
        endpoint_url(one_line("url", form.url, MAX_URL_CHARS)),
    )
    async with desk.projections.view() as view:
        endpoint = await find_endpoint(view, url)
        excluded = await view.get(EXCLUSIONS, host_of(url))
    if not (endpoint and endpoint.best_source) or excluded:
        raise not_found("url: it means no endpoint that we list and probe. Submit it first.")
    if wallet not in endpoint.payees:
        raise _not_paid()
    listing, body = endpoint.best_source.listing, _body(form.body)
    method = (form.method or listing.method or ("POST" if body else "GET")).strip().upper()
    if method not in SAFE_METHODS or listing.method not in (None, "HEAD", method):
        raise invalid_request("method: give GET or POST, whichever the listing declares.")
    if body and method == "GET":
        raise invalid_request("body: a GET has none. Put its input into the URL's query.")
    query = tuple(parse_qsl(url.partition("?")[2], keep_blank_values=True))
    example = ExampleInput(_path(endpoint, url), query, body, body and JSON)
    inputs = [*query, *_leaves("", json.loads(body or "{}"))]
    deeds = (f'its input "{name}" asks for it' for name, v in inputs if asks_for_deed(name, v))
    if sign := side_effect(method, split_url(url)[1], listing.description) or next(deeds, None):
        raise ApiError(400, "side_effects", f"url: buying this would act, since {sign}.")
    return Sample(wallet, endpoint.url, method, example)


def _path(endpoint: Endpoint, url: str) -> str | None:
    """The sample's path, if it fills the endpoint's placeholders. It may differ in nothing else."""
    listed, given = (split_url(one)[1].rstrip("/").split("/") for one in (endpoint.url, url))

    def fits(slot: str, segment: str) -> bool:
        if not is_placeholder(slot):
            return slot == segment
        text = unquote(segment)
        return text.strip(".") != "" and not is_placeholder(text) and set(text).isdisjoint("/\\%;")

    if len(listed) != len(given) or not all(map(fits, listed, given)):
        raise invalid_request(f"url: give the path of {endpoint.url}, with placeholders filled.")
    return split_url(url)[1] if listed != given else None


def _body(typed: str | None) -> str | None:
    """On one line and in ASCII, so that what is signed reads as what is sent."""
    if not (typed and typed.strip()):
        return None
    try:
        document = json.loads(paragraphs("body", typed, MAX_BODY_CHARS))
        text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    except (ValueError, RecursionError):
        raise invalid_request("body: it is not JSON.") from None
    if is_too_deep(document) or len(json.dumps(text)) > MAX_BODY_CHARS:
        raise invalid_request("body: it is too long, or nested too deeply.")
    return text


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(name, inner)
    else:
        yield name, value


def _not_paid() -> ApiError:
    return ApiError(403, "wallet_not_concerned", "wallet: this endpoint does not ask to pay it.")
