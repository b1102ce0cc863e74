"""For check 6: evidence changes only as a correction says that it does."""

from collections import deque
from dataclasses import dataclass, field

from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events.base import Event
from ledger.events.corrections import (
    CorrectedEndpoint,
    CorrectedPayee,
    CorrectionConcluded,
    CorrectionIssued,
    CorrectionItemized,
    EvidenceRetracted,
)
from ledger.events.evaluations import PurchaseEvaluated
from probelog.audit.context import Context
from probelog.audit.replaying import Before, Watch
from probelog.operator.correction_effects import Payees, accuracy_changes, changes_between
from projections.answers.decisions import grade_tallies
from projections.folds.buying import tally
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.purchases import PURCHASES
from projections.rules.urls import endpoint_id, host_of
from projections.store.view import View

_VERDICT_OWED = "A correction is not followed by the new verdict that it gives a payee."
_PARTS = (EvidenceRetracted, PurchaseEvaluated, CorrectionItemized, CorrectionConcluded)


@dataclass
class _Correction:
    """One whose entries are still being read: evidence, then its items, then its conclusion."""

    issued: CorrectionIssued
    at: int  # of all those entries, which are one commit
    unlisted: dict[str, Endpoint] = field(default_factory=dict)  # by URL, as they were before it
    tallies: dict[str, str] = field(default_factory=dict)  # of those endpoints' grades, by key
    listed: dict[str, bool] = field(default_factory=dict)  # by URL, whether a value changed
    unmarked: dict[str, set[int]] = field(default_factory=dict)  # by URL, seqs still to be listed
    seqs: int = 0
    itemized: bool = False
    payees: Payees = field(default_factory=Payees)
    listed_payees: list[CorrectedPayee] = field(default_factory=list)

    @property
    def takes_evidence(self) -> bool:
        return not (self.listed or self.itemized)

    async def take_evidence(
        self, entry: Entry, event: EvidenceRetracted | PurchaseEvaluated, view: View
    ) -> str | None:
        url, scope = event.url, self.issued.scope
        if isinstance(event, EvidenceRetracted) != (self.issued.action == "retract"):
            return f"The correction's action is `{self.issued.action}`."
        if scope.url not in (None, url) or scope.host not in (None, host_of(url)):
            return "It is outside the correction's scope."
        self.unmarked.setdefault(url, set()).update(await _originals(event, view))
        await self.payees.load(view, entry)
        key = endpoint_id(url)
        if url not in self.unlisted and (endpoint := await view.get(ENDPOINTS, key)):
            self.unlisted[url] = endpoint
            self.tallies.setdefault(key, tally(endpoint.grades, self.at))
        return None

    async def check_items(self, event: CorrectionItemized, view: View) -> str | None:
        if event.action != self.issued.action:
            return f"The correction's action is `{self.issued.action}`."
        for item in event.endpoints:
            if problem := await self._check_item(item, view):
                return problem
        if event.more:
            return None
        self.itemized, issued = True, self.issued
        if self.unlisted:
            return f"The correction also changed {next(iter(self.unlisted))}, and leaves it out."
        if unmarked := set().union(*self.unmarked.values()):
            return f"The correction also changed entry {min(unmarked)}, and leaves it out."
        counts = self.seqs, len(self.listed), sum(self.listed.values())
        if counts != (issued.events, issued.endpoints, issued.endpoints_changed):
            return "The correction's counts are not those of its items."
        return None

    async def _check_item(self, item: CorrectedEndpoint, view: View) -> str | None:
        earlier = self.unlisted.pop(item.url, None)
        later = await view.get(ENDPOINTS, endpoint_id(item.url))
        if not later or not (earlier or item.url in self.listed):
            return f"It lists {item.url}, which the correction did not touch."
        replayed = changes_between(earlier or later, later, self.issued.as_of)
        if item.changes != replayed:
            found = (f"{c.name} from {c.before} to {c.after}" for c in replayed)
            changes = ", ".join(found) or "nothing"
            return f"For {item.url} it states other values. The replay changes {changes}."
        self.listed.setdefault(item.url, bool(replayed))
        self.unmarked[item.url] -= set(item.seqs)
        self.seqs += len(item.seqs)
        return None


