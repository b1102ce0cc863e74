"""Runs one transaction or call on py-evm, under Shanghai rules, with state in dictionaries."""

from bisect import bisect_right
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from eth.constants import BLANK_ROOT_HASH, ZERO_ADDRESS, ZERO_HASH32
from eth.exceptions import Revert, UnrecognizedTransactionType, VMError
from eth.vm.execution_context import ExecutionContext
from eth.vm.forks.shanghai.state import ShanghaiState
from eth.vm.forks.shanghai.transactions import ShanghaiTransactionBuilder
from eth.vm.spoof import SpoofTransaction
from eth_abi import abi as eth_abi
from eth_hash.auto import keccak
from eth_keys.datatypes import PrivateKey
from eth_keys.exceptions import BadSignature
from eth_typing import Address, BlockNumber
from eth_utils.exceptions import ValidationError
from rlp import RLPException  # type: ignore[import-untyped]

# An address, and a field's name or a storage slot.
Key = tuple[bytes, str | int]

BLOCK_GAS_LIMIT = 30_000_000
ERROR_STRING_SELECTOR = bytes.fromhex("08c379a0")


class History:
    """Every value that each key has had, by block number."""

    def __init__(self) -> None:
        self._versions: dict[Key, list[tuple[int, Any]]] = {}

    def read(self, key: Key, block: int, default: Any) -> Any:
        versions = self._versions.get(key, [])
        position = bisect_right(versions, block, key=itemgetter(0))
        return versions[position - 1][1] if position else default

    def write(self, changes: dict[Key, Any], block: int) -> None:
        for key, value in changes.items():
            self._versions.setdefault(key, []).append((block, value))

    def forget_after(self, block: int) -> None:
        for versions in self._versions.values():
            del versions[bisect_right(versions, block, key=itemgetter(0)) :]


class Accounts:
    """One transaction's changes over the state at a block, as py-evm's account database.

    py-evm's own store rebuilds Merkle tries on every transaction, which costs several times what
    running the transaction does. Nothing here asks for a state proof.
    """

    state_root = BLANK_ROOT_HASH

    def __init__(self, history: History, block: int) -> None:
        self._history = history
        self._block = block
        self.changes: dict[Key, Any] = {}
        self._warm: set[Key] = set()

    def _read(self, key: Key, default: Any) -> Any:
        if key in self.changes:
            return self.changes[key]
        return self._history.read(key, self._block, default)

    def get_storage(self, address: bytes, slot: int, from_journal: bool = True) -> int:
        if from_journal:
            return int(self._read((address, slot), 0))
        return int(self._history.read((address, slot), self._block, 0))

    def set_storage(self, address: bytes, slot: int, value: int) -> None:
        self.changes[address, slot] = value

    def get_balance(self, address: bytes) -> int:
        return int(self._read((address, "balance"), 0))

    def set_balance(self, address: bytes, balance: int) -> None:
        self.changes[address, "balance"] = balance

    def get_nonce(self, address: bytes) -> int:
        return int(self._read((address, "nonce"), 0))

    def set_nonce(self, address: bytes, nonce: int) -> None:
        self.changes[address, "nonce"] = nonce

    def increment_nonce(self, address: bytes) -> None:
        self.set_nonce(address, self.get_nonce(address) + 1)

    def get_code(self, address: bytes) -> bytes:
        return bytes(self._read((address, "code"), b""))

    def set_code(self, address: bytes, code: bytes) -> None:
        self.changes[address, "code"] = code

    def get_code_hash(self, address: bytes) -> bytes:
        return keccak(self.get_code(address))

    def account_has_code_or_nonce(self, address: bytes) -> bool:
        return bool(self.get_nonce(address) or self.get_code(address))

    def account_exists(self, address: bytes) -> bool:
        return self.account_has_code_or_nonce(address) or self.get_balance(address) > 0

    def account_is_empty(self, address: bytes) -> bool:
        return not self.account_exists(address)

    def touch_account(self, address: bytes) -> None:
        """An empty account and an absent one are the same here."""

    def delete_account(self, address: bytes) -> None:
        self.set_balance(address, 0)
        self.set_nonce(address, 0)
        self.set_code(address, b"")

    def is_address_warm(self, address: bytes) -> bool:
        return (address, "account") in self._warm

    def mark_address_warm(self, address: bytes) -> None:
        self._warm.add((address, "account"))

    def is_storage_warm(self, address: bytes, slot: int) -> bool:
        return (address, slot) in self._warm

    def mark_storage_warm(self, address: bytes, slot: int) -> None:
        self._warm.add((address, slot))

    def record(self) -> tuple[dict[Key, Any], set[Key]]:
        return dict(self.changes), set(self._warm)

    def discard(self, snapshot: tuple[dict[Key, Any], set[Key]]) -> None:
        self.changes, self._warm = snapshot

    def commit(self, snapshot: object) -> None:
        """The changes are already in place."""


