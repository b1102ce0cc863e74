"""The liveness score: reachability alone. It feeds no tier and no decision."""

from collections.abc import Sequence
from math import isqrt

from ledger.days import DAY_MS
from ledger.events.base import Value
from projections.rules.rounding import divide

WINDOW_MS = 7 * DAY_MS
ALIVE_STATUSES = frozenset({200, 201, 204, 401, 402, 403, 404, 405, 429})

BASE_POINTS = 15
SUCCESS_POINTS = 45
LATENCY_POINTS = 35
STEADINESS_POINTS = 3
SLOWEST_US = 2_000_000
MIN_SCORE = 40
MAX_SCORE = 98

_ROOT_SCALE = 10**12  # a square root keeps this many digits, and is exact where it can be


class Liveness(Value, frozen=True):
    score: int
    p50_ms: int | None
    p95_ms: int | None
    successes: int
    samples: int


def liveness(latencies_us: Sequence[int], failures: int) -> Liveness | None:
    """From the successful samples and the seller's failures in the window."""
    successes, samples = len(latencies_us), len(latencies_us) + failures
    if not samples:
        return None
    if not successes:
        return Liveness(max(BASE_POINTS, MIN_SCORE), None, None, 0, samples)
    ordered = sorted(latencies_us)
    p50, p95 = _percentile_x100(ordered, 50), _percentile_x100(ordered, 95)
    numerator, denominator = BASE_POINTS, 1
    for points, (part, whole) in (
        (SUCCESS_POINTS, (successes, samples)),
        (LATENCY_POINTS, (SLOWEST_US * 100 - p50, SLOWEST_US * 100)),
        (STEADINESS_POINTS, _steadiness(ordered)),
    ):
        numerator = numerator * whole + points * max(part, 0) * denominator
        denominator *= whole
    score = min(max(divide(numerator, denominator), MIN_SCORE), MAX_SCORE)
    return Liveness(score, divide(p50, 100_000), divide(p95, 100_000), successes, samples)


def percentile_ms(ordered_us: Sequence[int], percent: int) -> int:
    return divide(_percentile_x100(ordered_us, percent), 100_000)


def _percentile_x100(ordered: Sequence[int], percent: int) -> int:
    index, weight = divmod((len(ordered) - 1) * percent, 100)
    above = ordered[index + 1] if weight else 0
    return ordered[index] * (100 - weight) + above * weight


def _steadiness(latencies: Sequence[int]) -> tuple[int, int]:
    """1 - jitter as a fraction, where jitter is the population standard deviation over the mean."""
    total = sum(latencies)
    if not total:
        return 1, 1
    spread = len(latencies) * sum([x * x for x in latencies]) - total * total
    return total * _ROOT_SCALE - isqrt(spread * _ROOT_SCALE**2), total * _ROOT_SCALE
