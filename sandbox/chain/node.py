"""The chain: transactions in, blocks and state out. Methods block, and are safe in any thread."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from eth_abi import abi as eth_abi
from eth_hash.auto import keccak

from sandbox.chain import evm
from sandbox.chain.blocks import Block, Blocks
from sandbox.chain.contracts import PLACED_AT_GENESIS, bytecode
from sandbox.chain.evm import Accounts, History, Outcome, RejectedError, RevertedError
from sandbox.chain.networks import BASE, Network
from sandbox.chain.wallet import Wallet, address_bytes

DAY_S = 86_400
AGE_AT_START_S = 1200 * DAY_S
FAST_FOR_S = 54 * DAY_S
FAUCET = Wallet("faucet")
FAUCET_WEI = 10**27
NOBODY = "0x" + "00" * 20


@dataclass(frozen=True)
class Mined:
    """A transaction (py-evm's), the block that holds it alone, and what it did."""

    transaction: Any
    block: Block
    outcome: Outcome

    @property
    def hash(self) -> str:
        return f"0x{self.transaction.hash.hex()}"


def calldata(signature: str, *arguments: object) -> bytes:
    """Encode a call such as `transfer(address,uint256)`. Tuples are not supported."""
    types = signature[signature.index("(") + 1 : -1]
    encoded = eth_abi.encode(types.split(",") if types else [], arguments)
    return keccak(signature.encode())[:4] + encoded


class Chain:
    def __init__(self, fast_for_s: int = FAST_FOR_S, network: Network = BASE) -> None:
        """Blocks became fast this long ago. A negative time puts the change-over ahead."""
        self.network, self.lock = network, threading.RLock()
        # Seconds by which the chain's clock is behind time.time().
        self.lag_s = 0
        self._backdated_to: int | None = None
        self._blocks = Blocks(self.now() - AGE_AT_START_S, self.now() - fast_for_s)
        self._mined: list[Mined] = []
        self._by_hash: dict[bytes, Mined] = {}
        self._history = History()
        genesis = Accounts(self._history, 0)
        genesis.set_balance(address_bytes(FAUCET.address), FAUCET_WEI)
        for name, address in (PLACED_AT_GENESIS | {"usdc": network.token}).items():
            genesis.set_code(address_bytes(address), bytecode(name))
        self._history.write(genesis.changes, 0)

    def now(self) -> int:
        return self._now_ms() // 1000

    def _now_ms(self) -> int:
        return int((self._backdated_to or time.time() - self.lag_s) * 1000)

    @contextmanager
    def backdated(self, timestamp: int) -> Iterator[None]:
        """Act at a past time. Blocks only go forward, so this must come before any other use."""
        with self.lock:
            if timestamp < self._blocks.head.timestamp:
                raise RejectedError("the chain has already passed that time")
            self._backdated_to = timestamp
            try:
                yield
            finally:
                self._backdated_to = None

    def head(self) -> Block:
        with self.lock:
            return self._blocks.catch_up(self._now_ms())

    def block_ago(self, seconds: int) -> Block:
        """The last block that is at least this much older than the head."""
        with self.lock:
            head = self.head()
            return self._blocks.last_by(head.timestamp - seconds) if seconds else head

    def block(self, number_or_hash: int | bytes) -> Block | None:
        with self.lock:
            self.head()
            if isinstance(number_or_hash, bytes):
                return self._blocks.find(number_or_hash)
            return self._blocks.get(number_or_hash)

    def transaction(self, transaction_hash: bytes) -> Mined | None:
        with self.lock:
            return self._by_hash.get(transaction_hash)

    def transactions(self, first_block: int = 0, last_block: int | None = None) -> list[Mined]:
        with self.lock:
            start = bisect_left(self._mined, first_block, key=_number)
            if last_block is None:
                return self._mined[start:]
            return self._mined[start : bisect_right(self._mined, last_block, key=_number)]

    def accounts(self, block: Block | None = None) -> Accounts:
        """The state after a block, by default the head."""
        return Accounts(self._history, (block or self.head()).number)

    def call(
        self,
        to: str | None,
        data: bytes,
        sender: str = NOBODY,
        wei: int = 0,
        block: Block | None = None,
    ) -> Outcome:
        """Run without keeping the changes. Raises RevertedError if the contract refuses."""
        with self.lock:
            block = block or self.head()
            accounts, caller = self.accounts(block), address_bytes(sender)
            target = address_bytes(to) if to else b""
            transaction = evm.pretended(caller, accounts.get_nonce(caller), target, data, wei)
            outcome = self._execute(transaction, accounts, block)
        if not outcome.succeeded:
            raise RevertedError(outcome.output)
        return outcome

    def send_raw(self, raw: bytes) -> Mined:
        """Mine a signed transaction, even one that reverts."""
        return self._include(evm.decoded(raw, self.network.chain_id))

    def send(self, sender: Wallet, to: str | None, data: bytes = b"", wei: int = 0) -> Mined:
        """Sign and mine a transaction, even one that reverts."""
        with self.lock:
            nonce = self.accounts().get_nonce(address_bytes(sender.address))
            target = address_bytes(to) if to else b""
            key, chain_id = sender.private_key, self.network.chain_id
            return self._include(evm.signed(key, chain_id, nonce, target, data, wei))

    def transact(self, sender: Wallet, to: str, signature: str, *arguments: object) -> Mined:
        """Send a contract call that is meant to succeed, or raise RevertedError."""
        mined = self.send(sender, to, calldata(signature, *arguments))
        if not mined.outcome.succeeded:
            raise RevertedError(mined.outcome.output)
        return mined

    def mine(self, count: int = 1) -> Block:
        """Add empty blocks without waiting for them."""
        with self.lock:
            self.head()
            for _ in range(count):
                self._blocks.append(self._blocks.following(self.now()))
            return self._blocks.head

    def reorganise(self, depth: int, *, reinclude: bool = False) -> list[Mined]:
        """Replace the last `depth` blocks with a longer branch, and return what they held.

        With `reinclude`, those transactions are mined again after the replaced blocks.
        """
        with self.lock:
            kept = self.head().number - depth
            if depth < 1 or kept < 0:
                raise RejectedError("the depth must be between 1 and the chain's height")
            dropped = self.transactions(kept + 1)
            for mined in dropped:
                self._mined.pop()
                del self._by_hash[mined.transaction.hash]
            self._history.forget_after(kept)
            self._blocks.branch_from(kept)
            self.mine()
            for mined in dropped if reinclude else ():
                self._include(mined.transaction)
            return dropped

    def _execute(self, transaction: Any, accounts: Accounts, block: Block) -> Outcome:
        chain_id = self.network.chain_id
        return evm.execute(transaction, accounts, chain_id, block.number, block.timestamp)

    def _include(self, transaction: Any) -> Mined:
        with self.lock:
            accounts = self.accounts()
            block = self._blocks.following(self.now())
            outcome = self._execute(transaction, accounts, block)
            self._history.write(accounts.changes, block.number)
            self._blocks.append(block)
            mined = Mined(transaction, block, outcome)
            self._mined.append(mined)
            self._by_hash[transaction.hash] = mined
            return mined


def _number(mined: Mined) -> int:
    return mined.block.number
