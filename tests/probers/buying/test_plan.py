from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS
from probers.buying.plan import Candidate, Slot, affordable, daily_cost, due_at, plan

SECRET = b"known only to the prober"
MIDNIGHT = 20_000 * DAY_MS


def candidate(name, price=1000, **more):
    return Candidate(
        f"https://{name}.test/", **{"host": name, "pay_to": f"0x{name}"} | more, price=price
    )


def lanes(candidates, budget, per_seller=5):
    return {s.candidate.url[8:-6]: s.lane for s in plan(candidates, budget, per_seller)}


def test_the_cohort_takes_70_percent_of_what_templates_leave_most_used_first():
    others = [candidate(f"c{n}", calls_30d=n) for n in range(10)]
    planned = lanes([candidate("t", templated=True), *others], budget=16_000)
    assert planned == {"t": "template"} | {
        f"c{n}": "cohort" if n > 2 else "slow" for n in range(10)
    }


def test_a_member_keeps_its_seat_and_one_that_keeps_our_money_loses_it():
    member, busier = candidate("member", member=True), candidate("busier", calls_30d=10**6)
    assert lanes([busier, member], 1500) == {"member": "cohort", "busier": "slow"}
    assert lanes([busier, replace(member, demoted=True)], 1500)["busier"] == "cohort"


def test_neither_many_paths_nor_many_hosts_give_one_seller_more_seats():
    paths = [candidate(f"p{n}", host="one") for n in range(9)]
    hosts = [candidate(f"h{n}", pay_to="0xone") for n in range(9)]
    planned = lanes(paths + hosts, 10**6, per_seller=2)
    assert Counter(name[0] for name, lane in planned.items() if lane == "cohort") == {
        "p": 2,
        "h": 2,
    }


def test_the_rest_are_bought_longest_unbought_first_and_never_from_the_cohorts_share():
    rest = [candidate(f"s{at}", demoted=True, bought_at=at) for at in (30, None, 10)]
    slots = plan([candidate("member"), *rest], 3000, 5)
    bought, waiting = affordable(slots[1:], slots, left=3000, now=MIDNIGHT)
    assert [s.candidate.bought_at for s in bought] == [None, 10]
    assert [s.candidate.bought_at for s in waiting] == [30]


@given(
    st.lists(st.tuples(st.integers(0, 50_000), st.booleans()), max_size=40), st.integers(0, 10**6)
)
def test_every_candidate_gets_one_lane_and_a_day_stays_within_the_budget(drawn, budget):
    candidates = [candidate(f"c{n}", price, templated=t) for n, (price, t) in enumerate(drawn)]
    slots = plan(candidates, budget, 5)
    assert slots == plan(reversed(candidates), budget, 5)
    assert sorted(s.candidate.url for s in slots) == sorted(c.url for c in candidates)
    cost = Counter()
    for slot in slots:
        cost[slot.lane] += daily_cost(slot)
    assert cost["cohort"] <= 0.7 * max(0, budget - cost["template"])
    assert sum(s.candidate.price for s in affordable(slots, slots, budget, MIDNIGHT)[0]) <= budget


def purchases(lane, runs, spread, secret=SECRET):
    slot, times = Slot(candidate("seller"), lane), []
    for now in runs:
        if due_at(slot, secret, spread=spread) <= now:
            times.append(now)
            slot = Slot(replace(slot.candidate, tried_at=now), lane)
    return times


def test_a_service_buys_once_a_window_at_times_that_only_its_secret_gives():
    runs = range(MIDNIGHT, MIDNIGHT + 30 * DAY_MS, 5 * MINUTE_MS)
    daily = purchases("cohort", runs, spread=True)
    assert [(at - MIDNIGHT) // DAY_MS for at in daily] == list(range(30))
    assert len({at % DAY_MS // HOUR_MS for at in daily}) > 12
    assert daily != purchases("cohort", runs, spread=True, secret=b"another")
    assert len(purchases("template", runs, spread=True)) == 6 * 30
    slow = purchases("slow", runs, spread=True)
    assert len(slow) == 5
    assert all(later - earlier >= 6 * DAY_MS for earlier, later in pairwise(slow))


def test_one_run_a_day_buys_the_cohort_every_day():
    runs = [MIDNIGHT + day * DAY_MS + HOUR_MS - day % 3 * MINUTE_MS for day in range(30)]
    assert purchases("cohort", runs, spread=False) == runs
