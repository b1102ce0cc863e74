"""The settings of buying."""

from decimal import Decimal
from typing import Annotated

from msgspec import Meta

from ledger.config import Section
from ledger.events.tokens import USDC_DECIMALS
from projections.rules.networks import is_test_network

MAX_USDC = 1_000_000


class BuyingSettings(Section, frozen=True):
    daily_budget_usdc: Decimal = Decimal("5")  # for all real networks together
    test_budget_usdc: Decimal = Decimal("5")  # a day's, for all test networks together
    max_price_usdc: Decimal = Decimal("0.05")
    max_authorization_seconds: Annotated[int, Meta(ge=1, le=3600)] = 300
    cohort_per_seller: Annotated[int, Meta(ge=1)] = 5
    concurrency: Annotated[int, Meta(ge=1, le=100)] = 8

    def __post_init__(self) -> None:
        for name in ("daily_budget_usdc", "test_budget_usdc", "max_price_usdc"):
            usdc: Decimal = getattr(self, name)
            if not (usdc.is_finite() and 0 <= usdc <= MAX_USDC) or usdc != round(
                usdc, USDC_DECIMALS
            ):
                raise ValueError(
                    f"{name} must be from 0 to {MAX_USDC:,}, with at most {USDC_DECIMALS} decimals"
                )

    @property
    def daily_budget(self) -> int:
        """In millionths of a dollar, as is every sum whose name does not end in `usdc`."""
        return int(self.daily_budget_usdc.scaleb(USDC_DECIMALS))

    @property
    def test_budget(self) -> int:
        return int(self.test_budget_usdc.scaleb(USDC_DECIMALS))

    def budget_on(self, network: str) -> int:
        return self.test_budget if is_test_network(network) else self.daily_budget

    @property
    def max_price(self) -> int:
        return int(self.max_price_usdc.scaleb(USDC_DECIMALS))


def in_usdc(amount: int | str) -> str:
    """Millionths of a dollar as people write them: 1500 is 0.0015."""
    whole, fraction = divmod(int(amount), 10**USDC_DECIMALS)
    return f"{whole}.{fraction:0{USDC_DECIMALS}}".rstrip("0").rstrip(".")
