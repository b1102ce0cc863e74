"""The settings of selling."""

from ledger.config import Section, ServiceUrl
from projections.rules.networks import is_evm_address

PRICE_ATOMIC = 5000
"""Of USDC on Base, for one score."""


class SellingSettings(Section, frozen=True):
    pay_to: str | None = None
    facilitator_url: ServiceUrl | None = None

    def __post_init__(self) -> None:
        if self.pay_to is None:
            return
        if not is_evm_address(self.pay_to) or _is_mistyped(self.pay_to):
            raise ValueError(
                "pay_to must be 0x and 40 hex digits with a valid checksum. Copy it again"
            )
        if self.facilitator_url is None:
            raise ValueError("Selling needs a facilitator_url beside pay_to")


def _is_mistyped(address: str) -> bool:
    from eth_utils.address import is_checksum_address, is_checksum_formatted_address

    return is_checksum_formatted_address(address) and not is_checksum_address(address)
