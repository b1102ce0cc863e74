"""Adding, retiring and drafting templates."""

import json
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from ledger.blobs import Blob
from ledger.entries import Entry
from ledger.errors import ProbelogError, UsageError
from ledger.events.base import Event
from ledger.events.catalog import ExampleInput
from ledger.events.templates import TemplateAdded, TemplateRetired, TemplateSpec
from ledger.storage.log import Ledger
from probers.checking.isolation import JobFailed, isolated
from probers.checking.private_parts import Hiding, opened
from probers.checking.worker import declared_schema
from projections.answers.lookup import find_endpoint
from projections.answers.templates import endpoint_url_for, template_histories, templates_in_force
from projections.folds.templates import Template, TemplateHistory
from projections.rules.urls import normalise_url, split_url
from projections.store.runner import Projections
from projections.store.view import View


class Added(NamedTuple):
    template: Template
    changed: bool


class Draft(NamedTuple):
    file: dict[str, Any]
    missing: tuple[str, ...]  # required inputs for which the seller gives no sample


async def add_templates(
    ledger: Ledger, projections: Projections, specs: Sequence[TemplateSpec], *, public: bool = False
) -> list[Added]:
    """All or none. One that is already in force appends nothing.

    Unless they are `public`, what they send is published only where a listing shows it.
    """
    async with projections.current() as view:
        histories, size = await template_histories(view), view.size
        endpoints = [await find_endpoint(view, spec.url) for spec in specs]
        urls = [await _filed_under(view, histories, spec.url) for spec in specs]
    if repeated := [url for url, count in Counter(urls).items() if count > 1]:
        raise UsageError(f"Two of these templates are for {repeated[0]}. An endpoint has one.")
    events, blobs = {}, []
    for url, endpoint, spec in zip(urls, endpoints, specs, strict=True):
        known = histories.get(url)
        hiding = Hiding(endpoint, await _versions(ledger, known))
        shown = spec if public else hiding.public_form(spec)
        if known is None or known.retired or known.latest.spec != shown:
            events[url] = TemplateAdded(known.latest.url if known else url, shown)
            blobs += hiding.blobs
    await _append(ledger, size, list(events.values()), blobs)
    async with projections.current() as view:
        histories = await template_histories(view)
        now = [await endpoint_url_for(view, url) for url in urls]
    return [Added(histories[new].latest, old in events) for old, new in zip(urls, now, strict=True)]


async def _filed_under(view: View, known: Container[str], url: str) -> str:
    """The URL of the endpoint that a request means. While none is listed, without its query."""
    if endpoint := await find_endpoint(view, url):
        return endpoint.url
    return url if url in known else url.partition("?")[0]


async def _versions(ledger: Ledger, history: TemplateHistory | None) -> list[TemplateSpec]:
    entries = [await ledger.entry(seq) for seq in (history.seqs if history else ())]
    events = [entry.event for entry in entries if entry]
    return [await opened(ledger, e.spec) for e in events if isinstance(e, TemplateAdded)]


async def retire_template(ledger: Ledger, projections: Projections, seq_or_url: str) -> Template:
    """Its past evaluations stand until they are corrected."""
    async with projections.current() as view:
        in_force, size = await templates_in_force(view), view.size
        if seq_or_url.isdecimal():
            template = next((t for t in in_force.values() if str(t.seq) == seq_or_url), None)
        else:
            template = in_force.get(await _filed_under(view, in_force, normalise_url(seq_or_url)))
    if template is None:
        raise UsageError("No template in force has this seq or URL. See `probelog template list`.")
    await _append(ledger, size, [TemplateRetired(template.url, template.seq)])
    return template


async def _append(
    ledger: Ledger, size: int, events: Sequence[Event], blobs: Iterable[Blob] = ()
) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> Sequence[Event]:
        if unseen:
            raise ProbelogError("The templates changed meanwhile, so nothing was done. Try again.")
        return events

    await ledger.append_if(decide, types=(TemplateAdded, TemplateRetired), since=size, blobs=blobs)


async def draft_template(ledger: Ledger, projections: Projections, url: str) -> Draft:
    """From the seller's own example and declaration. Nothing is appended."""
    async with projections.current() as view:
        endpoint = await find_endpoint(view, url)
    if endpoint is None or (source := endpoint.best_source) is None:
        raise UsageError("No catalog lists this URL. Run `probelog catalog sync` first.")
    example = source.listing.example
    file: dict[str, Any] = {
        "method": source.listing.method or ("POST" if example.body else "GET"),
        "url": _example_url(endpoint.url, example),
        "headers": {"Content-Type": example.content_type} if example.content_type else {},
    }
    if example.body is not None:
        file["body"] = example.body
        with suppress(ValueError):
            file["body"] = (
                body if isinstance(body := json.loads(example.body), dict) else example.body
            )
    if isinstance(raw := await ledger.blob(source.raw), Blob):
        with suppress(JobFailed):
            if schema := await isolated(declared_schema, raw.content):
                file["responseSchema"] = schema
    # A seller's `${NAME}` must never come to name one of the operator's variables.
    defused = json.loads(json.dumps(file).replace("${", "$ {"))
    return Draft(defused | {"sideEffects": False}, example.missing_names)


def _example_url(url: str, example: ExampleInput) -> str:
    origin, path = split_url(url)
    listed = parse_qsl(url.partition("?")[2], keep_blank_values=True)
    given = dict(listed)
    query = [*listed, *(pair for pair in example.query if pair[0] not in given)]
    return origin + (example.path or path) + (f"?{urlencode(query)}" if query else "")
