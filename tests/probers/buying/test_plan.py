"""The planner on its own, run through the forecast's simulation."""

from collections import Counter
from itertools import islice, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ledger.blobs import Blob
from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS
from probers.buying.forecast import forecast, simulate
from probers.buying.plan import due_at, plan
from probers.buying.seats import seats_for
from probers.buying.shares import Draw, domains_by, share_of
from projections.rules.networks import BASE, SOLANA
from projections.rules.windows import in_window
from tests.plans import MIDNIGHT, SETTINGS, candidate, domain_of

BUDGET = 200_000
SMALL = replace(SETTINGS, daily_budget=str(BUDGET))
MARKET = [candidate(f"h{n}.com", (1000, 5000, 10_000, 20_000, 50_000)[n % 5]) for n in range(50)]
HOSTS = {one.host for one in MARKET}
CHEAP = {one.host for one in MARKET if one.price <= 10_000}


def run(candidates, days):
    return list(islice(simulate(seats_for(candidates, SMALL), [], SMALL, BUDGET, MIDNIGHT), days))


def slots(candidates, draws=(), now=MIDNIGHT, left=BUDGET):
    return plan(seats_for(candidates, SMALL), draws, SMALL, left, now)


@pytest.mark.parametrize(
    ("host", "domain"),
    [
        ("a.b.example.co.uk", "example.co.uk"),
        ("a.b.example.co.uk.test", "example.co.uk"),
        ("x.shop.vercel.app.test", "shop.vercel.app"),
        ("api.quillwork.test", "quillwork.test"),
        ("a.shop.example.test", "shop.example"),
        ("a.bücher.de", "xn--bcher-kva.de"),
        ("192.0.2.7", "192.0.2.7/32"),
        ("2001:db8:1:2::9", "2001:db8:1::/48"),
        ("localhost", "localhost"),
    ],
)
def test_a_host_belongs_to_its_registrable_domain(host, domain):
    assert domain_of(host) == domain


def test_domains_follow_the_edition_of_the_list_that_is_given():
    assert domains_by(Blob.of(b"app\n"))("shop.vercel.app") == "vercel.app"


def test_every_host_is_bought_and_the_cheap_are_rated_soon_and_stay_rated():
    days = run(MARKET, 62)
    assert [bool(day.rated) for day in days[:4]] == [False, False, False, True]
    assert all(day.bought == HOSTS and CHEAP.issubset(day.rated) for day in days[29:])
    assert max(sum(draw.amount for draw in day.draws) for day in days) <= BUDGET
    assert max(Counter(d.host for day in days[33:] for d in day.draws).values()) == 20


@pytest.mark.parametrize(
    "farm",
    [
        [candidate(f"s{n}.farm.com", 1, calls_30d=10**9) for n in range(700)],
        [candidate(f"s{n}.farm.com", 50_000, calls_30d=10**9) for n in range(100)],
        [candidate("farm.com", 5000, f"/{n}", templated=True) for n in range(100)],
        [candidate(f"s{n}.vercel.app", 5000, pay_to="0xfarm") for n in range(100)],
    ],
    ids=["dust", "subdomains", "paths", "one wallet"],
)
def test_a_farm_draws_at_most_a_share_and_leaves_the_others_their_ratings(farm):
    days = run(MARKET + farm, 30)
    farmed = [draw.amount for day in days for draw in day.draws if draw.host not in HOSTS]
    assert 0 < sum(farmed) <= share_of(BUDGET)
    assert len(farmed) <= share_of(BUDGET) // 1000
    assert days[-1].bought >= HOSTS
    assert CHEAP.issubset(days[-1].rated)


def test_spare_money_buys_a_mixed_record_daily_for_its_trend():
    some = [candidate("mixed.com", mixed=True), candidate("steady.com")]
    bought = Counter(draw.host for day in run(some, 34)[5:] for draw in day.draws)
    assert bought == {"mixed.com": 29, "steady.com": 20}


def test_naming_an_honest_sellers_wallet_does_not_starve_it():
    honest = candidate("honest.com", 10_000, paid_since=MIDNIGHT - 40 * DAY_MS)
    cheats = [candidate(f"c{n}.com", pay_to=honest.pay_to, calls_30d=10**9) for n in range(100)]
    assert honest.host in run([honest, *cheats], 30)[-1].rated


def test_a_much_used_endpoint_is_rated_before_a_cheaper_one():
    used = candidate("used.com", 22_000, calls_30d=5000)
    lanes = [
        {seat.candidate.host: seat.lane for seat in seats_for([*MARKET, one], SMALL)}["used.com"]
        for one in (used, replace(used, calls_30d=0))
    ]
    assert lanes == ["depth", "breadth"]


