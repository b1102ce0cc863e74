"""Sealed days and their OpenTimestamps proofs."""

from ledger.events.base import Day, Digest, Event, Int


class DaySealed(Event, frozen=True, tag="day.sealed"):
    day: Day
    size: Int  # of the tree when the day ended
    root: Digest
    counts: dict[str, Int]  # the day's entries, by type
    checkpoint: str  # the signed checkpoint of that size: the file that is timestamped


class AnchorEvent(Event, frozen=True):
    day: Day
    calendar: str
    proof: str  # base64 of a whole .ots file for the day's checkpoint, through this calendar


class AnchorSubmitted(AnchorEvent, frozen=True, tag="anchor.submitted"):
    pass


class AnchorConfirmed(AnchorEvent, frozen=True, tag="anchor.confirmed"):
    """The proof names a block."""

    block_height: Int


class AnchorVerified(Event, frozen=True, tag="anchor.verified"):
    """A confirmed proof was checked against its block's header."""

    day: Day
    calendar: str
    block_height: Int
    block_hash: Digest
    block_time: Int  # Unix milliseconds
    header: str  # 80 bytes in hex
