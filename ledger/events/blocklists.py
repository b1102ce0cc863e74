"""Sanctions lists and the operator's network-wide blacklist. EVM addresses are in lower case."""

from ledger.events.base import Day, Digest, Event


class SanctionsChanged(Event, frozen=True, tag="sanctions.changed"):
    """How a load changed a named list. A long change is several of these in one commit."""

    list: str
    file_digest: Digest
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class SanctionsChangedV2(SanctionsChanged, frozen=True, tag="sanctions.changed.v2", kw_only=True):
    """For a file that states its date. A newer one is recorded even if no address changed."""

    published: Day


class OverrideAdded(Event, frozen=True, tag="override.added"):
    wallet: str
    reason: str


class OverrideRemoved(Event, frozen=True, tag="override.removed"):
    wallet: str
    reason: str