@dataclass
class _Past:
    issued: int = 0
    concluded: bool = False  # any of them


class Corrections(Watch):
    """Recomputes what each correction did to endpoints, payees and accuracy.

    Under version 1 of the rules, the earliest corrections may state only the first. Once one has
    stated all three, every later one must.
    """

    events = (CorrectionIssued, *_PARTS)

    def __init__(self, context: Context) -> None:
        self._context, self._past = context, context.store.kept("corrections", _Past)
        # A correction is one commit, so no run ends inside one.
        self._open: _Correction | None = None
        self._owed: deque[Event] = deque()  # payees' new verdicts, each after its observation

    @property
    def alert(self) -> bool:
        return bool(self._open or self._owed)

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        event, correction = entry.event, self._correction_of(entry)
        if self._owed:
            return None if event == self._owed.popleft() else _VERDICT_OWED
        match event:
            case CorrectionConcluded() if correction:
                return await self._conclude(correction, event, before)
            case CorrectionItemized() if correction and not correction.itemized:
                return await correction.check_items(event, await before.view())
            case CorrectionItemized() | CorrectionConcluded():
                return "It belongs to no correction."
            case EvidenceRetracted() | PurchaseEvaluated() if event.correction is not None:
                if not (event.correction and correction and correction.takes_evidence):
                    return "It changes evidence outside any published correction."
                return await correction.take_evidence(entry, event, await before.view())
        problem, self._open = self.end(), None
        if isinstance(event, CorrectionIssued):
            self._open = _Correction(event, entry.at)
            return problem or self._check_issued(event, entry)
        return problem

    def _check_issued(self, issued: CorrectionIssued, entry: Entry) -> str | None:
        self._past.issued += 1
        if issued.correction != str(self._past.issued):
            return f"The next correction is number {self._past.issued}."
        if issued.ledger_size > entry.seq or issued.as_of > entry.at + DAY_MS:
            return "It states its changes as of a size or a time that had not come."
        return None

    def end(self) -> str | None:
        if self._open and not self._open.itemized:
            return f"Correction {self._open.issued.correction} never listed what it changed."
        if self._open and (self._past.concluded or self._context.rules_version > 1):
            return f"Correction {self._open.issued.correction} never stated what followed from it."
        return _VERDICT_OWED if self._owed else None

    def _correction_of(self, entry: Entry) -> _Correction | None:
        """The open one, if this entry names it and was appended with it."""
        if self._open and entry.at == self._open.at and isinstance(entry.event, _PARTS):
            return self._open if entry.event.correction == self._open.issued.correction else None
        return None

    async def _conclude(
        self, correction: _Correction, event: CorrectionConcluded, before: Before
    ) -> str | None:
        self._past.concluded = True
        correction.listed_payees += event.payees
        if not correction.itemized:
            return "It comes before the correction's last item."
        if event.more:
            return "Only the last one may state accuracy." if event.accuracy else None
        self._open, changed = None, correction.payees.changed()
        self._owed += (e for one in changed for e in (one.observed, one.verdict))
        if correction.listed_payees != [one.item for one in changed]:
            return "It states other changes to payees than the replay gives."
        after = await grade_tallies(await before.view(correction.at))
        earlier = [correction.tallies.get(key, tallied) for key, tallied in after.items()]
        if event.accuracy != accuracy_changes(earlier, after.values()):
            return "It states other changes to accuracy than the replay gives."
        return None


async def _originals(event: EvidenceRetracted | PurchaseEvaluated, view: View) -> list[int]:
    """The seqs of the probes, authorizations and standing evaluations that it changes."""
    if isinstance(event, PurchaseEvaluated):
        event = EvidenceRetracted(event.url, "", evaluations=(event.nonce,))
    bought = (await view.get_many(PURCHASES, event.purchases)).values()
    judged = (await view.get_many(PURCHASES, event.evaluations)).values()
    evaluations = filter(None, (one.purchase.evaluation for one in judged))
    return [*event.probes, *(b.purchase.seq for b in bought), *(e.seq for e in evaluations)]
