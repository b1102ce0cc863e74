"""The published L0 verdict. One failure is not yet a finding."""

from collections.abc import Sequence

from ledger.days import HOUR_MS, MINUTE_MS
from ledger.events.base import Value
from ledger.events.probes import L0Note, L0Reason, L0Verdict

CONFIRM_FAIL_AFTER_MS = 10 * MINUTE_MS
REACHED_ELSEWHERE_MS = 36 * HOUR_MS  # takes in the daily sweep before this one

BLIND_REASONS = frozenset({"vantage_offline", "prober_error"})
"""We could not look, so such a probe changes no published verdict."""
_UNASKED_REASONS = frozenset({"host_skipped", "unsafe_target", "unsafe_method", "path_template"})


class Probe(Value, frozen=True, array_like=True):
    """What the rules need of one `endpoint.probed`."""

    seq: int
    at: int
    vantage: str
    verdict: L0Verdict
    reason: L0Reason | None
    notes: tuple[L0Note, ...]
    latencies_us: tuple[int, ...]
    failures: int  # samples that failed through the seller's fault


class Published(Value, frozen=True):
    verdict: L0Verdict
    basis: Probe | None = None
    retry_at: int | None = None  # from when another fail would confirm this one
    reached_by: str | None = None  # a vantage that must fail too before a fail is published


def published_l0(probes: Sequence[Probe]) -> Published:
    """From an endpoint's probes, oldest first."""
    seen = [probe for probe in probes if probe.reason not in BLIND_REASONS]
    if not seen:
        return Published("unverified", probes[-1] if probes else None)
    newest = first_fail = seen[-1]
    if newest.verdict != "fail":
        return Published(newest.verdict, newest)
    for probe in reversed(seen):
        if probe.verdict != "fail":
            break
        first_fail = probe
    reached_by = _reached_elsewhere(seen)
    if newest.at - first_fail.at >= CONFIRM_FAIL_AFTER_MS:
        return Published("unverified" if reached_by else "fail", newest, None, reached_by)
    return Published("unverified", newest, first_fail.at + CONFIRM_FAIL_AFTER_MS, reached_by)


def _reached_elsewhere(seen: Sequence[Probe]) -> str | None:
    """The latest vantage that got an answer shortly before the newest fail, and no fail since."""
    failing = set()
    for probe in reversed(seen):
        if probe.at <= seen[-1].at - REACHED_ELSEWHERE_MS:
            break
        if probe.verdict == "fail":
            failing.add(probe.vantage)
        elif probe.vantage not in failing and probe.reason not in _UNASKED_REASONS:
            return probe.vantage
    return None
