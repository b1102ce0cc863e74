"""The accuracy ledger, and the entries by which the operator could flatter it."""

from ledger.entries import Entry
from ledger.events.outcomes import AddressBenchmarked, OutcomeDetected
from probelog.audit.replays.base import Before, Derived, Route
from projections.answers.accuracy import accuracy_of
from projections.folds.base import seq_key
from projections.folds.outcomes import OUTCOMES


async def _check(entry: Entry, before: Before) -> str | None:
    event = entry.event
    if not isinstance(event, OutcomeDetected | AddressBenchmarked):
        return None
    if not (followed := await before.get(OUTCOMES, seq_key(event.verdict))):
        return "It names an entry that is no verdict."
    if isinstance(event, AddressBenchmarked):
        fits = (followed.subject.kind, followed.subject.id) == (event.kind, event.address)
        return None if fits else "Its verdict is about another subject."
    if followed.outcome_by(event.seen, min(event.observed_at, entry.at)) != event.outcome:
        return "Its outcome does not follow from what it says was seen."
    return None


ACCURACY = Route("/api/v1/accuracy", lambda view, _: accuracy_of(view))
GRADES = Derived("outcomes_and_benchmark_scores", (OutcomeDetected, AddressBenchmarked), _check)
