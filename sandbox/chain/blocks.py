"""Block numbers, times and hashes.

As on Base, a block appears every two seconds. Empty ones are worked out rather than stored, so a
year costs nothing. A transaction gets a block of its own at once.
"""

from bisect import bisect_right
from dataclasses import dataclass
from operator import attrgetter

from eth_hash.auto import keccak

BLOCK_INTERVAL_S = 2
NUMBER_BYTES = 6


@dataclass(frozen=True)
class Block:
    number: int
    timestamp: int
    branch: int  # How many reorganisations came before it.

    @property
    def hash(self) -> bytes:
        """Ends in the number, so that a block that was never stored can be found by hash."""
        digest = keccak(f"{self.number}/{self.timestamp}/{self.branch}".encode())
        return digest[:-NUMBER_BYTES] + self.number.to_bytes(NUMBER_BYTES)


class Blocks:
    def __init__(self, genesis_at: int) -> None:
        self.head = Block(0, genesis_at, 0)
        self._stored = [self.head]
        self._branch = 0

    def catch_up(self, now: int) -> Block:
        """Add the empty blocks that are due. A clock that goes back removes none."""
        due = (now - self.head.timestamp) // BLOCK_INTERVAL_S
        if due > 0:
            self.head = self._at(self.head.number + due)
        return self.head

    def following(self, now: int) -> Block:
        return Block(self.head.number + 1, max(now, self.head.timestamp), self._branch)

    def append(self, block: Block) -> None:
        self._stored.append(block)
        self.head = block

    def get(self, number: int) -> Block | None:
        return self._at(number) if 0 <= number <= self.head.number else None

    def find(self, block_hash: bytes) -> Block | None:
        block = self.get(int.from_bytes(block_hash[-NUMBER_BYTES:]))
        return block if block and block.hash == block_hash else None

    def branch_from(self, number: int) -> None:
        self.head = self._at(number)
        self._stored = [block for block in self._stored if block.number <= number]
        self._branch += 1

    def _at(self, number: int) -> Block:
        last = self._stored[bisect_right(self._stored, number, key=attrgetter("number")) - 1]
        return Block(
            number, last.timestamp + (number - last.number) * BLOCK_INTERVAL_S, last.branch
        )
