"""How a purchase stops before anything is signed."""

from ledger.events.catalog import Offer
from ledger.events.payments import RefusalReasonV2

MONEY_REASONS = frozenset({"budget_spent", "share_spent", "wallet_unfunded"})
"""These say nothing of the endpoint, which stays due until there is money."""


class Refused(Exception):
    """Recorded as `payment.refused`. It counts against no seller.

    `wanted` names the offer's field that stood in the way, and a value that we would have taken.
    """

    def __init__(
        self,
        reason: RefusalReasonV2,
        detail: str,
        offer: Offer | None = None,
        limit: int | None = None,
        *,
        wanted: tuple[str, str] | None = None,
    ) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason, self.detail, self.offer, self.limit = reason, detail, offer, limit
        self.wanted = wanted


class Skipped(Exception):
    """Nothing to record: a pause, an excluded host, a failure of ours, or a rival that bought."""
