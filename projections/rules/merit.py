"""The order in which endpoints are offered to a buyer: by what our own payments showed."""

from typing import NamedTuple

from projections.rules.terms import MIN_PURCHASES, Quality

ALLOWED, DELIVERED, ASKS, UNPROVEN, BLOCKED = range(5)

_ID_DIGITS = 12
_RANK_BITS = 7
_BELOW_GROUP_BITS = 4 * _ID_DIGITS + _RANK_BITS
_GROUP_BITS = 3

END_OF_DELIVERED = ASKS << _BELOW_GROUP_BITS
"""A listed endpoint that has delivered for real money, and is no BLOCK, has a place below this."""


class Merit(NamedTuple):
    """Sorts the best first."""

    unlisted: bool
    on_test_network: bool
    group: int
    rank: int  # by composite, and then the unrated by their deliveries

    @property
    def section(self) -> int:
        return (2 * self.unlisted + self.on_test_network) << _GROUP_BITS | self.group

    def place(self, endpoint_id: str) -> int:
        """One number that sorts by merit and then by id. Two endpoints may, rarely, share one."""
        within = self.rank << 4 * _ID_DIGITS | int(endpoint_id[:_ID_DIGITS], 16)
        return self.section << _BELOW_GROUP_BITS | within


def group_of(decision: str, l0_verdict: str, scores: Quality) -> int:
    if decision != "WARN":
        return ALLOWED if decision == "ALLOW" else BLOCKED
    if scores.delivered:
        return DELIVERED
    return ASKS if l0_verdict == "pass" and not (scores.counted or scores.doubtful) else UNPROVEN


def rank_of(scores: Quality) -> int:
    if scores.composite_tenths is None:
        return 101 + max(MIN_PURCHASES - scores.delivered, 0)
    return 100 - scores.composite_tenths // 10
