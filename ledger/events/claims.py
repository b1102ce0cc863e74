"""What the holders of wallets said over their signatures. None can raise a score.

The words and the signature are in a salted blob, since a signature would let erased words be
guessed.
"""

from typing import Literal

from ledger.events.base import Digest, Event, Int
from ledger.events.catalog import ExampleInput

Finding = Literal["upheld", "rejected", "noted"]


class SignedEvent(Event, frozen=True):
    wallet: str  # the signer, in lower case
    issued: Int  # as the message states it
    statement: Digest


class ClaimAccepted(SignedEvent, frozen=True, tag="claim.accepted"):
    agent: str | None = None  # "NETWORK ID"; none for a claim on the wallet as a payee


class ClaimAcceptedV2(ClaimAccepted, frozen=True, tag="claim.accepted.v2", kw_only=True):
    """A claim whose signature covers a URL. The wallet then answers for what that host keeps."""

    host: str


class SampleSigned(SignedEvent, frozen=True, tag="sample.signed"):
    """The request to send to an endpoint, for as long as it asks to pay the signer."""

    url: str
    method: str
    example: ExampleInput


class DisputeOpened(SignedEvent, frozen=True, tag="dispute.opened"):
    """About an endpoint, an agent, or else the wallet itself. Its seq is the dispute's id."""

    endpoint: str | None = None  # its URL
    agent: str | None = None


class DisputeMeasured(Event, frozen=True, tag="dispute.measured"):
    dispute: Int
    measurements: tuple[Int, ...] = ()  # by seq; none where nothing may be measured


class DisputeAnswered(Event, frozen=True, tag="dispute.answered"):
    dispute: Int
    finding: Finding
    answer: Digest
