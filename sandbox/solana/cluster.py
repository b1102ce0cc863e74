"""A Solana cluster: LiteSVM runs the transactions, and this adds slots, expiry and history.

Slots follow the clock, so a blockhash expires when a test moves time on. Methods are safe in any
thread.
"""

import hashlib
import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from solders.account import Account
from solders.clock import Clock
from solders.hash import Hash
from solders.litesvm import LiteSVM
from solders.message import to_bytes_versioned
from solders.pubkey import Pubkey
from solders.sysvar import CLOCK
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import FailedTransactionMetadata

SYSVARS = Pubkey.from_string("Sysvar1111111111111111111111111111111111111")
SLOT_MS = 400
FIRST_SLOT_AT_MS = 1_584_368_940_000
SKIPPED_EVERY = 20  # one slot in so many has no block, so a slot is never a height
FINALITY_SLOTS = 32
MAX_EARLY_SLOTS = 5
BLOCKHASH_BLOCKS = 150
"""A blockhash's stated life. As on the real chain, it is still taken one block after that."""


class RejectedError(Exception):
    """The transaction cannot enter a block. Its argument is the error, as JSON-RPC writes it."""


@dataclass(frozen=True)
class Landed:
    """A transaction in a block. One that failed has an `error`, and only its fee was taken."""

    transaction: VersionedTransaction
    slot: int
    error: object
    before: list[Account | None]  # by account key, as is the next
    after: list[Account | None]

    @property
    def id(self) -> str:
        return str(self.transaction.signatures[0])


def has_block(slot: int) -> bool:
    return slot % SKIPPED_EVERY != SKIPPED_EVERY - 1


def block_by(slot: int) -> int:
    """The last slot up to this one that has a block."""
    return slot if has_block(slot) else slot - 1


def height_of(slot: int) -> int:
    return slot - (slot + 1) // SKIPPED_EVERY


def time_of(slot: int) -> int:
    return (FIRST_SLOT_AT_MS + slot * SLOT_MS) // 1000


def blockhash_of(slot: int) -> Hash:
    """It ends with its slot, so that no table of them is needed."""
    return Hash(hashlib.sha256(b"block %d" % slot).digest()[:24] + slot.to_bytes(8))


class Cluster:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.lag_s = 0  # by which the cluster's clock is behind time.time()
        self.landed: dict[str, Landed] = {}  # by id
        self.mentions: defaultdict[Pubkey, list[Landed]] = defaultdict(list)  # oldest first
        self._svm = LiteSVM().with_blockhash_check(False)  # it knows only one blockhash at a time
        self._messages: set[bytes] = set()
        self._slot = self._due = self._shown = 0

    def slot(self) -> int:
        """The newest block. It counts as confirmed at once."""
        with self.lock:
            due = int((time.time() - self.lag_s) * 1000 - FIRST_SLOT_AT_MS) // SLOT_MS
            self._due, self._slot = due, max(self._slot, block_by(due))
            return self._slot

    def place(self, address: Pubkey, account: Account) -> None:
        """Puts an account there with no transaction, as a genesis does."""
        with self.lock:
            self._svm.set_account(address, account)

    def account(self, address: Pubkey, slot: int | None = None) -> Account | None:
        """As it was after a slot, by default the newest."""
        with self.lock:
            if address == CLOCK:
                slot = self.slot() if slot is None else slot
                self._shown = max(self._shown, slot)
                return Account(1, bytes(Clock(slot, 0, 0, 0, time_of(slot))), SYSVARS)
            account = self._svm.get_account(address)
            for landed in reversed(self.mentions[address]):
                if slot is None or landed.slot <= slot:
                    break
                account = landed.before[landed.transaction.message.account_keys.index(address)]
            return account if account and account.lamports else None

    def simulate(self, transaction: VersionedTransaction) -> object:
        """The error that sending it would give, or None."""
        with self.lock:
            return self._objection(transaction) or _error(
                self._svm.simulate_transaction(transaction)
            )

    def send(self, transaction: VersionedTransaction) -> Landed:
        """Puts it in the newest block, even if an instruction fails. Raises RejectedError."""
        with self.lock:
            # A block that was shown as the head is closed, unless slots would outrun the clock.
            if self.slot() == self._shown and self._slot < self._due + MAX_EARLY_SLOTS:
                self._slot += 1 if has_block(self._slot + 1) else 2
            if objection := self._objection(transaction):
                raise RejectedError(objection)
            keys = transaction.message.account_keys
            before = [self.account(key) for key in keys]
            error = _error(self._svm.send_transaction(transaction))
            if error and not (isinstance(error, dict) and "InstructionError" in error):
                raise RejectedError(error)
            landed = Landed(transaction, self._slot, error, before, list(map(self.account, keys)))
            self._messages.add(to_bytes_versioned(transaction.message))
            self.landed[landed.id] = landed
            for key in keys:
                self.mentions[key].append(landed)
            return landed

    def _objection(self, transaction: VersionedTransaction) -> str | None:
        blockhash, now = transaction.message.recent_blockhash, self.slot()
        slot = int.from_bytes(bytes(blockhash)[24:])
        age = height_of(now) - height_of(slot)
        if blockhash != blockhash_of(slot) or not 0 <= age <= BLOCKHASH_BLOCKS + 1:
            return "BlockhashNotFound"
        seen = to_bytes_versioned(transaction.message) in self._messages
        return "AlreadyProcessed" if seen else None


def _error(result: object) -> object:
    failed = isinstance(result, FailedTransactionMetadata)
    return json.loads(result.to_json())["err"] if failed else None  # type: ignore[attr-defined]
