"""The parts of JSON-RPC's blocks, logs and receipts that we read."""

from typing import Annotated

from msgspec import Meta, Struct, field

Quantity = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,64}$")]
Word = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{64}$")]
Bytes = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]*$")]


class Block(Struct, frozen=True):
    hex_number: Quantity = field(name="number")
    hex_time: Quantity = field(name="timestamp")

    @property
    def number(self) -> int:
        return int(self.hex_number, 16)

    @property
    def time(self) -> int:
        """Unix seconds."""
        return int(self.hex_time, 16)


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

    @property
    def block_number(self) -> int:
        return int(self.hex_block_number, 16)

    @property
    def succeeded(self) -> bool:
        return int(self.status, 16) == 1
