"""What a score needs of a chain's contracts: USDC, and the ERC-8004 registries."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from ledger.events.wallets import Feedback, Registration
from probers.chain.errors import Reverted
from probers.chain.reader import ChainReader
from probers.wallets.settings import ScoredChain
from projections.rules.counterparties.payments import NOBODY

MAX_CLIENTS = 500  # the registry sums in one call, which a provider's gas limit bounds


Count = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,13}$")]


class Function(NamedTuple):
    signature: str
    returns: tuple[str, ...]


BALANCE_OF = Function("balanceOf(address)", ("uint256",))
OWNER_OF = Function("ownerOf(uint256)", ("address",))
TOKEN_URI = Function("tokenURI(uint256)", ("bytes",))  # a string, but it need not be UTF-8
AGENT_WALLET = Function("getAgentWallet(uint256)", ("address",))
CLIENTS = Function("getClients(uint256)", ("address[]",))
SUMMARY = Function("getSummary(uint256,address[],string,string)", ("uint64", "int128", "uint8"))


class Contracts:
    def __init__(self, reader: ChainReader, chain: ScoredChain, block: int | None = None) -> None:
        """It reads the state as of `block`, or else the newest."""
        self.reader, self._chain, self._block = reader, chain, block
        self.block_tag = "latest" if block is None else hex(block)
        self.usdc = chain.usdc.lower()

    async def balance(self, wallet: str) -> int:
        [balance] = await self._call(self.usdc, BALANCE_OF, wallet)
        return int(balance)

    async def transactions_sent(self, wallet: str) -> int:
        count = await self.reader.read("eth_getTransactionCount", [wallet, self.block_tag], Count)
        return int(count, 16)

    async def has_code(self, wallet: str) -> bool:
        return bool(await self.reader.read("eth_getCode", [wallet, self.block_tag], str) != "0x")

    async def registration(self, agent_id: int) -> Registration | None:
        """None for an agent that the registry says does not exist."""
        registry = self._chain.identity_registry
        try:
            [owner] = await self._call(registry, OWNER_OF, agent_id)
        except Reverted:
            return None
        [wallet] = await self._call(registry, AGENT_WALLET, agent_id)
        [uri] = await self._call(registry, TOKEN_URI, agent_id)
        wallet = owner if wallet == NOBODY else wallet
        return Registration(owner.lower(), wallet.lower(), has_uri=bool(uri.strip()))

    async def feedback(self, agent_id: int) -> Feedback:
        registry = self._chain.reputation_registry
        [clients] = await self._call(registry, CLIENTS, agent_id)
        if not (clients := clients[-MAX_CLIENTS:]):  # the registry refuses an empty list
            return Feedback(0, 0, "0", 0)
        count, mean, decimals = await self._call(registry, SUMMARY, agent_id, clients, "", "")
        # The list still names clients whose feedback is revoked.
        return Feedback(count, min(len(clients), count), str(mean), decimals)

    async def _call(self, contract: str, function: Function, *arguments: object) -> tuple[Any, ...]:
        signature, returns = function
        return await self.reader.call(
            contract, signature, *arguments, returns=returns, block=self._block
        )