class RejectedError(Exception):
    """The chain cannot take this transaction or answer this question."""


class RevertedError(Exception):
    """The contract refused."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        reason = ""
        if data.startswith(ERROR_STRING_SELECTOR):
            reason = ": " + eth_abi.decode(["string"], data[4:])[0]
        super().__init__("execution reverted" + reason)


@dataclass(frozen=True)
class Log:
    address: bytes
    topics: tuple[bytes, ...]
    data: bytes


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: bytes
    gas_used: int
    gas_before_refund: int
    logs: tuple[Log, ...]
    created: bytes | None


class _State(ShanghaiState):
    @classmethod
    def get_account_db_class(cls) -> Any:
        return lambda accounts, _root: accounts


def _unsigned(nonce: int, to: bytes, data: bytes, wei: int) -> Any:
    return ShanghaiTransactionBuilder.create_unsigned_transaction(
        nonce=nonce, gas_price=0, gas=BLOCK_GAS_LIMIT, to=Address(to), value=wei, data=data
    )


def signed(key: PrivateKey, chain_id: int, nonce: int, to: bytes, data: bytes, wei: int) -> Any:
    return _unsigned(nonce, to, data, wei).as_signed_transaction(key, chain_id=chain_id)


def pretended(sender: bytes, nonce: int, to: bytes, data: bytes, wei: int) -> Any:
    """A transaction with no signature, for calls whose changes are thrown away."""
    return SpoofTransaction(_unsigned(nonce, to, data, wei), from_=sender)


def decoded(raw: bytes, chain_id: int) -> Any:
    try:
        transaction = ShanghaiTransactionBuilder.decode(raw)
        transaction.check_signature_validity()
    except (RLPException, ValidationError, UnrecognizedTransactionType, BadSignature) as error:
        raise RejectedError(f"invalid transaction: {error}") from error
    if transaction.chain_id != chain_id:
        raise RejectedError(f"invalid chain id: this is chain {chain_id}")
    return transaction


def execute(
    transaction: Any, accounts: Accounts, chain_id: int, number: int, timestamp: int
) -> Outcome:
    """Apply the transaction to `accounts`, as part of the block with this number and time."""
    context = ExecutionContext(
        coinbase=ZERO_ADDRESS,
        timestamp=timestamp,
        block_number=BlockNumber(number),
        difficulty=0,
        mix_hash=ZERO_HASH32,
        gas_limit=BLOCK_GAS_LIMIT,
        prev_hashes=(),
        chain_id=chain_id,
        base_fee_per_gas=0,
    )
    state = _State(accounts, context, BLANK_ROOT_HASH)  # type: ignore[arg-type]
    try:
        run = state.apply_transaction(transaction)
    except (ValidationError, VMError) as error:
        raise RejectedError(str(error)) from error
    spent = transaction.gas - run.get_gas_remaining()
    return Outcome(
        succeeded=run.is_success,
        output=run.output if run.is_success or isinstance(run.error, Revert) else b"",
        gas_used=spent - min(run.get_gas_refund(), spent // 5),  # EIP-3529
        gas_before_refund=spent,
        logs=tuple(
            Log(address, tuple(topic.to_bytes(32) for topic in topics), data)
            for address, topics, data in run.get_log_entries()
        ),
        created=run.msg.storage_address if run.msg.is_create and run.is_success else None,
    )
