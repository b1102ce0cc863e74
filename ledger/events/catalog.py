"""What catalogs list. Listings are kept for each source."""

from ledger.events.base import Digest, EndpointEvent, Event, Int, Value
from ledger.events.tokens import Address, Network

GUESSED = "guessed:"  # before the name of a missing input for which we made up a value
SAMPLE = "sample:"  # before a signed sample's seq, as the fingerprint of a listing that follows it
SUBMITTED = "submitted:"  # before the URL of an endpoint or a discovery document, as a source


class Offer(Value, frozen=True):
    """One well-formed way to pay."""

    scheme: str
    network: Network  # as named, where the spelling is unknown
    asset: Address
    amount: str  # atomic units
    pay_to: Address


class ExampleInput(Value, frozen=True):
    """The request that a listing describes, ready to send."""

    path: str | None = None  # the listed path with its placeholders filled
    query: tuple[tuple[str, str], ...] = ()
    body: str | None = None
    content_type: str | None = None
    missing: tuple[str, ...] = ()  # required inputs for which the seller gives no sample

    @property
    def is_guess(self) -> bool:
        """Whether values of our own stand in for every missing input."""
        return bool(self.missing) and all(name.startswith(GUESSED) for name in self.missing)

    @property
    def missing_names(self) -> tuple[str, ...]:
        return tuple(name.removeprefix(GUESSED) for name in self.missing)


class Listing(Value, frozen=True):
    """A listing in one dialect-free shape. Two are equal unless the seller changed something."""

    fingerprint: str  # covers all but timestamps and usage counters, output declarations too
    name: str = ""
    description: str = ""
    method: str | None = None
    offers: tuple[Offer, ...] = ()
    example: ExampleInput = ExampleInput()
    route_template: str | None = None


class ListingEvent(EndpointEvent, frozen=True):
    source: str
    observed_at: Int
    listing: Listing
    raw: Digest
    calls_30d: str | None = None  # the catalog's own claim when this was appended


class EndpointListed(ListingEvent, frozen=True, tag="endpoint.listed"):
    """First seen at this source."""


class EndpointChanged(ListingEvent, frozen=True, tag="endpoint.changed"):
    pass


class EndpointRelisted(ListingEvent, frozen=True, tag="endpoint.relisted"):
    """Back at a source that had missed it, whether or not it had been delisted."""


class EndpointMissed(EndpointEvent, frozen=True, tag="endpoint.missed"):
    """Absent from a complete sync of a source that had listed it."""

    source: str
    observed_at: Int


class EndpointDelisted(EndpointEvent, frozen=True, tag="endpoint.delisted"):
    observed_at: Int


class SkippedListing(Value, frozen=True):
    resource: str
    reason: str


class CatalogSynced(Event, frozen=True, tag="catalog.synced"):
    source: str
    observed_at: Int
    complete: bool
    seen: Int
    listed: Int
    changed: Int
    relisted: Int
    missed: Int
    delisted: Int
    skipped: Int
    skipped_sample: tuple[SkippedListing, ...] = ()
    problem: str | None = None  # why it is not complete
