"""What events would do to published values, by the same fold that will apply them."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from ledger.entries import NO_PREVIOUS, Entry
from ledger.events.base import EndpointEvent
from ledger.events.corrections import Change
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.rules.decision import Quote, decide
from projections.rules.l0 import published_l0
from projections.rules.l2 import latest_evaluation, scored_conformance
from projections.rules.rounding import ratio


def changes_by(
    events: Sequence[EndpointEvent], states: Mapping[str, Endpoint], size: int, as_of: int
) -> dict[str, tuple[Change, ...]]:
    """By URL, from the endpoints' states by id. States are immutable, so none is touched."""
    corrected: dict[str, Endpoint | None] = dict(states)
    for seq, event in enumerate(events, size + 1):  # after the correction's own entry
        entry = Entry(seq, as_of, NO_PREVIOUS.hex(), event)
        for key in ENDPOINTS.keys(entry):
            corrected[key] = ENDPOINTS.apply(corrected[key], entry, key)
    return {
        endpoint.url: changes_between(endpoint, corrected[key] or endpoint, as_of)
        for key, endpoint in states.items()
    }


def changes_between(earlier: Endpoint, later: Endpoint, as_of: int) -> tuple[Change, ...]:
    before, after = published_values(earlier, as_of), published_values(later, as_of)
    return tuple(Change(n, before[n], after[n]) for n in before if before[n] != after[n])


def published_values(endpoint: Endpoint, as_of: int) -> dict[str, str | None]:
    scores, liveness = endpoint.quality(as_of), endpoint.liveness(as_of)
    latest, parts = latest_evaluation(scores.counted), scores.components
    values = {
        "tier": scores.tier,
        "composite": _points(scores.composite_tenths),
        "factsOnly": _points(scores.facts_only_tenths),
        "trend": _points(scores.trend_tenths),
        "decision": decide(endpoint.probes, endpoint.purchases, Quote(), as_of).recommendation,
        "attempts": scores.attempts,
        "settled": scores.settled,
        "delivered": scores.delivered,
        "settlement": _share(parts.settlement),
        "schema": _share(parts.schema),
        "groundTruth": _share(parts.ground_truth),
        "llm": _share(parts.llm),
        "l2": scored_conformance(latest).verdict if latest else None,
        "l0": published_l0(endpoint.probes).verdict,
        "liveness": liveness.score if liveness else None,
    }
    return {name: None if value is None else str(value) for name, value in values.items()}


def _points(tenths: int | None) -> float | None:
    return None if tenths is None else tenths / 10


def _share(mean: Fraction | None) -> float | None:
    return None if mean is None else ratio(mean.numerator, mean.denominator)
