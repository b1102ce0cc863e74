import asyncio
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from ledger.days import DAY_MS, MINUTE_MS
from ledger.errors import StorageError, UsageError
from ledger.events.catalog import EndpointDelisted, EndpointMissed
from ledger.events.core import HostExcluded
from probelog.jobs import probe as job
from probers.liveness import controls, prober, sweep
from sandbox import behaviours as act
from sandbox.serving import hang
from sandbox.terms import Terms
from sandbox.web import open_web
from tests.deployments import listed, new_deployment, probelog
from tests.probing import seller, watching

URL = "https://a.test/api"
PAYWALL = act.paywall(Terms(URL))


def many(host, count, handler=PAYWALL):
    return [seller(f"https://{host}.test/{n}", handler) for n in range(count)]


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(controls, "MIN_GAP_S", 0.01)
    monkeypatch.setattr(sweep, "GATHER_S", 0.01)


async def test_each_endpoint_is_probed_once_a_day_until_it_is_delisted(tmp_path, clock):
    missed, delisted, _ = sellers = many("a", 3)
    async with watching(tmp_path, clock, *sellers) as watched:
        deployment, shown = watched.deployment, []
        assert (await job.probe_due(deployment, lambda *p: shown.append(p))).probed == 3
        assert (shown[0], shown[-1]) == ((0, 3), (3, 3))
        clock.advance(DAY_MS // 2)
        assert (await job.probe_due(deployment)).probed == 0
        await deployment.ledger.append(
            EndpointMissed(missed.url, "catalog", clock()), EndpointDelisted(delisted.url, clock())
        )
        clock.advance(DAY_MS // 2)
        await job.probe_due(deployment)
        counts = Counter(probe.url for probe in await watched.probes())
    assert [counts[one.url] for one in sellers] == [2, 1, 2]


async def test_a_first_fail_is_retried_once_after_ten_minutes_without_new_samples(tmp_path, clock):
    async with watching(tmp_path, clock, seller(URL, act.answers(500, {}))) as watched:
        seen = []
        for minutes in (0, 9, 1, 60):
            clock.advance(minutes * MINUTE_MS)
            probed = (await job.probe_due(watched.deployment)).probed
            verdict, liveness = await watched.published(URL)
            seen.append((probed, verdict, liveness.samples))
    assert seen == [(1, "unverified", 3), (0, "unverified", 3), (1, "fail", 3), (0, "fail", 3)]


async def test_our_own_outage_changes_no_score_and_is_made_up_for(tmp_path, clock):
    async with watching(tmp_path, clock, seller(URL)) as watched:
        deployment = watched.deployment
        await job.probe_due(deployment)
        before = await watched.published(URL)
        watched.web.transport.offline = True
        clock.advance(DAY_MS)
        assert (await job.probe_due(deployment)).reasons == {"vantage_offline": 1}
        clock.advance(31 * MINUTE_MS)
        assert (await job.probe_due(deployment)).probed == 0
        assert (await job.probe_all(deployment)).reasons == {"vantage_offline": 1}
        assert await watched.published(URL) == before
        watched.web.transport.offline = False
        clock.advance(31 * MINUTE_MS)
        assert (await job.probe_due(deployment)).verdicts["pass"] == 1


async def test_a_connection_failure_counts_while_a_control_answers(tmp_path, clock):
    async with watching(tmp_path, clock, seller(URL)) as watched:
        watched.web.transport.unreachable.add("a.test")
        assert (await job.probe_due(watched.deployment)).reasons == {"network": 1}
        assert (await watched.published(URL))[1].score == 40


async def test_an_outage_that_begins_in_a_sweep_blames_nobody(tmp_path, clock):
    async def cuts_our_network(request):
        watched.web.transport.offline = True
        return await PAYWALL(request)

    async with watching(tmp_path, clock, *many("a", 5, cuts_our_network)) as watched:
        assert (await job.probe_due(watched.deployment)).reasons == {"vantage_offline": 5}


async def test_an_outage_that_ends_before_the_probe_does_blames_nobody(
    tmp_path, clock, monkeypatch
):
    monkeypatch.setattr(controls, "HEARTBEAT_S", 0.01)
    check, checks = controls.Controls.check, []

    async def counted(self):
        await check(self)
        checks.append(self.online)

    async def noticed():
        return False in checks

    async def lost_in_an_outage(request):
        if not await noticed():
            watched.web.transport.offline = True
            await until(noticed)
            watched.web.transport.offline = False
        return await act.hang_up(request)

    monkeypatch.setattr(controls.Controls, "check", counted)
    async with watching(tmp_path, clock, seller(URL, lost_in_an_outage)) as watched:
        assert (await job.probe_due(watched.deployment)).reasons == {"vantage_offline": 1}
    assert checks[-1] is True


async def test_twenty_timeouts_skip_a_hosts_rest_which_goes_first_next_time(
    tmp_path, clock, monkeypatch
):
    monkeypatch.setattr(job, "TIMEOUT_S", 0.03)
    async with watching(tmp_path, clock, *many("dead", 30, hang)) as watched:
        summary = await job.probe_due(watched.deployment)
        assert summary.reasons == {"timeout": 6, "host_skipped": 24}  # the sixth was under way
        first = {p.url for p in await watched.probes() if p.l0.reason == "timeout"}
        skipped = next(p.url for p in await watched.probes() if p.url not in first)
        assert await watched.published(skipped) == ("unverified", None)
        assert (await job.probe_due(watched.deployment)).probed == 0
        await job.probe_all(watched.deployment)
        second = {p.url for p in (await watched.probes())[30:] if p.l0.reason == "timeout"}
    assert len(second - first) == 6


async def test_timeouts_in_our_own_outage_skip_nobody(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(job, "TIMEOUT_S", 0.03)
    async with watching(tmp_path, clock, *many("a", 12, hang)) as watched:
        watched.web.transport.unreachable.add("127.0.0.1")
        assert (await job.probe_due(watched.deployment)).reasons == {"vantage_offline": 12}


async def test_a_large_host_holds_up_no_other_even_with_one_slot(tmp_path, clock):
    small = [seller(f"https://small-{n}.test/x") for n in range(5)]
    probing = "concurrency = 1\nhost_requests_per_second = 10000"
    async with watching(tmp_path, clock, *many("large", 60), *small, probing=probing) as watched:
        await job.probe_due(watched.deployment)
        urls = [probe.url for probe in await watched.probes()]
    assert len(set(urls)) == len(urls) == 65
    assert {one.url for one in small} <= set(urls[:20])


async def test_retries_listings_and_exclusions_take_effect_in_a_long_sweep(
    tmp_path, clock, monkeypatch
):
    monkeypatch.setattr(job, "REPLAN_S", 0.05)
    monkeypatch.setattr(job, "TIMEOUT_S", 60)
    release = asyncio.Event()

    async def held(request):
        await release.wait()
        return await PAYWALL(request)

    async def recorded(count):
        return len(await watched.probes()) >= count

    failing = seller(URL, act.answers(404, {}))
    async with watching(tmp_path, clock, failing, *many("large", 40, held)) as watched:
        running = asyncio.create_task(job.probe_due(watched.deployment))
        await until(lambda: recorded(1))
        await watched.deployment.ledger.append(HostExcluded("large.test", "Asked."))
        await watched.add(seller("https://new.test/x"))
        clock.advance(10 * MINUTE_MS)
        await until(lambda: recorded(3))
        assert (await watched.published(URL))[0] == "fail"
        assert (await watched.published("https://new.test/x"))[0] == "pass"
        release.set()
        summary = await running
        assert (summary.probed, summary.excluded) == (3, 40)
        assert len([r for r in watched.web.log if "large.test" in r.url]) == 2


async def test_an_excluded_host_gets_no_request_by_any_way(tmp_path, clock):
    sellers = seller(URL), seller("https://b.test/x", act.redirects(URL))
    async with watching(tmp_path, clock, *sellers) as watched:
        await watched.deployment.ledger.append(HostExcluded("a.test", "Asked."))
        summary = await job.probe_all(watched.deployment)
        assert (summary.excluded, summary.reasons) == (1, {"unsafe_target": 1})
        with pytest.raises(UsageError, match=r"a\.test is excluded"):
            await job.probe_urls(watched.deployment, ["https://A.test./other"])
        assert watched.web.received(URL) == []


async def test_a_failed_append_stops_the_sweep_loudly_and_scores_nothing(tmp_path, clock):
    async with watching(tmp_path, clock, seller(URL)) as watched:
        with closing(sqlite3.connect(tmp_path / "ledger.sqlite", isolation_level=None)) as other:
            refusal = "SELECT RAISE(ABORT, 'disk is full')"
            other.execute(f"CREATE TRIGGER full BEFORE INSERT ON entries BEGIN {refusal}; END")
            with pytest.raises(StorageError, match="disk is full"):
                await job.probe_due(watched.deployment)
            assert await watched.published(URL) == ("unverified", None)
            other.execute("DROP TRIGGER full")
        assert (await job.probe_due(watched.deployment)).probed == 1


async def test_a_bug_of_ours_spoils_one_probe_and_blames_nobody(tmp_path, clock, monkeypatch):
    kept = prober._kept
    monkeypatch.setattr(prober, "_kept", lambda f: 1 / 0 if f.url == URL else kept(f))
    async with watching(tmp_path, clock, seller(URL), seller("https://b.test/x")) as watched:
        summary = await job.probe_due(watched.deployment)
        assert (summary.verdicts["pass"], summary.reasons) == (1, {"prober_error": 1})
        assert (await job.probe_due(watched.deployment)).probed == 0


async def test_the_command_probes_what_is_due_or_named_over_real_sockets(tmp_path):
    settings = '[network]\nallow = ["127.0.0.1/32"]'
    async with open_web(many("a", 2)) as web, new_deployment(tmp_path, settings) as deployment:
        known, unknown = (web.direct_url(one.url) for one in many("a", 2))
        await deployment.ledger.append(listed(known))
        due = await probelog("probe", "--data", tmp_path, "--json")
        named = await probelog("probe", unknown, known + "?a=1", known, "--data", tmp_path)
        wrong = await probelog("probe", known, "a.test/x", "--data", tmp_path)
    assert due.json["verdicts"] == {"pass": 1, "fail": 0, "unverified": 0}
    assert "Probed 2: 2 pass, 0 fail, 0 unverified." in named.stdout
    assert wrong.returncode == 2
    assert "does not begin with http" in wrong.stderr
