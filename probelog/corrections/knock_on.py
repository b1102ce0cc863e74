"""What a correction does beyond its endpoints: to payees' verdicts, and to the accuracy ledger."""

from collections.abc import Mapping, Sequence

from ledger.entries import Entry
from ledger.events.corrections import Change
from ledger.events.verdicts import VerdictIssued
from ledger.events.wallets import Subject, WalletObserved
from ledger.storage.log import Ledger
from probelog.corrections.preview import differences
from probelog.corrections.selection import Selection
from projections.answers.decisions import EndpointDecisions, decisions_graded, grade_tallies
from projections.answers.wallet_records import WalletRecords
from projections.folds.endpoint_purchases import tally
from projections.folds.endpoints import Endpoint
from projections.folds.verdicts import VERDICTS, subject_key
from projections.rules.counterparties.verdict import judge
from projections.rules.networks import normalise_address
from projections.store.view import View

_DECISION_FIGURES = {
    "resolvedDecisions": "resolved_decisions",
    "allowAdverseRate": "allow_adverse_rate",
    "blockFalsePositiveRate": "block_false_positive_rate",
}


async def payee_changes(
    ledger: Ledger, view: View, selection: Selection, remedies: Sequence[Entry]
) -> dict[Subject, tuple[Change, ...]]:
    """Each payee whose last verdict, judged again from its own observation, would differ."""
    offers = {one.authorized.offer for one in selection.purchases}
    payees = {Subject("payee", o.network, normalise_address(o.pay_to, o.network)) for o in offers}
    changes = {}
    for _, last in sorted((await view.get_many(VERDICTS, set(map(subject_key, payees)))).items()):
        entry = await ledger.entry(last.seq - 1)
        if entry and isinstance(observed := entry.event, WalletObserved):
            records = await WalletRecords.of(view, observed)
            uncorrected = judge(observed, records.record(observed))
            for remedy in remedies:
                records.take(remedy)
            if (corrected := judge(observed, records.record(observed))) != uncorrected:
                changes[observed.subject] = differences(_values(last.verdict), _values(corrected))
    return changes


def _values(verdict: VerdictIssued) -> dict[str, object]:
    return {
        "score": verdict.score,
        "recommendation": verdict.recommendation,
        "dataDepth": verdict.depth,
        "flags": " ".join(verdict.reasons) or None,
    }


async def accuracy_changes(view: View, corrected: Mapping[str, Endpoint]) -> tuple[Change, ...]:
    """To `endpointDecisions`. The rates of verdicts rest on outcomes, which no correction names."""
    before = await grade_tallies(view)
    after = before | {key: tally(one.grades, view.as_of) for key, one in corrected.items()}
    return differences(*(_figures(decisions_graded(one.values())) for one in (before, after)))


def _figures(decisions: EndpointDecisions) -> dict[str, object]:
    return {name: getattr(decisions, field) for name, field in _DECISION_FIGURES.items()}
