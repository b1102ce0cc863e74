"""The EVM networks that a sandbox chain can stand in for, each with its dollar token."""

from dataclasses import dataclass
from typing import Any

from sandbox.chain.contracts import USDC


@dataclass(frozen=True)
class Network:
    name: str  # as x402 version 1 spells it
    chain_id: int
    token: str
    domain_name: str = "USD Coin"
    decimals: int = 6

    @property
    def id(self) -> str:
        return f"eip155:{self.chain_id}"

    def terms(self, version: int = 2) -> dict[str, Any]:
        """The arguments of `Terms` for an offer on this network."""
        return {
            "version": version,
            "network": self.name if version == 1 else self.id,
            "asset": self.token,
            "extra": {"name": self.domain_name, "version": "2"},
        }


BASE = Network("base", 8453, USDC)
POLYGON = Network("polygon", 137, "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359")
BASE_SEPOLIA = Network("base-sepolia", 84532, "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC")