def test_money_kept_on_some_hosts_stops_the_rest_of_their_domain():
    fresh = candidate("new.farm.com")
    paid = Draw(MIDNIGHT - 1, "old.farm.com", "farm.com", "0xother", share_of(BUDGET) // 5)
    assert slots([fresh], [paid])[0].purchases
    [slot] = slots([fresh], [paid._replace(lost=True)])
    assert (slot.purchases, slot.over_share) == (0, True)


def test_doubts_cannot_take_the_money_that_ratings_need():
    doubted = [
        candidate(f"d{n}.com", 10_000, bought=(MIDNIGHT - 1,), doubt="why", unbuyable=True)
        for n in range(30)
    ]
    funded = Counter(slot.lane for slot in slots(MARKET + doubted) if slot.purchases)
    alone = Counter(slot.lane for slot in slots(MARKET) if slot.purchases)
    assert 1 <= funded["doubt"] <= 3
    assert funded["depth"] >= alone["depth"] - 1


@given(
    st.lists(st.tuples(st.integers(1, 250_000), st.booleans(), st.integers(0, 4)), max_size=30),
    st.integers(0, BUDGET),
)
def test_the_plan_ignores_the_order_of_its_input_and_keeps_to_what_is_left(drawn, left):
    some = [candidate(f"h{h}.com", p, f"/{n}", templated=t) for n, (p, t, h) in enumerate(drawn)]
    planned = slots(some, left=left)
    assert planned == slots(some[::-1], left=left)
    assert sum(slot.purchases * slot.candidate.price for slot in planned) <= left


def purchases(runs, spread, secret=b"known only to the prober"):
    one = candidate("seller.com")
    for now in runs:
        [slot] = slots([one], now=now)
        if slot.purchases and due_at(slot, secret, spread=spread) <= now:
            assert in_window(slot.lane, one.bought, now)
            one = replace(one, bought=(*one.bought, now), counted=(*one.counted, now))
    return one.bought


def test_a_service_buys_once_a_window_at_times_that_only_its_secret_gives():
    runs = range(MIDNIGHT, MIDNIGHT + 20 * DAY_MS, 10 * MINUTE_MS)
    times = purchases(runs, spread=True)
    assert [(at - MIDNIGHT) // (4 * HOUR_MS) for at in times[:18]] == list(range(18))
    assert {b // DAY_MS - a // DAY_MS for a, b in pairwise(times[20:])} == {1, 2}
    assert len({at % DAY_MS // HOUR_MS for at in times[20:]}) > 5
    assert times != purchases(runs, spread=True, secret=b"another")


def test_one_run_a_day_misses_no_day():
    runs = [MIDNIGHT + day * DAY_MS + HOUR_MS - day % 3 * MINUTE_MS for day in range(20)]
    assert purchases(runs, spread=False) == tuple(runs)


def test_a_purchase_out_of_its_lanes_window_is_told():
    assert in_window("depth", [MIDNIGHT], MIDNIGHT + DAY_MS - 1) is False
    assert in_window("breadth", [MIDNIGHT], MIDNIGHT + 28 * DAY_MS) is False
    assert in_window("haste", [MIDNIGHT] * 24, MIDNIGHT + DAY_MS) is False
    assert in_window(None, [MIDNIGHT], MIDNIGHT) is None


@pytest.mark.parametrize("balance", [1_000_000, 9_000_000])
def test_the_forecast_names_the_day_that_the_wallet_runs_empty(balance):
    seats = seats_for(MARKET, SMALL)
    days = enumerate(simulate(seats, [], SMALL, BUDGET, MIDNIGHT, {BASE: balance}), 1)
    empty = next(n for n, day in days if day.short_of_funds)
    expected = forecast(seats, [], SMALL, BUDGET, MIDNIGHT, {BASE: balance})
    assert abs(expected.wallet_empty_day - empty) <= (empty > 30)


def test_one_networks_wallet_does_not_pay_for_anothers_in_the_forecast():
    seats = seats_for([MARKET[0], replace(MARKET[5], network=SOLANA)], SMALL)
    real, test = (
        forecast(seats, [], SMALL, BUDGET, MIDNIGHT, {BASE: 10**9, SOLANA: 1500}, test=test)
        for test in (False, True)
    )
    assert [wallet.empty_day for wallet in real.wallets] == [None, 1]
    assert (real.wallet_empty_day, real.hosts_rated, test.hosts_rated) == (1, 1, 0)
    assert "0.0015 USDC on Solana runs out on day 1" in real.summary
