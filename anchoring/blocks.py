"""What a Bitcoin block header proves. Stock `ots verify` checks its Merkle root alone."""

from dataclasses import dataclass
from hashlib import sha256

from anchoring.proofs import BadTimestamp, BlockClaim
from ledger.days import HOUR_MS, SECOND_MS, day_end, to_iso

HEADER_BYTES = 80

MIN_WORK_BITS = 72
"""Bitcoin's target has had this many leading zero bits since late 2017."""

SIMULATED_WORK_BITS = 12

BLOCK_CLOCK_SLACK_MS = 3 * HOUR_MS
"""A miner may date a block as early as the median of the last eleven, about an hour back."""


class NotInBlock(BadTimestamp):
    """A properly mined block contradicts the proof."""


@dataclass(frozen=True)
class Header:
    raw: bytes

    @property
    def hash(self) -> str:
        return sha256(sha256(self.raw).digest()).digest()[::-1].hex()

    @property
    def merkle_root(self) -> bytes:
        return self.raw[36:68]

    @property
    def time_ms(self) -> int:
        return int.from_bytes(self.raw[68:72], "little") * SECOND_MS

    @property
    def work_bits(self) -> int:
        """The leading zero bits of the target that it states, or 0 if it misses that target."""
        mantissa, exponent = int.from_bytes(self.raw[72:75], "little"), self.raw[75]
        target = (mantissa << 8 * exponent) >> 24
        return max(0, 256 - target.bit_length()) if int(self.hash, 16) <= target else 0


def work_floor(chosen_bits: int | None, *, simulated: bool) -> int:
    return chosen_bits or (SIMULATED_WORK_BITS if simulated else MIN_WORK_BITS)


def check_block(claim: BlockClaim, header: Header, day: str, min_work_bits: int) -> None:
    if header.work_bits < min_work_bits:
        raise BadTimestamp(
            f"The header given for block {claim.height} shows {header.work_bits} bits of work, "
            f"below the floor of {min_work_bits}."
        )
    if header.merkle_root != claim.merkle_root:
        raise NotInBlock(f"The proof does not lead to the Merkle root of block {claim.height}.")
    if header.time_ms < day_end(day) - BLOCK_CLOCK_SLACK_MS:
        raise BadTimestamp(
            f"Block {claim.height} is dated {to_iso(header.time_ms)}, before {day} had ended, "
            "so the ledger's clock was ahead."
        )
