"""The oracle's answers. An unknown tier or recommendation fails to decode, so it never passes."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Recommendation = Literal["ALLOW", "WARN", "BLOCK"]
Tier = Literal["gold", "ok", "avoid", "unrated"]
Time = Annotated[datetime, Meta(tz=True)]


class Quote(Struct, frozen=True, rename="camel"):
    """An offer's terms. A part left out is not checked."""

    pay_to: str | None = None
    amount: str | None = None  # atomic units
    network: str | None = None
    asset: str | None = None
    scheme: str | None = None
    transfer_method: str | None = None


class Decision(Struct, frozen=True):
    """Read from the signed payload. The client only ever lowers it, for an ambiguous URL."""

    kind: Literal["decision"]
    url: str
    quote: Quote
    recommendation: Recommendation
    reasons: tuple[str, ...]
    evidence: tuple[int, ...]  # seqs, for `event`
    expires_at: Time
    service: str | None
    tier: Tier
    ledger_size: int
    decimals: Annotated[int, Meta(ge=0, le=36)] = 6  # of the quote's token, where it is ALLOW
    # These two come beside the payload, and only with the decisions on a whole challenge.
    explanations: tuple[str, ...] = ()  # the reasons in words, unsigned
    alternative: str | None = None  # a similar endpoint that has a signed ALLOW


class Explanation(Struct, frozen=True):
    """What a reason code means for a buyer, and what the seller can do. It is not signed."""

    meaning: str
    fix: str


class Listings(Struct, frozen=True):
    """The tracked URLs on one path."""

    kind: Literal["listings"]
    url: str
    listings: tuple[str, ...]
    complete: bool
    expires_at: Time


class Score(Struct, frozen=True):
    """Read from the signed payload alone."""

    kind: Literal["quality"]
    service: str
    composite: float | None
    tier: Tier
    components: dict[str, float | None]
    n_probes: int
    trend: float | None
    facts_only: float | None
    as_of: Time
    ledger_size: int


class Service(Struct, frozen=True):
    id: str  # the URL
    name: str
    price_usdc: float
    status: str
    composite: float | None
    n_probes: int
    trend: float | None
    tier: Tier


class Endpoint(Struct, frozen=True):
    url: str
    name: str
    description: str
    method: str | None
    listed: bool
    offers: tuple[Quote, ...]
    tier: Tier
    l0: dict[str, Any]
    l1: dict[str, Any]
    l2: dict[str, Any]
    decision: Recommendation | None = None  # for no particular quote, and unsigned


class Verdict(Struct, frozen=True, rename="camel"):
    """On a wallet, payee or agent, from the signed payload. `trust_event_id` is its seq."""

    recommendation: Recommendation
    score: int
    reasons: tuple[str, ...]
    degraded: bool
    manual_override: bool  # your own allow or block list decided it
    scored_at: Time
    trust_event_id: str
    signals: dict[str, Any]
    wallet: str | None
