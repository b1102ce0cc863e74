import asyncio
import json
import os
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS, day_of, to_iso
from ledger.events.anchors import AnchorConfirmed, AnchorSubmitted
from ledger.events.catalog import CatalogSynced
from ledger.events.claims import DisputeMeasured, DisputeOpened
from ledger.events.core import ClockConfirmed, HostExcluded
from ledger.events.outcomes import Aftermath, OutcomeDetected
from ledger.events.verdicts import VerdictIssued
from ledger.events.wallets import Subject, WalletObserved
from probelog.commands.health import status
from probelog.deployment import open_deployment
from probelog.jobs import Job
from probelog.jobs.anchor import anchor_days
from probelog.jobs.chain import watch_chains
from probelog.service.board import Heartbeat, Problem, post, record_findings
from probelog.service.health import health_of
from probelog.service.scheduler import run_jobs
from probers.buying.records import set_paused
from projections.rules.networks import BASE
from tests.api.clients import api_client
from tests.api.ledgers import end_day
from tests.deployments import listed, new_deployment, probed, probelog
from tests.markets import honest_shop, open_market
from tests.postgres import storage_table

URL = "https://seller.test/a"
SERVICE = "http://127.0.0.1:1/x"  # only named, never contacted


async def overdue(deployment, job):
    await deployment.projections.catch_up()
    return " ".join((await health_of(deployment)).jobs[job].overdue)


