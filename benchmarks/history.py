"""A seeded, realistic run of events: skewed hosts, one sweep a day, some churn in the catalog."""

import random
from collections.abc import Iterator
from hashlib import sha256
from itertools import count, islice

from ledger.events.base import Event
from ledger.events.catalog import EndpointChanged, EndpointListed, ExampleInput, Listing, Offer
from ledger.events.probes import EndpointProbed, L0Result, Sample
from projections.rules.networks import BASE, BASE_USDC, SOLANA

FULL_CATALOG = 160_000
LARGEST_HOST_SHARE = 33 / 160
CHANGE_SHARE = 0.01
SOURCE = "https://catalog.test/discovery/resources"
WORDS = (  # noqa: SIM905
    "returns the latest price search results for any token with market data from an agent image "
    "of weather on chain and wallet analysis in real time"
).split()


def endpoint_count(events: int) -> int:
    """The full catalog at a million events, and a part of it below that."""
    return min(FULL_CATALOG, max(1, events * FULL_CATALOG // 1_000_000))


def days_of_events(events: int, start_at: int, day_ms: int) -> Iterator[Iterator[Event]]:
    """Exactly `events` events: the listings on the first day, and a sweep on each day after."""
    endpoints, chance = endpoint_count(events), random.Random(402)
    for day in count():
        if (left := events - day * endpoints) <= 0:
            return
        order = list(range(endpoints))
        chance.shuffle(order)
        at = start_at + day * day_ms
        yield (_event(n, endpoints, day, at, chance) for n in islice(order, left))


def _event(number: int, endpoints: int, day: int, at: int, chance: random.Random) -> Event:
    share = number / endpoints
    host = 0 if share < LARGEST_HOST_SHARE else 1 + int(share**6 * endpoints / 20)
    digest = sha256(b"%d" % number).hexdigest()
    url = f"https://api.seller-{host}.test/x402/v1/{WORDS[number % len(WORDS)]}/{digest[:16]}"
    pay_to = "0x" + sha256(b"host %d" % host).hexdigest()[:40]
    network = (BASE, BASE, "eip155:84532", BASE, SOLANA)[host % 5]
    offers = (Offer("exact", network, BASE_USDC, str(1000 * (1 + number % 50)), pay_to),)
    if day == 0 or chance.random() < CHANGE_SHARE:
        example = ExampleInput(body='{"input":"hello"}', content_type="application/json")
        description = " ".join(chance.choices(WORDS, k=chance.randrange(40)))
        listing = Listing(digest[day : day + 16], "", description, "POST", offers, example)
        return (EndpointChanged if day else EndpointListed)(url, SOURCE, at, listing, digest)
    if number % 10 == 0:
        lost = Sample(error="timeout", fault="seller")
        return EndpointProbed(url, at, "main", L0Result("fail", "timeout", "seller"), (lost,) * 3)
    samples = tuple(Sample(402, chance.randrange(30_000, 900_000)) for _ in range(3))
    l0 = L0Result("pass", method="POST", status=402, x402_version=2, offers=offers, response=digest)
    return EndpointProbed(url, at, "main", l0, samples)
