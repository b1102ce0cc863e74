"""The parts of JSON-RPC's blocks, logs and receipts that we read."""

import re
from typing import Annotated

from msgspec import Meta, Struct, field

Quantity = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,64}$")]
Word = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{64}$")]
Bytes = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]*$")]


def is_word(text: str) -> bool:
    """Whether it is 0x and 32 bytes of hex, as a nonce or a transaction's hash is."""
    return re.fullmatch("0x[0-9a-fA-F]{64}", text) is not None


class Block(Struct, frozen=True):
    hex_number: Quantity = field(name="number")
    hex_time: Quantity = field(name="timestamp")

    @staticmethod
    def at(number: int, time: int) -> "Block":
        return Block(hex(number), hex(time))

    @property
    def number(self) -> int:
        return int(self.hex_number, 16)

    @property
    def time(self) -> int:
        """Unix seconds."""
        return int(self.hex_time, 16)


class Transaction(Struct, frozen=True):
    hash: Word
    input: str = ""
    sender: str = field(name="from", default="")
    to: str | None = None  # none where it makes a contract


class FullBlock(Block, frozen=True):
    transactions: tuple[Transaction, ...]


class Log(Struct, frozen=True):
    address: Bytes
    topics: tuple[Word, ...]
    data: Bytes
    tx_hash: Word = field(name="transactionHash")
    removed: bool = False  # by a reorganisation
    hex_block_number: Quantity = field(name="blockNumber", default="0x0")  # a receipt's may lack it

    @property
    def block_number(self) -> int:
        return int(self.hex_block_number, 16)


class Receipt(Struct, frozen=True):
    tx_hash: Word = field(name="transactionHash")
    hex_block_number: Quantity = field(name="blockNumber")
    status: Quantity
    logs: tuple[Log, ...]
    to: str | None = None

    @property
    def block_number(self) -> int:
        return int(self.hex_block_number, 16)

    @property
    def succeeded(self) -> bool:
        return int(self.status, 16) == 1
