"""Shared outages: which payments they excuse, what a cheat can make of them, and the audit."""

from dataclasses import replace

import pytest
from msgspec import structs

from anchoring.exporting import export_log
from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS
from ledger.entries import Entry
from ledger.events.core import RulesAdopted
from ledger.events.outages import OutageFound, SharedOutage
from ledger.events.payments import PaymentExpired, PaymentSettled
from probelog.audit.run import Options, audit_log
from probelog.jobs.reconcile import reconcile_payments
from probers.buying.alarms import across_sellers
from projections.answers.decisions import GivenQuote, decision_answer
from projections.folds.base import Context
from projections.folds.outages import KEY, OUTAGES
from projections.rules.versions import V1, V2
from tests.deployments import OFFER, probed
from tests.projections.histories import CRASH, GOOD, KEPT, NOW, UNSETTLED, Try

FIVE, OTHERS = range(5), range(5, 10)
REFUSED = Try(402, paid=False, stated="wallet")


def url_of(host):
    return f"https://seller-{host}.test/data"


def at_each(hosts, one, at=NOW, payee=None):
    """The events of one purchase at each host, which has a payee of its own unless one is given."""
    offers = {
        host: structs.replace(one.offer, pay_to=f"0x{payee or host + 1:040x}") for host in hosts
    }
    return [e for h in hosts for e in replace(one, offer=offers[h]).events(url_of(h), at)]


def outages(*steps, proven=range(10), rules=V2):
    state = None
    events = [*at_each(proven, GOOD, NOW - DAY_MS), *(event for step in steps for event in step)]
    for seq, event in enumerate(events):
        if isinstance(event, OUTAGES.events):
            entry = Entry(seq, event.observed_at, "0" * 64, event)
            state = OUTAGES.apply(state, entry, Context(KEY, rules))
    return state


def excused(*steps, **more):
    return [found.url for found in outages(*steps, **more).owed]


def test_an_hour_of_unsettled_payments_at_five_unrelated_hosts_excuses_only_those():
    during = [
        at_each([5], KEPT),
        at_each(range(3), UNSETTLED, NOW + 1),
        at_each([20], Try(500, paid=False, guess=True), NOW + 2),
        at_each([3, 4], Try(paid=False), NOW + HOUR_MS),
    ]
    later = at_each([0], UNSETTLED, NOW + 3 * HOUR_MS)
    assert excused(*during, later) == [url_of(host) for host in (0, 1, 2, 20, 3, 4)]


def test_an_outage_is_found_although_the_hour_before_it_went_well():
    assert len(excused(at_each(range(10), GOOD, NOW - MINUTE_MS), at_each(FIVE, UNSETTLED))) == 5


@pytest.mark.parametrize("learned_last", [False, True])
def test_an_earlier_delivery_counts_however_late_the_chain_shows_it(learned_last):
    first, failing = at_each(FIVE, GOOD, NOW - MINUTE_MS), at_each(FIVE, UNSETTLED)
    settled = [e for e in first if isinstance(e, PaymentSettled)]
    expired = [e for e in failing if isinstance(e, PaymentExpired)]
    signed = [e for e in (*first, *failing) if e not in settled + expired]
    fates = (expired, settled) if learned_last else (settled, expired)
    assert len(excused(signed, *fates, proven=())) == 5


def test_one_networks_outage_is_found_while_another_settles():
    there = replace(UNSETTLED, offer=structs.replace(OFFER, network="eip155:137"))
    meanwhile = at_each(range(20, 40), GOOD), at_each([9], UNSETTLED)
    assert excused(*meanwhile, at_each(FIVE, there)) == [url_of(host) for host in FIVE]


def test_a_later_delivery_does_not():
    failing = [e for _ in "12" for e in at_each(FIVE, UNSETTLED)]
    assert excused(failing, at_each(FIVE, GOOD, NOW + 1), proven=()) == []


def test_a_failure_after_most_have_settled_again_is_the_sellers():
    recovered = at_each(range(10), GOOD, NOW + 1), at_each([9], UNSETTLED, NOW + 2)
    assert url_of(9) not in excused(at_each(FIVE, UNSETTLED), *recovered)


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([at_each(range(4), UNSETTLED) for _ in range(5)], id="four hosts"),
        pytest.param([at_each(FIVE, UNSETTLED, payee=77)], id="one payee"),
        pytest.param(
            [at_each([0, 1], UNSETTLED, payee=77), at_each(FIVE, UNSETTLED)], id="payees in turn"
        ),
        pytest.param([at_each(range(20, 30), UNSETTLED)], id="hosts that never delivered"),
        pytest.param([at_each(OTHERS, GOOD), at_each(FIVE, UNSETTLED)], id="others settle"),
        pytest.param([at_each(OTHERS, Try(paid=None)), at_each(FIVE, UNSETTLED)], id="others may"),
        pytest.param([at_each(FIVE, KEPT)], id="money kept"),
        pytest.param([at_each(FIVE, REFUSED)], id="our wallet refused"),
        pytest.param([at_each(FIVE, replace(CRASH, paid=False))], id="our own outage"),
        pytest.param(
            [at_each([n], UNSETTLED, NOW + n * 15 * MINUTE_MS) for n in FIVE], id="over an hour"
        ),
    ],
)
def test_these_make_no_outage(steps):
    assert excused(*steps) == []


