"""The state of the whole catalog, in all and by chain."""

from collections import Counter, defaultdict
from typing import get_args

from ledger.days import DAY_MS
from projections.answers.stamp import Part, Stamped, stamp
from projections.folds.endpoints import ENDPOINTS
from projections.folds.probe_hours import PROBE_HOURS, hour_key
from projections.folds.purchases import PURCHASES
from projections.rules import liveness, terms
from projections.rules.facts import COUNTED, Outcome
from projections.rules.networks import is_test_network, network_name
from projections.rules.rounding import ratio
from projections.store.view import View


class EndpointCounts(Part, frozen=True):
    tracked: int
    listed: int


class Verdicts(Part, frozen=True):
    """Published L0 verdicts of listed endpoints. Rates are shares of all of them."""

    counts: dict[str, int]
    rates: dict[str, float | None]


class Coverage(Part, frozen=True):
    """The listed endpoints that we really sampled within the window."""

    window_days: int
    sampled: int
    rate: float | None


class Settlement(Part, frozen=True):
    """Our purchases within the window. Rates are shares of the counted `attempts`."""

    window_days: int
    attempts: int
    settled: int
    delivered: int
    settlement_rate: float | None
    delivered_rate: float | None
    outcomes: dict[str, int]  # the uncounted too


class ChainState(Part, frozen=True):
    network: str
    name: str
    endpoints: EndpointCounts
    l0: Verdicts
    l1: Settlement
    coverage: Coverage


class Surplus(Part, frozen=True):
    """By how much the chains' rows exceed the totals."""

    endpoints: EndpointCounts  # those on several chains, counted under each after the first
    l0: dict[str, int]  # the same
    test_purchases: dict[str, int]  # by outcome. Test money is in no total


class ObservatoryState(Stamped, frozen=True):
    endpoints: EndpointCounts
    l0: Verdicts
    reasons: dict[str, int]
    l1: Settlement
    tiers: dict[str, int]  # of listed endpoints
    coverage: Coverage
    by_chain: list[ChainState]  # an endpoint counts under each chain that it offers, or "none"
    chain_surplus: Surplus


async def observatory_state(view: View) -> ObservatoryState:
    groups = await view.select(
        f"SELECT networks, listed, verdict, reason, covered, tier, COUNT(*)"
        f" FROM {view.table(ENDPOINTS)} GROUP BY networks, listed, verdict, reason, covered, tier"
    )
    total: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    chains: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for networks, listed, verdict, reason, covered, tier, count in groups:
        tally = {"tracked": count}
        if listed:
            tally |= {"listed": count, verdict: count, tier: count, "sampled": count * covered}
            if verdict != "pass":
                reasons[reason or "not_probed"] += count
        total.update(tally)
        for network in filter(None, networks.split("\n")):
            chains[network].update(tally)
    for network, outcome, count in await view.select(
        f"SELECT network, outcome, COUNT(*) FROM {view.table(PURCHASES)} WHERE recent = 1"
        " GROUP BY network, outcome"
    ):
        total[outcome] += 0 if is_test_network(network) else count
        chains[network][outcome] += count
    surplus = sum(chains.values(), Counter[str]()) - total
    return ObservatoryState(
        endpoints=_counts(total),
        l0=_verdicts(total),
        reasons=dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0]))),
        l1=_settlement(total),
        tiers={tier: total[tier] for tier in get_args(terms.Tier)},
        coverage=_coverage(total),
        by_chain=[
            ChainState(
                network=network,
                name=network_name(network),
                endpoints=_counts(chain),
                l0=_verdicts(chain),
                l1=_settlement(chain),
                coverage=_coverage(chain),
            )
            for network, chain in sorted(chains.items(), key=lambda c: (-c[1]["listed"], c[0]))
        ],
        chain_surplus=Surplus(
            _counts(surplus), _verdicts(surplus).counts, _settlement(surplus).outcomes
        ),
        **stamp(view),
    )


async def probes_in_last_day(view: View) -> int:
    """Over this clock hour and the 23 before it."""
    hours = await view.scan(PROBE_HOURS, after=hour_key(view.as_of - DAY_MS))
    return sum(hour.total for hour in hours.values())


def _counts(tally: Counter[str]) -> EndpointCounts:
    return EndpointCounts(tracked=tally["tracked"], listed=tally["listed"])


def _verdicts(tally: Counter[str]) -> Verdicts:
    counts = {verdict: tally[verdict] for verdict in ("pass", "fail", "unverified")}
    return Verdicts(counts=counts, rates={v: ratio(n, tally["listed"]) for v, n in counts.items()})


def _settlement(tally: Counter[str]) -> Settlement:
    attempts = sum(tally[outcome] for outcome in COUNTED)
    settled = tally["delivered"] + tally["paid_undelivered"]
    return Settlement(
        window_days=terms.WINDOW_MS // DAY_MS,
        attempts=attempts,
        settled=settled,
        delivered=tally["delivered"],
        settlement_rate=ratio(settled, attempts),
        delivered_rate=ratio(tally["delivered"], attempts),
        outcomes={outcome: tally[outcome] for outcome in (*get_args(Outcome), "retracted")},
    )


def _coverage(tally: Counter[str]) -> Coverage:
    return Coverage(
        window_days=liveness.WINDOW_MS // DAY_MS,
        sampled=tally["sampled"],
        rate=ratio(tally["sampled"], tally["listed"]),
    )
