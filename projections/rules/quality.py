"""The composite, its tier and its trend. Scores are in tenths of a point until they are printed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import isqrt
from typing import Literal, NamedTuple

from ledger.days import DAY_MS
from projections.rules.l1 import COUNTED, Purchase
from projections.rules.l2 import conformed
from projections.rules.rounding import divide

Tier = Literal["gold", "ok", "avoid", "unrated"]

WINDOW_MS = 30 * DAY_MS
TREND_WINDOW_MS = 7 * DAY_MS
MIN_PURCHASES = 20
MIN_DAYS = 3
MIN_TREND_PURCHASES = 5
GOLD_FROM = 85
OK_FROM = 60
WEIGHTS = {"settlement": 40, "schema": 30, "ground_truth": 20, "llm": 10}

PPM = 1_000_000
_Z_HUNDREDTHS = 196  # 95%
_ROOT_SCALE = 10**12


class Components(NamedTuple):
    """Exact means from 0 to 1. None where there is no data."""

    settlement: Fraction | None = None
    schema: Fraction | None = None
    ground_truth: Fraction | None = None
    llm: Fraction | None = None


class Quality(NamedTuple):
    """One endpoint's purchases within the window, at one moment."""

    counted: Sequence[Purchase] = ()  # oldest first
    settled: int = 0  # among the counted, as is `delivered`
    delivered: int = 0
    inconclusive: int = 0
    pending: int = 0
    retracted: int = 0
    days: int = 0
    components: Components = Components()
    composite_tenths: int | None = None
    facts_only_tenths: int | None = None
    trend_tenths: int | None = None

    @property
    def attempts(self) -> int:
        return len(self.counted)

    @property
    def tier(self) -> Tier:
        return tier_of(self.composite_tenths)


_NEVER_BOUGHT = Quality()


def quality(purchases: Sequence[Purchase], as_of: int) -> Quality:
    """From an endpoint's purchases, oldest first."""
    if not (recent := within(purchases, WINDOW_MS, as_of)):
        return _NEVER_BOUGHT
    ended = ["retracted" if p.retracted else p.outcome for p in recent]
    counted = [p for p, outcome in zip(recent, ended, strict=True) if outcome in COUNTED]
    outcomes = Counter(ended)
    rated, parts = _is_rated(counted), components_of(counted)
    composite = composite_tenths(parts) if rated else None
    return Quality(
        counted=counted,
        settled=outcomes["delivered"] + outcomes["paid_undelivered"],
        delivered=outcomes["delivered"],
        inconclusive=outcomes["inconclusive"],
        pending=outcomes["pending"],
        retracted=outcomes["retracted"],
        days=_days(counted),
        components=parts,
        composite_tenths=composite,
        facts_only_tenths=composite_tenths(parts._replace(llm=None)) if rated else None,
        trend_tenths=_trend_tenths(composite, within(counted, TREND_WINDOW_MS, as_of)),
    )


def composite_at(purchases: Sequence[Purchase], as_of: int) -> int | None:
    """The `composite_tenths` of `quality`, without the rest."""
    counted = [p for p in within(purchases, WINDOW_MS, as_of) if p.counted]
    return composite_tenths(components_of(counted)) if _is_rated(counted) else None


def _is_rated(counted: Sequence[Purchase]) -> bool:
    return len(counted) >= MIN_PURCHASES and _days(counted) >= MIN_DAYS


def _days(counted: Sequence[Purchase]) -> int:
    return len({p.at // DAY_MS for p in counted})


def within(purchases: Sequence[Purchase], window_ms: int, as_of: int) -> list[Purchase]:
    return [p for p in purchases if p.at > as_of - window_ms]


def components_of(counted: Sequence[Purchase]) -> Components:
    evaluations = [p.evaluation for p in counted if p.evaluation]
    return Components(
        settlement=_mean(p.outcome == "delivered" for p in counted),
        schema=_mean(map(conformed, counted)),
        ground_truth=_mean((e.truth_ppm for e in evaluations), PPM),
        llm=_mean((e.opinion_ppm for e in evaluations), PPM),
    )


def _mean(values: Iterable[int | None], scale: int = 1) -> Fraction | None:
    known = [value for value in values if value is not None]
    return Fraction(sum(known), len(known) * scale) if known else None


def composite_tenths(components: Components) -> int | None:
    """A component with no data drops out, and the other weights scale up."""
    known = [(WEIGHTS[name], x) for name, x in components._asdict().items() if x is not None]
    if not known:
        return None
    mean = Fraction(sum(weight * x for weight, x in known), sum(weight for weight, _ in known))
    return divide(1000 * mean.numerator, mean.denominator)


def tier_of(composite_tenths: int | None) -> Tier:
    if composite_tenths is None:
        return "unrated"
    if composite_tenths >= 10 * GOLD_FROM:
        return "gold"
    return "ok" if composite_tenths >= 10 * OK_FROM else "avoid"


def _trend_tenths(composite: int | None, last_week: Sequence[Purchase]) -> int | None:
    if composite is None or len(last_week) < MIN_TREND_PURCHASES:
        return None
    lately = composite_tenths(components_of(last_week))
    return None if lately is None else lately - composite


def wilson_interval(successes: int, trials: int) -> tuple[Fraction, Fraction]:
    """(2k + z² ± z·√(z² + 4k(n - k)/n)) / 2(n + z²), with both parts scaled to integers."""
    z2 = _Z_HUNDREDTHS**2
    radicand = z2 * (z2 * trials + 40_000 * successes * (trials - successes))
    spread = isqrt(radicand * _ROOT_SCALE**2 // trials)
    centre, whole = (20_000 * successes + z2) * _ROOT_SCALE, 2 * (10_000 * trials + z2)
    return (
        Fraction(centre - spread, whole * _ROOT_SCALE),
        Fraction(centre + spread, whole * _ROOT_SCALE),
    )