async def gauges_of(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


async def health_when(deployment, condition):
    async with asyncio.timeout(30):
        while True:
            await deployment.projections.catch_up()
            if condition(health := await health_of(deployment)):
                return health
            await asyncio.sleep(0.01)


async def test_field_case_43_unsealed_days_degrade_health_until_they_are_caught_up(
    deployment, clock
):
    first_day = day_of(clock())
    async with api_client(deployment) as client:
        assert (await client.get("/health")).status_code == 200
        clock.advance(5 * DAY_MS + MINUTE_MS)
        late = await client.get("/api/health")
        assert (late.status_code, late.json()["status"]) == (503, "degraded")
        assert late.json()["overdue"] == [f"No day has been sealed from {first_day} on."]
        gauges = await gauges_of(client)
        assert (gauges["probelog_ok",], gauges["probelog_job_overdue", "anchor"]) == (0, 1)
        await anchor_days(deployment)
        assert len((await client.get("/api/digests")).json()) == 5
        health = (await client.get("/healthz")).json()
    assert health["ok"]
    assert health["jobs"]["anchor"]["lastSuccess"] == to_iso(clock())


async def test_status_tells_the_same_without_a_service(deployment, tmp_path):
    late = await probelog("status", "--data", deployment.folder)
    assert late.returncode == 1
    assert "Overdue: No day has been sealed" in late.stdout
    async with new_deployment(tmp_path / "new") as new:
        fresh = await probelog("status", "--data", new.folder, "--json")
    assert (fresh.returncode, fresh.json["status"], fresh.json["ledgerSize"]) == (0, "ok", 2)


@pytest.fixture
async def configured(tmp_path, clock):
    settings = f'[catalog]\nsources = ["{SERVICE}"]\n[anchoring]\ncalendars = ["{SERVICE}"]'
    async with new_deployment(tmp_path / "configured", settings, clock=clock) as deployment:
        yield deployment


async def test_a_day_is_overdue_while_unsubmitted_or_pending_too_long(configured, clock):
    day = await end_day(configured, clock)
    assert await overdue(configured, "anchor") == ""
    clock.advance(3 * HOUR_MS)
    assert await overdue(configured, "anchor") == f"No calendar has accepted the day {day}."
    await configured.ledger.append(AnchorSubmitted(day, SERVICE, ""))
    assert await overdue(configured, "anchor") == ""
    clock.advance(DAY_MS + 1)
    assert f"confirms the day {day}" in await overdue(configured, "anchor")
    await configured.ledger.append(AnchorConfirmed(day, SERVICE, "", 1))
    assert day not in await overdue(configured, "anchor")


async def test_only_a_complete_sync_counts(configured, clock):
    def synced(complete):
        return configured.ledger.append(CatalogSynced(SERVICE, clock(), complete, *[0] * 7))

    assert await overdue(configured, "catalog") == ""
    clock.advance(2 * HOUR_MS)
    await synced(False)
    assert "never been read" in await overdue(configured, "catalog")
    await synced(True)
    assert await overdue(configured, "catalog") == ""
    clock.advance(13 * HOUR_MS)
    await synced(False)
    assert "last read in full" in await overdue(configured, "catalog")


async def test_unprobed_endpoints_and_blind_probes_are_overdue(deployment, clock):
    append = deployment.ledger.append
    await append(listed(URL))
    assert await overdue(deployment, "probe") == ""
    clock.advance(3 * DAY_MS)
    assert "never been probed" in await overdue(deployment, "probe")
    await append(probed(URL, clock(), (), "unverified", "vantage_offline"))
    assert "saw nothing" in await overdue(deployment, "probe")
    await append(probed(URL, clock()))
    assert await overdue(deployment, "probe") == ""
    clock.advance(3 * DAY_MS)
    assert "1 of 1 endpoints have had no probe" in await overdue(deployment, "probe")
    await append(HostExcluded("seller.test", "asked"))
    assert await overdue(deployment, "probe") == ""


async def test_projections_that_have_stopped_degrade_health(deployment, clock):
    await deployment.projections.catch_up()
    await deployment.ledger.append(listed(URL))
    assert (await health_of(deployment)).ok
    clock.advance(2 * MINUTE_MS)
    health = await health_of(deployment)
    assert not health.ok
    assert (health.projection_lag.entries, health.projection_lag.seconds) == (1, 120)


async def test_a_signed_dispute_is_overdue_an_hour_after_its_turn(deployment, clock):
    async def dispute():
        opened = DisputeOpened("0x" + "ab" * 20, clock(), "0" * 64, endpoint=URL)
        return (await deployment.ledger.append(opened)).seq

    first = await dispute()
    assert await overdue(deployment, "disputes") == ""
    clock.advance(HOUR_MS + 1)
    assert f"dispute {first} has not" in await overdue(deployment, "disputes")
    await deployment.ledger.append(DisputeMeasured(first, ()))
    second, measured_at = await dispute(), to_iso(clock())
    clock.advance(DAY_MS)
    assert await overdue(deployment, "disputes") == ""
    clock.advance(HOUR_MS + 1)
    assert f"dispute {second} has not" in await overdue(deployment, "disputes")
    assert (await health_of(deployment)).jobs["disputes"].last_success == measured_at


async def test_an_outcome_is_overdue_a_day_after_its_week(tmp_path, clock):
    settings = f'[chain]\nrpc_url = "{SERVICE}"\n[counterparties]\nexplorer_url = "{SERVICE}"'
    async with new_deployment(tmp_path, settings, clock=clock) as deployment:
        subject = Subject("payee", BASE, "0x" + "ab" * 20)
        issued = VerdictIssued(subject, subject.id, 50, "WARN")
        seq = (await deployment.ledger.append(WalletObserved(subject, clock()), issued)).seqs[-1]
        for days, late in ((4, False), (4, False), (1, True)):
            clock.advance(days * DAY_MS)
            await deployment.ledger.append(ClockConfirmed())
            assert bool(await overdue(deployment, "outcomes")) == late
        outcome = OutcomeDetected(seq, "wallet_dormant", clock(), Aftermath(0, "0", "0"))
        await deployment.ledger.append(outcome)
        assert await overdue(deployment, "outcomes") == ""
        assert (await health_of(deployment)).jobs["outcomes"].last_success == to_iso(clock())


async def test_every_reader_tells_the_same_of_buying_without_the_key(tmp_path, capsys):
    async with open_market(tmp_path / "data", funds=9000, direct=True) as market:
        deployment = market.deployment
        await market.stock([honest_shop("a")])
        await market.buy()
        await set_paused(deployment.ledger, True, False, 0)
        del os.environ["PROBELOG_WALLET_KEY"]  # the market puts the environment back
        async with api_client(deployment) as client:
            for down in (False, True, False):
                market.economy.rpc.faults.down = down
                capsys.readouterr()
                assert await status(data=deployment.folder, json=True) == down
                told = json.loads(capsys.readouterr().out.splitlines()[-1])
                assert told == (await client.get("/healthz")).json()
                assert (await client.get("/health")).status_code == (503 if down else 200)
                assert " ".join(told["overdue"]).count("The chain cannot be read") == down
                buying, gauges = told["buying"], await gauges_of(client)
                assert told["jobs"]["buy"]["enabled"]
                assert buying["paused"] is bool(gauges["probelog_buying_paused",]) is True
                assert buying["balance"] == gauges["probelog_wallet_balance_usdc",] == 0.008
                assert gauges["probelog_buying_stopped", "chain"] == down
                assert gauges["probelog_ok",] == (not down)
                assert gauges["probelog_version_info", told["version"]] == 1
        await status(data=deployment.folder)
        words = capsys.readouterr().out
        for fact in ("Buying is paused", "held 0.008 USDC", "service is not running"):
            assert fact in words


async def test_another_process_sees_the_service_its_jobs_and_their_failures(
    tmp_path, storage_url, clock, monkeypatch
):
    broken = [True]

    async def flaky(_):
        if broken:
            raise RuntimeError("/srv/private/path")

    async with (
        new_deployment(tmp_path, storage_table(storage_url), clock=clock) as service,
        open_deployment(tmp_path, clock=clock) as other,
    ):
        monkeypatch.setenv("PROBELOG_WALLET_KEY", "11" * 32)  # the asker's, not the service's
        monkeypatch.setattr("probelog.service.scheduler.HEARTBEAT_S", 0.01)
        running = asyncio.create_task(run_jobs(service, [Job("probe", flaky, 0.001)]))
        health = await health_when(other, lambda h: h.jobs["probe"].failing)
        assert (health.ok, health.service.running) == (True, True)
        assert [name for name, job in health.jobs.items() if job.enabled] == ["probe"]
        clock.advance(11 * MINUTE_MS)
        health = await health_when(other, lambda h: h.jobs["probe"].overdue)
        assert "probe has failed since" in health.overdue[0]
        assert "/srv" not in repr(health)
        broken.clear()
        assert (await health_when(other, lambda h: h.ok)).jobs["probe"].last_failure
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
        health = await health_of(other)
        assert (health.ok, health.service.running) == (True, False)
        assert not health.jobs["buy"].enabled


async def test_a_service_that_died_degrades_health(deployment, clock):
    await post(deployment, "one", Heartbeat(clock(), "7.0", ["buy"]))
    health = await health_when(deployment, lambda _: True)
    assert (health.ok, health.version, health.buying.enabled) == (True, "7.0", True)
    clock.advance(2 * MINUTE_MS)
    health = await health_when(deployment, lambda _: True)
    assert not health.service.running
    assert health.overdue[0].startswith("The service has been silent since")


async def test_findings_reach_health_without_their_details_or_any_url(tmp_path, clock, capsys):
    keyed = "http://user:hunter2secret@127.0.0.1:1/v2/KEY123456789?token=TOKEN987654321"
    async with new_deployment(tmp_path, f'[chain]\nrpc_url = "{keyed}"') as deployment:
        found = Problem(f"The RPC {keyed} rejects KEY123456789.", "Seen in /srv/private.")
        await record_findings(deployment, "probe", [found], [Problem("Mind the gap.")])
        await watch_chains(deployment)
        async with api_client(deployment) as client:
            routes = ("/health", "/healthz", "/metrics")
            public = " ".join([(await client.get(route)).text for route in routes])
        assert await status(data=tmp_path) == 1
        words = capsys.readouterr().out
        for shown in ("The RPC (a URL) rejects", "Mind the gap.", "The chain cannot be read"):
            assert shown in public
            assert shown in words
        for secret in ("hunter2", "KEY1234", "TOKEN98"):
            assert secret not in public + words
        assert "/srv/private" in words
        assert "/srv/private" not in public
        await record_findings(deployment, "probe")
        assert await overdue(deployment, "probe") == ""
