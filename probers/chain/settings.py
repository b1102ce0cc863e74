"""The settings of the chains that we pay on: `[chain]` for Base, and `[[chains]]` for others."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from ledger.config import Section, ServiceUrl
from ledger.events.tokens import USDC_DECIMALS, Address, Decimals, Network, Token
from projections.rules.networks import (
    BASE,
    is_address,
    is_evm_network,
    network_name,
    network_title,
    normalise_address,
    normalise_network,
    usdc_on,
)

CONFIRMATION_S = 2
NO_SOLANA = "Solana needs an extra. In a clone of Probelog: pip install '.[solana]'"
_USDC_NAMES = ("usdc", "usd coin")

RpcUrls = ServiceUrl | Annotated[tuple[ServiceUrl, ...], Meta(max_length=8)]
"""One provider, or several in order of preference."""


class RpcSettings(Section, frozen=True):
    rpc_url: RpcUrls | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=300)] = 15
    max_log_blocks: Annotated[int, Meta(ge=1)] = 10_000

    def __post_init__(self) -> None:
        force_setattr(self, "rpc_url", self.rpc_url or None)  # an empty list names none

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.rpc_url,) if isinstance(self.rpc_url, str) else tuple(self.rpc_url or ())

    @property
    def depth_s(self) -> int:
        """How long the chain must go on after a block before we rely on it."""
        return 0


class PayingChain(RpcSettings, frozen=True, kw_only=True):
    """A network that we buy on, and its dollar token."""

    network: Network
    token: Address
    decimals: Decimals
    domain_name: str = ""
    domain_version: str = ""
    depth_seconds: Annotated[int, Meta(ge=0, le=20_000)] = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        force_setattr(self, "network", normalise_network(self.network))
        force_setattr(self, "token", normalise_address(self.token.strip(), self.network))

    @property
    def depth_s(self) -> int:
        return self.depth_seconds

    @property
    def money(self) -> Token:
        return Token(self.network, self.token, self.decimals, self.domain_name, self.domain_version)


class ChainSettings(RpcSettings, frozen=True):
    confirmations: Annotated[int, Meta(ge=0, le=10_000)] = 12

    @property
    def depth_s(self) -> int:
        return self.confirmations * CONFIRMATION_S


def token_problem(token: Token) -> str | None:
    """What is wrong with it, as far as that shows without asking the chain."""
    title, usdc = network_title(token.network), usdc_on(token.network)
    evm = is_evm_network(token.network)
    if not (evm or token.network.startswith("solana:")):
        return f'{title} is no network that we know. Give its id, such as "eip155:137".'
    if not is_address(token.asset, token.network):
        return f"The token on {title} must be given by its address."
    if evm and not (token.domain_name and token.domain_version):
        return f"The token on {title} needs its domain_name and domain_version."
    if token.asset == usdc and token.decimals != USDC_DECIMALS:
        return f"USDC on {title} has {USDC_DECIMALS} decimals."
    if usdc not in (None, token.asset) and token.domain_name.strip().lower() in _USDC_NAMES:
        return f"{token.asset} only calls itself USDC. On {title}, USDC is {usdc}."
    if usdc not in (None, token.asset) and not evm:  # a mint has no name that we could check
        return f"{token.asset} is not USDC. On {title}, USDC is {usdc}."
    return None


def paying_with(token: Token, rpc: RpcSettings) -> PayingChain:
    """The settings for reading this token through these providers."""
    return PayingChain(
        rpc.rpc_url,
        rpc.timeout_seconds,
        rpc.max_log_blocks,
        network=token.network,
        token=token.asset,
        decimals=token.decimals,
        domain_name=token.domain_name,
        domain_version=token.domain_version,
        depth_seconds=rpc.depth_s,
    )


def rpc_setting(network: str) -> str:
    """Where the operator names this network's providers."""
    if network == BASE:
        return "[chain] rpc_url"
    return f"[[chains]] rpc_url for {network_name(network)}"
