"""How many probes were appended in each hour, by their own verdict."""

from collections.abc import Iterable
from functools import lru_cache

from ledger.days import HOUR_MS
from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.probes import EndpointProbed
from projections.folds.base import Fold
from projections.rules.l0 import BLIND_REASONS


class ProbeHour(Value, frozen=True, array_like=True):
    passed: int = 0
    failed: int = 0
    unverified: int = 0
    blind: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.unverified + self.blind


def hour_key(at: int) -> str:
    """Hours since 1970, padded to sort."""
    return f"{at // HOUR_MS:08}"


def _keys(entry: Entry) -> Iterable[str]:
    return _keys_of_hour(entry.at // HOUR_MS)


@lru_cache(1)  # entries come in the order of their time
def _keys_of_hour(hour: int) -> tuple[str]:
    return (hour_key(hour * HOUR_MS),)


def _apply(hour: ProbeHour | None, entry: Entry, _: str) -> ProbeHour | None:
    if not isinstance(entry.event, EndpointProbed):
        return hour
    hour, l0 = hour or ProbeHour(), entry.event.l0
    blind = l0.reason in BLIND_REASONS
    return ProbeHour(
        hour.passed + (l0.verdict == "pass"),
        hour.failed + (l0.verdict == "fail"),
        hour.unverified + (l0.verdict == "unverified" and not blind),
        hour.blind + blind,
    )


PROBE_HOURS = Fold("probe_hours", 1, ProbeHour, (EndpointProbed,), _keys, _apply)
