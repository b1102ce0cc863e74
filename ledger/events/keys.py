"""Changes of the signing keys. Keys are written as entry 0 writes them, signatures in base64."""

from typing import Literal

from ledger.events.base import Event

Purpose = Literal["log", "scorecard"]


class KeyRotated(Event, frozen=True, tag="key.rotated"):
    """From here on both keys sign."""

    purpose: Purpose
    old_key: str
    new_key: str
    old_signature: str
    new_signature: str


class KeyRetired(Event, frozen=True, tag="key.retired"):
    """The old key signs nothing that covers this entry."""

    purpose: Purpose
    old_key: str
    new_key: str
    new_signature: str
