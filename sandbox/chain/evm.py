"""Runs one transaction or call on py-evm, under Shanghai rules."""

from dataclasses import dataclass
from typing import Any

from eth.constants import BLANK_ROOT_HASH, ZERO_ADDRESS, ZERO_HASH32
from eth.exceptions import Revert, UnrecognizedTransactionType, VMError
from eth.vm.execution_context import ExecutionContext
from eth.vm.forks.shanghai.state import ShanghaiState
from eth.vm.forks.shanghai.transactions import ShanghaiTransactionBuilder
from eth.vm.spoof import SpoofTransaction
from eth_abi import abi as eth_abi
from eth_keys.datatypes import PrivateKey
from eth_keys.exceptions import BadSignature
from eth_typing import Address, BlockNumber
from eth_utils.exceptions import ValidationError
from rlp import RLPException  # type: ignore[import-untyped]

from sandbox.chain.state import Accounts

CHAIN_ID = 8453
BLOCK_GAS_LIMIT = 30_000_000
ERROR_STRING_SELECTOR = bytes.fromhex("08c379a0")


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


def signed(key: PrivateKey, nonce: int, to: bytes, data: bytes, wei: int) -> Any:
    return _unsigned(nonce, to, data, wei).as_signed_transaction(key, chain_id=CHAIN_ID)


def pretended(sender: bytes, nonce: int, to: bytes, data: bytes, wei: int) -> Any:
    """A transaction with no signature, for calls whose changes are thrown away."""
    return SpoofTransaction(_unsigned(nonce, to, data, wei), from_=sender)


def decoded(raw: bytes) -> Any:
    try:
        transaction = ShanghaiTransactionBuilder.decode(raw)
        transaction.check_signature_validity()
    except (RLPException, ValidationError, UnrecognizedTransactionType, BadSignature) as error:
        raise RejectedError(f"invalid transaction: {error}") from error
    if transaction.chain_id != CHAIN_ID:
        raise RejectedError(f"invalid chain id: this is chain {CHAIN_ID}")
    return transaction


def execute(transaction: Any, accounts: Accounts, number: int, timestamp: int) -> Outcome:
    """Apply the transaction to `accounts`, as part of the block with this number and time."""
    context = ExecutionContext(
        coinbase=ZERO_ADDRESS,
        timestamp=timestamp,
        block_number=BlockNumber(number),
        difficulty=0,
        mix_hash=ZERO_HASH32,
        gas_limit=BLOCK_GAS_LIMIT,
        prev_hashes=(),
        chain_id=CHAIN_ID,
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
