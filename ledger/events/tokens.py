"""The dollar tokens that we pay with, and the names that each chain spells in its own way."""

from typing import Annotated, NewType

from msgspec import Meta

from ledger.events.base import Value

Network = NewType("Network", str)
"""A CAIP-2 id, such as `eip155:8453`. Letter case matters in Solana's."""

Address = NewType("Address", str)
"""As its chain compares them: in lower case on an EVM chain, and as written on Solana."""

PaymentId = NewType("PaymentId", str)
"""Names a payment from its signing on, which is before any transaction has an id.

It is 32 bytes in lower-case hex: the authorization's nonce, or on Solana a digest of our signature.
"""

USDC_DECIMALS = 6
Decimals = Annotated[int, Meta(ge=0, le=36)]


def worth(amount: int | str, decimals: int) -> int:
    """A token's atomic units in millionths of a dollar, the unit of every cap, budget and total.

    It rounds up, so that no payment slips under a limit.
    """
    return -(-int(amount) * int(10**USDC_DECIMALS) // int(10**decimals))


class Token(Value, frozen=True):
    """One that we take to be worth a dollar."""

    network: Network
    asset: Address
    decimals: Decimals = USDC_DECIMALS
    domain_name: str = ""  # of its EIP-712 signing domain, as is the next. Solana has none.
    domain_version: str = ""


BASE_TOKEN = Token(
    Network("eip155:8453"),
    Address("0x833589fcd6edb6e08f4c7c32d4f71b54bda02913"),
    domain_name="USD Coin",
    domain_version="2",
)
