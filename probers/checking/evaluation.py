"""Evaluates one purchase: L2 by the seller's word and by ours, ground truth, and the L3 opinion."""

import asyncio
import json
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import httpx
import structlog
from msgspec.structs import replace

from ledger.blobs import Blob, Redacted
from ledger.events.evaluations import Conformance, GroundTruth, Opinion, PurchaseEvaluated
from ledger.events.templates import TemplateSpec
from ledger.events.tokens import PaymentId
from ledger.text import clean
from probers.checking.conformance import Delivery, check_template
from probers.checking.isolation import JobFailed, isolated
from probers.checking.judge import ask_judge, rubric_for
from probers.checking.masks import mask, mask_secrets, private_values
from probers.checking.references import compare, read_reference, reference_name
from probers.checking.requests import PRIVATE, secret_names
from probers.checking.settings import JudgeSettings
from probers.checking.worker import check_kept, gather_declarations
from projections.folds.templates import Template

MAX_CONTENT_TYPE_CHARS = 100
_NO_TEMPLATE = TemplateSpec("", "")

log = structlog.get_logger()
Result = TypeVar("Result")


@dataclass(frozen=True)
class Answer:
    """The last response to the paid request, after redirects and decompression."""

    status: int
    content_type: str | None
    body: bytes
    whole: bool = True
    failed: bool = False  # its body is empty, or an error body


class Evaluated(NamedTuple):
    event: PurchaseEvaluated
    blobs: tuple[Blob, ...]


async def evaluate(
    url: str,
    nonce: PaymentId,
    observed_at: int,
    *,
    listing: Blob | Redacted | None,
    terms: Mapping[str, Any] | bytes | None,
    template: Template | None,
    answer: Answer | None,
    client: httpx.AsyncClient,
    settings: JudgeSettings,
) -> Evaluated:
    """Never raises: what cannot be checked is `not_checked`, or null.

    `terms` is the live challenge's JSON, whose declaration comes before the listing's. `client`
    reaches the references and the judge, which the operator named and which are trusted.
    """
    spec = template.spec if template else _NO_TEMPLATE
    as_sent = _delivery(answer)  # for L2, which records no value: a mask could fail a pattern
    delivery = await asyncio.to_thread(_masked, as_sent, spec)
    listed = listing.content.decode() if isinstance(listing, Blob) else ""
    private = private_values(spec, f"{url} {listed} {spec.rubric} {spec.response_schema}")
    declaration = await _or_none(_gather(terms, listing, spec))
    rubric = rubric_for(spec.rubric)
    declared, by_template, ground_truth, opinion = await asyncio.gather(
        _declared(declaration, as_sent),
        _by_template(spec, as_sent),
        _or_none(_ground_truth(spec, delivery, client, settings)),
        _or_none(
            _opinion(spec.url or url, declaration, delivery, private, rubric, client, settings)
        ),
    )
    body = Blob.of(delivery.body, private=True) if delivery.body else None
    event = PurchaseEvaluated(
        url,
        nonce,
        observed_at,
        _publishable(declared, private),
        by_template,
        template.seq if template else None,
        ground_truth,
        opinion,
        declaration=declaration.digest if declaration else None,
        body=body.digest if body else None,
        content_type=mask(delivery.content_type.encode(), private).decode() or None,
    )
    blobs = (declaration, body, rubric if opinion else None)
    return Evaluated(event, tuple(blob for blob in blobs if blob))


async def reevaluate(
    earlier: PurchaseEvaluated,
    *,
    declaration: Blob | None,
    body: Blob | None,
    template: Template | None,
) -> PurchaseEvaluated:
    """From the kept blobs alone. Today's price or today's judge says nothing about that day.

    So a reference value stays only if the template names the same reference, and an opinion only
    if it has the same rubric. Without its declaration, the seller's own result stands.
    """
    spec = template.spec if template else _NO_TEMPLATE
    reasons = {one.reason for one in (earlier.declared, earlier.by_template) if one}
    absence = "incomplete_read" if "incomplete_read" in reasons else "no_delivery"
    delivery = Delivery(body.content if body else None, earlier.content_type or "", absence)
    truth, opinion = None, earlier.opinion
    if body and (reference := spec.ground_truth):
        then = earlier.ground_truth or GroundTruth(None)
        same = then.reference == reference_name(reference)
        truth = await compare(reference, body.content, then.reference_value if same else None)
    declared = await _declared(declaration, delivery) if declaration else earlier.declared
    if declaration and declaration.private:  # a path that is not public yet might echo a secret
        public = {one.path for one in earlier.declared.mismatches}
        found = [m if m.path in public else replace(m, path="$.*") for m in declared.mismatches]
        declared = replace(declared, mismatches=tuple(found))
    return replace(
        earlier,
        declared=declared,
        by_template=await _by_template(spec, delivery),
        template=template.seq if template else None,
        ground_truth=truth,
        opinion=opinion if opinion and opinion.rubric == rubric_for(spec.rubric).digest else None,
    )


