"""When an endpoint counts as gone. Live listings often drop out of a catalog for a day."""

from ledger.days import HOUR_MS

MISSED_SYNCS = 3
MISSED_FOR_MS = 48 * HOUR_MS


def is_gone(misses: int, first_missed_at: int, last_missed_at: int) -> bool:
    """At one source. An endpoint is delisted once it is gone from every source that listed it."""
    return misses >= MISSED_SYNCS and last_missed_at - first_missed_at >= MISSED_FOR_MS
