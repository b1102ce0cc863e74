"""Sanctions lists and the operator's network-wide blacklist. Addresses are in lower case."""

from ledger.events.base import Digest, Event


class SanctionsChanged(Event, frozen=True, tag="sanctions.changed"):
    """How a load changed a named list. A long change is several of these in one commit."""

    list: str
    file_digest: Digest
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class OverrideAdded(Event, frozen=True, tag="override.added"):
    wallet: str
    reason: str


class OverrideRemoved(Event, frozen=True, tag="override.removed"):
    wallet: str
    reason: str
