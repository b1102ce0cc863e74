"""The corrections log, and that evidence changes only as a correction says that it does."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ledger.entries import Entry
from ledger.events.corrections import CorrectedEndpoint, CorrectionIssued, CorrectionItemized
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.retractions import EvidenceRetracted
from probelog.audit.replays.base import Before, Derived, Route
from probelog.corrections.preview import changes_between
from projections.answers.corrections import correction_list
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.purchases import PURCHASES
from projections.rules.urls import endpoint_id


@dataclass
class _Open:
    """A correction whose entries are still being read."""

    issued: CorrectionIssued
    unlisted: dict[str, Endpoint] = field(default_factory=dict)  # by URL, as they were before it
    listed: dict[str, bool] = field(default_factory=dict)  # by URL, whether a value changed
    seqs: int = 0


_open: WeakKeyDictionary[Before, _Open] = WeakKeyDictionary()  # one for each running audit


def _unfinished(before: Before) -> str | None:
    if earlier := _open.get(before):
        return f"Correction {earlier.issued.correction} before it never listed what it changed."
    return None


async def _check_issued(entry: Entry, before: Before) -> str | None:
    problem = _unfinished(before)
    if isinstance(entry.event, CorrectionIssued):
        _open[before] = _Open(entry.event)
    return problem


async def _check_evidence(entry: Entry, before: Before) -> str | None:
    if not isinstance(event := entry.event, EvidenceRetracted | PurchaseEvaluated):
        return None
    if isinstance(event, PurchaseEvaluated) and event.correction is None:
        bought = await before.get(PURCHASES, event.nonce)
        if not (bought and bought.purchase.evaluation):
            return _unfinished(before)
    correction = _open.get(before)
    if not correction or correction.issued.correction != event.correction or correction.listed:
        return "It changes evidence outside any published correction."
    if endpoint := await before.get(ENDPOINTS, endpoint_id(event.url)):
        correction.unlisted.setdefault(event.url, endpoint)
    return None


async def _check_itemized(entry: Entry, before: Before) -> str | None:
    event, correction = entry.event, _open.get(before)
    if not isinstance(event, CorrectionItemized):
        return None
    if not correction or (issued := correction.issued).correction != event.correction:
        return "It belongs to no correction."
    for item in event.endpoints:
        if problem := await _check_item(item, correction, before):
            return problem
    if event.more:
        return None
    del _open[before]
    if correction.unlisted:
        return f"The correction also changed {next(iter(correction.unlisted))}, and leaves it out."
    counts = correction.seqs, len(correction.listed), sum(correction.listed.values())
    if counts != (issued.events, issued.endpoints, issued.endpoints_changed):
        return "The correction's counts are not those of its items."
    return None


async def _check_item(item: CorrectedEndpoint, correction: _Open, before: Before) -> str | None:
    earlier = correction.unlisted.pop(item.url, None)
    later = await before.get(ENDPOINTS, endpoint_id(item.url))
    if not later or not (earlier or item.url in correction.listed):
        return f"It lists {item.url}, which the correction did not touch."
    replayed = changes_between(earlier or later, later, correction.issued.as_of)
    if item.changes != replayed:
        found = ", ".join(f"{c.name} from {c.before} to {c.after}" for c in replayed) or "nothing"
        return f"For {item.url} it states other values. The replay changes {found}."
    correction.listed.setdefault(item.url, bool(replayed))
    correction.seqs += len(item.seqs)
    return None


CORRECTION_LIST = Route(
    "/api/v1/corrections", lambda view, asked: correction_list(view, cursor=asked.get("cursor"))
)
ISSUED = Derived("corrections", (CorrectionIssued,), _check_issued)
EVIDENCE = Derived(
    "evaluations_and_retractions", (EvidenceRetracted, PurchaseEvaluated), _check_evidence
)
ITEMIZED = Derived("correction_details", (CorrectionItemized,), _check_itemized)
