"""Account state for py-evm, in plain dictionaries.

py-evm's own store rebuilds Merkle tries on every transaction, which costs several times what
running the transaction does. Nothing here asks for a state proof.
"""

from bisect import bisect_right
from operator import itemgetter
from typing import Any

from eth.constants import BLANK_ROOT_HASH
from eth_hash.auto import keccak

# An address, and a field's name or a storage slot.
Key = tuple[bytes, str | int]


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
    """One transaction's changes over the state at a block, as py-evm's account database."""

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
        read = self._read if from_journal else self._read_committed
        return int(read((address, slot), 0))

    def _read_committed(self, key: Key, default: Any) -> Any:
        return self._history.read(key, self._block, default)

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