def _delivery(answer: Answer | None) -> Delivery:
    if answer is None or not 200 <= answer.status < 300 or answer.status == 202:
        return Delivery()
    content_type = (answer.content_type or "").partition(";")[0].strip().lower()
    if not answer.whole:
        return Delivery(None, content_type, "incomplete_read")
    if answer.failed:
        return Delivery()
    return Delivery(answer.body, content_type)


def _masked(delivery: Delivery, spec: TemplateSpec) -> Delivery:
    content_type = mask_secrets(delivery.content_type.encode(), spec).decode()
    return replace(
        delivery,
        body=delivery.body and mask_secrets(delivery.body, spec),
        content_type=clean(content_type, MAX_CONTENT_TYPE_CHARS),
    )


def _publishable(declared: Conformance, private: Collection[str]) -> Conformance:
    """A path names the seller's fields, which a live challenge may have taken from our request."""
    found = [replace(m, path=mask(m.path.encode(), private).decode()) for m in declared.mismatches]
    return replace(declared, mismatches=tuple(found))


async def _gather(
    terms: Mapping[str, Any] | bytes | None, listing: Blob | Redacted | None, spec: TemplateSpec
) -> Blob:
    """Private if the request held a secret, since the live terms may repeat it in any form."""
    live = terms if isinstance(terms, bytes) else json.dumps(dict(terms or {})).encode()
    documents = [
        mask_secrets(live, spec),
        *([listing.content] if isinstance(listing, Blob) else []),
    ]
    return Blob.of(await isolated(gather_declarations, documents), private=bool(secret_names(spec)))


async def _declared(declaration: Blob | None, delivery: Delivery) -> Conformance:
    if declaration is None:
        return Conformance("not_checked", reason="unusable_schema")
    return await _bounded(isolated(check_kept, declaration.content, delivery))


async def _by_template(spec: TemplateSpec, delivery: Delivery) -> Conformance | None:
    if spec.response_schema is None:
        return None
    return await _bounded(isolated(check_template, spec.response_schema, delivery))


async def _bounded(check: Awaitable[Conformance]) -> Conformance:
    return await _or_none(check) or Conformance("not_checked", reason="unusable_schema")


async def _ground_truth(
    spec: TemplateSpec,
    delivery: Delivery,
    client: httpx.AsyncClient,
    settings: JudgeSettings,
) -> GroundTruth | None:
    if (reference := spec.ground_truth) is None or delivery.body is None:
        return None
    true_value = await read_reference(spec, reference, client, settings)
    return await compare(reference, delivery.body, true_value)


async def _opinion(
    url: str,
    declaration: Blob | None,
    delivery: Delivery,
    private: Collection[str],
    rubric: Blob,
    client: httpx.AsyncClient,
    settings: JudgeSettings,
) -> Opinion | None:
    if delivery.body is None or not settings.url:
        return None
    kept = json.loads(declaration.content) if declaration else []
    description = next((one["description"] for one in kept if "description" in one), "")
    return await ask_judge(
        client,
        settings,
        rubric,
        url=PRIVATE.sub("(private)", url),
        description=description,
        body=delivery.body,
        private=private,
    )


async def _or_none(step: Awaitable[Result]) -> Result | None:
    """Money has moved by now, so nothing here may keep the purchase from being recorded."""
    try:
        return await step
    except Exception as error:
        cause = str(error) if isinstance(error, JobFailed) else type(error).__name__
        log.warning("check_failed", cause=cause)
        return None