def test_purchases_from_before_the_adoption_are_not_excused():
    assert excused(at_each(FIVE, UNSETTLED), rules=V1) == []


def test_refusals_of_our_wallet_raise_an_alarm_once_they_spread():
    assert across_sellers(outages(at_each(range(2), REFUSED)), NOW) == []
    assert across_sellers(outages(at_each(FIVE, REFUSED, payee=77)), NOW) == []
    spread = outages(*(at_each([n], REFUSED, NOW + n * 5 * HOUR_MS) for n in range(3)))
    [alarm] = across_sellers(spread, NOW + 10 * HOUR_MS)
    assert alarm.startswith("3 hosts have refused our wallet")
    assert across_sellers(spread, NOW + 2 * DAY_MS) == []


@pytest.fixture
async def struck(deployment, clock):
    await deployment.ledger.append(*at_each(FIVE, GOOD, clock()))
    clock.advance(2 * HOUR_MS)
    probes = [probed(url_of(host), clock()) for host in FIVE]
    await deployment.ledger.append(
        *probes, *(e for _ in "12" for e in at_each(FIVE, UNSETTLED, clock()))
    )
    return deployment


async def replayed(deployment, folder):
    await export_log(folder, deployment.ledger, deployment.notary, deployment.projections)
    return (await audit_log(folder, Options()))["replay"]


async def test_reconciling_records_it_and_nobody_is_blamed(struck, clock, tmp_path):
    async def decision():
        async with struck.projections.current() as view:
            return await decision_answer(view, url_of(0), GivenQuote())

    assert (await decision()).recommendation == "WARN"
    assert [(await reconcile_payments(struck)).excused for _ in "12"] == [10, 0]
    found = await decision()
    assert (found.recommendation, found.l1.attempts, found.l1.inconclusive) == ("ALLOW", 1, 2)
    outage = (await struck.ledger.last(OutageFound)).event.outage
    assert (outage.unsettled, outage.payments, len(outage.witnesses)) == (10, 10, 5)
    [alarm] = across_sellers(await struck.projections.latest(OUTAGES, KEY), clock())
    assert "5 hosts went unsettled in a shared outage" in alarm
    replay = await replayed(struck, tmp_path / "log")
    assert (replay.clear, replay.counts["shared_outages"]) == (True, 10), replay.reason


async def test_the_audit_finds_a_false_outage(struck, clock, tmp_path):
    await reconcile_payments(struck)
    clock.advance(2 * HOUR_MS)
    [signed, *steps] = at_each([0], UNSETTLED, clock())
    evidence = SharedOutage(clock(), 5, 5, (1, 2, 3, 4, 5))
    await struck.ledger.append(
        signed, *steps, OutageFound(signed.url, signed.nonce, clock(), evidence)
    )
    assert "show no such outage" in (await replayed(struck, tmp_path / "log")).reason


async def test_an_outage_that_waits_to_be_recorded_fails_no_audit(struck, clock, tmp_path):
    """The service may have been down since, and a failed audit would block its restore."""
    assert not any("outage" in note for note in (await replayed(struck, tmp_path / "log")).notes)
    clock.advance(2 * HOUR_MS)
    await struck.ledger.append(probed(url_of(0), clock()))
    replay = await replayed(struck, tmp_path / "log")
    assert replay.clear
    assert any("does not excuse yet: 10" in note for note in replay.notes)


async def test_the_audit_finds_a_seller_that_was_passed_over(struck, tmp_path):
    async with struck.projections.current() as view:
        _, *others = (await view.get(OUTAGES, KEY)).owed
    await struck.ledger.append(*others)
    assert f"passes over {url_of(0)}" in (await replayed(struck, tmp_path / "log")).reason


async def test_the_audit_finds_a_return_to_earlier_rules(deployment, tmp_path):
    await deployment.ledger.append(RulesAdopted(1))
    assert "never goes back" in (await replayed(deployment, tmp_path / "log")).reason
