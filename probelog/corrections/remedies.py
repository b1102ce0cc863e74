"""The events that put selected evidence right: retractions, or new evaluations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from ledger.blobs import Blob
from ledger.events.base import EndpointEvent
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.retractions import EvidenceRetracted
from ledger.events.templates import TemplateAdded, TemplateSpec
from ledger.storage.log import Ledger
from probelog.corrections.selection import Purchase, Selection
from probers.checking.evaluation import reevaluate
from projections.folds.templates import Template

NAMED_PER_RETRACTION = 500  # nonces, which keeps an entry well within its limit

Item = TypeVar("Item")


@dataclass
class Remedies:
    events: list[EndpointEvent] = field(default_factory=list)
    originals: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # by URL
    skipped: Counter[str] = field(default_factory=Counter)  # by cause


def chunks(items: Sequence[Item], size: int) -> Iterator[tuple[Item, ...]]:
    return (tuple(items[start : start + size]) for start in range(0, len(items), size))


def retractions(correction: str, selection: Selection, retracted: Collection[int]) -> Remedies:
    """`retracted` holds the seqs that earlier corrections took out."""
    remedies = Remedies()
    probes: dict[str, list[int]] = defaultdict(list)
    purchases: dict[str, list[str]] = defaultdict(list)
    evaluations: dict[str, list[str]] = defaultdict(list)

    def take(url: str, seqs: list[int]) -> bool:
        if seqs[0] in retracted:
            remedies.skipped["already retracted"] += 1
            return False
        remedies.originals[url] += seqs
        return True

    for seq, url in selection.probes.items():
        if take(url, [seq]):
            probes[url].append(seq)
    for one in selection.purchases:
        if take(one.authorized.url, one.seqs):
            purchases[one.authorized.url].append(one.authorized.nonce)
    for one in selection.evaluations:
        if one.evaluation and take(one.authorized.url, [one.evaluation[0]]):
            evaluations[one.authorized.url].append(one.authorized.nonce)
    for url in remedies.originals:
        empty, size = EvidenceRetracted(url, correction), NAMED_PER_RETRACTION
        remedies.events += [replace(empty, probes=c) for c in chunks(probes[url], size)]
        remedies.events += [replace(empty, purchases=c) for c in chunks(purchases[url], size)]
        remedies.events += [replace(empty, evaluations=c) for c in chunks(evaluations[url], size)]
    return remedies


async def reevaluations(
    ledger: Ledger,
    correction: str,
    selection: Selection,
    retracted: Collection[int],
    in_force: Mapping[str, Template],
) -> Remedies:
    remedies = Remedies()
    for one in (*selection.purchases, *selection.evaluations):
        if one.evaluation is None or one.seqs[0] in retracted:
            remedies.skipped["retracted" if one.evaluation else "never evaluated"] += 1
            continue
        seq, earlier = one.evaluation
        again = await _evaluate_again(ledger, one, earlier, in_force.get(earlier.url))
        if isinstance(again, str):
            remedies.skipped[again] += 1
        elif again == earlier and seq not in retracted:
            remedies.skipped["same result"] += 1
        else:
            remedies.events.append(replace(again, correction=correction))
            remedies.originals[earlier.url].append(seq)
    return remedies


async def _evaluate_again(
    ledger: Ledger, purchase: Purchase, earlier: PurchaseEvaluated, template: Template | None
) -> PurchaseEvaluated | str:
    """Or why not. A template may judge only the answer to its own request."""
    if (made_by := purchase.authorized.template) is None:
        template = None
    elif template and (entry := await ledger.entry(made_by)):
        asked = entry.event.spec if isinstance(entry.event, TemplateAdded) else None
        if asked is None or _request(asked) != _request(template.spec):
            return "the template now makes another request; retract these instead"
    body = await ledger.blob(earlier.body) if earlier.body else None
    if earlier.body and not isinstance(body, Blob):
        return "the body was redacted; retract these instead"
    declaration = await ledger.blob(earlier.declaration) if earlier.declaration else None
    return await reevaluate(
        earlier,
        declaration=declaration if isinstance(declaration, Blob) else None,
        body=body if isinstance(body, Blob) else None,
        template=template,
    )


def _request(spec: TemplateSpec) -> TemplateSpec:
    return TemplateSpec(spec.method, spec.url, spec.headers, spec.body)
