"""Rates the endpoints as each day ends, and says which ratings changed.

Rating every endpoint every day would slow a replay severalfold. So it passes over those that cannot
have changed: never bought, and no probe that disagrees with their verdict.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from ledger.events.base import Event
from ledger.events.core import RulesAdopted
from ledger.events.corrections import EvidenceRetracted
from ledger.events.payments import PurchaseEvent
from ledger.events.probes import EndpointProbed
from projections.folds.blocklist import Blocked
from projections.folds.endpoints import Endpoint
from projections.folds.news import UNKNOWN, Rating, Rerated
from projections.rules.terms import Quote
from projections.rules.urls import endpoint_id

UNSETTLED = "bought = 1 OR verdict = 'fail' OR reason IS NOT NULL"
"""SQL for the stored endpoints whose rating may be other than `UNKNOWN`, under any rules."""


class Midnight(Struct):
    due: set[str] = set()  # the URLs to rate next
    _failing: set[str] = set()  # those whose L0 verdict was a fail when last rated
    _rated: set[str] = set()

    def see(self, kind: type[Event], entries: Sequence[Any]) -> None:
        """Takes entries of one type."""
        due, failing = self.due, self._failing
        if issubclass(kind, EndpointProbed):
            for entry in entries:
                if (entry.event.l0.verdict == "fail") != (entry.event.url in failing):
                    due.add(entry.event.url)
        elif issubclass(kind, PurchaseEvent | EvidenceRetracted):
            due.update(entry.event.url for entry in entries)
        elif kind is RulesAdopted:
            due.update(self._rated)

    def take_due(self) -> list[str]:
        """As keys."""
        due, self.due = self.due, set()
        self._rated |= due
        return sorted(map(endpoint_id, due))

    def rate(
        self,
        endpoints: Iterable[Endpoint],
        lists: Mapping[str, Blocked],
        ratings: dict[str, Rating],
        as_of: int,
    ) -> Iterator[Rerated]:
        """Brings `ratings` up to date, and gives the changes."""
        for endpoint in endpoints:
            url, scores = endpoint.url, endpoint.quality(as_of)
            listed = [seq for p in screened(endpoint) if p in lists for seq in lists[p].seqs]
            decision = endpoint.rules.decide(endpoint.standing(scores, as_of), Quote(), listed)
            before, after = ratings.pop(url, UNKNOWN), Rating(scores.tier, decision.recommendation)
            if after != UNKNOWN:
                ratings[url] = after
            if after != before:
                yield Rerated(url, before, after, tuple(decision.reasons))
            failing = "l0_fail" in decision.reasons
            (self._failing.add if failing else self._failing.discard)(url)
            if _may_change_alone(endpoint, failing=failing):
                self.due.add(url)


def screened(endpoint: Endpoint) -> set[str]:
    """The payees to look up on the lists. Only a bought endpoint is rated often enough for that."""
    return endpoint.payees if endpoint.purchases else set()


def _may_change_alone(endpoint: Endpoint, *, failing: bool) -> bool:
    """It was bought, or its verdict rests on older probes, which may be dropped."""
    basis = endpoint.l0.basis
    return bool(endpoint.purchases) or (basis is not None and (basis.verdict == "fail") != failing)
