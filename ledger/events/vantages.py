"""Other machines that probe for us, and their signatures."""

from typing import Annotated

from msgspec import Meta

from ledger.events.base import Digest, Event, Int

VantageName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}\Z")]


class VantageEnrolled(Event, frozen=True, tag="vantage.enrolled"):
    """From here on, every probe under this name needs this key's signature."""

    vantage: VantageName
    public_key: str  # 32 Ed25519 bytes in base64


class VantageRevoked(Event, frozen=True, tag="vantage.revoked"):
    """For good. Its earlier probes stand until a correction retracts them."""

    vantage: VantageName
    reason: str


class VantageReported(Event, frozen=True, tag="vantage.reported"):
    """Signs the entries that come straight after it, which are that vantage's probes."""

    vantage: VantageName
    probes: Int
    digest: Digest
    signature: str
