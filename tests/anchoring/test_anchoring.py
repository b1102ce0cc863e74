import asyncio
import sys
from dataclasses import replace

import pytest

from anchoring.exporting import read_log_file
from anchoring.sealing import seal_days
from anchoring.settings import AnchoringSettings
from ledger.days import DAY_MS, HOUR_MS, day_end, day_of
from ledger.events.anchors import AnchorSubmitted, DaySealed
from ledger.events.core import HostExcluded
from probelog.deployment import open_deployment
from probelog.jobs.anchor import anchor_days
from sandbox.bitcoin import Bitcoin
from tests.anchoring.anchored import open_site
from tests.deployments import probelog


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path / "data") as opened:
        yield opened


async def events(ledger, kind):
    return [entry.event async for entry in ledger.entries(types=[kind])]


def with_settings(deployment, **anchoring):
    settings = type(deployment.settings)(anchoring=AnchoringSettings(**anchoring))
    return replace(deployment, settings=settings)


async def test_field_case_43_every_missed_day_is_sealed_once_even_by_two_at_a_time(site):
    first = site.clock()
    site.clock.advance(5 * DAY_MS)
    async with open_deployment(site.deployment.folder, clock=site.clock) as other:
        await asyncio.gather(site.anchor(), anchor_days(other))
    seals = await events(site.ledger, DaySealed)
    assert [seal.day for seal in seals] == [day_of(first + n * DAY_MS) for n in range(5)]
    assert [seal.counts for seal in seals] == [{"ledger.created": 1, "rules.adopted": 1}, *[{}] * 4]
    assert len(await events(site.ledger, AnchorSubmitted)) == 10
    size = await site.ledger.size()
    assert (await site.anchor()).days == {"pending": 5}
    assert await site.ledger.size() == size


async def test_an_append_that_slips_in_before_midnight_is_in_the_seal(deployment, clock):
    end = day_end(day_of(clock()))

    class SlowNotary:
        slipped = False

        async def checkpoint(self, size):
            if not self.slipped:
                self.slipped, clock.now = True, end - 1
                await deployment.ledger.append(HostExcluded("late.test", ""))
                clock.now = end
            return await deployment.notary.checkpoint(size)

    clock.now = end
    await seal_days(deployment.ledger, SlowNotary())
    [seal] = await events(deployment.ledger, DaySealed)
    assert (seal.size, seal.counts["host.excluded"]) == (3, 1)
    clock.now = end - HOUR_MS
    assert (await deployment.ledger.append(HostExcluded("later.test", ""))).at == end


async def test_field_case_44_proofs_upgrade_one_by_one_and_stock_ots_accepts_them(site, tmp_path):
    [day] = (await site.next_day()).sealed
    site.mine()
    site.calendars[0].mode = "down"
    done = await site.anchor()
    assert (done.confirmed, done.verified, done.days) == (1, 1, {"verified": 1})
    await site.export(tmp_path / "log")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from otsclient.ots import main; main()", "--no-cache"),
        *("--no-default-whitelist", "--bitcoin-node", site.bitcoin.url),
        *("verify", tmp_path / f"log/digests/{day}.checkpoint.ots"),
        stderr=asyncio.subprocess.PIPE,
    )
    _, log = await process.communicate()
    assert (process.returncode, b"Success! Bitcoin block 1 attests" in log) == (0, True), log
    site.calendars[0].mode = "up"
    assert (await site.anchor()).verified == 1


@pytest.mark.parametrize("mode", ["down", "hanging", "garbage"])
async def test_a_dead_calendar_stops_nothing_and_is_tried_again(site, mode):
    dead = site.calendars[0]
    dead.mode = mode
    site.clock.advance(3 * DAY_MS)
    hasty = with_settings(site.deployment, calendars=(dead.url,), timeout_seconds=0.5)
    done = await anchor_days(hasty if mode == "hanging" else site.deployment)
    assert (len(done.sealed), done.submitted) == (3, 0 if mode == "hanging" else 3)
    assert [problem.startswith(dead.url) for problem in done.problems] == [True]
    assert len(dead.requests) <= (1 if mode == "hanging" else 3)
    dead.mode = "up"
    await site.anchor()
    assert len(await events(site.ledger, AnchorSubmitted)) == 6


async def test_a_receipt_cannot_send_us_to_a_server_that_is_not_allowed(site):
    await site.next_day()
    site.mine()
    done = await anchor_days(with_settings(site.deployment))
    assert (done.confirmed, "upgrade_from" in done.problems[0]) == (0, True)
    assert [calendar.requests for calendar in site.calendars] == [["POST /digest"]] * 2
    done = await anchor_days(with_settings(site.deployment, upgrade_from=("http://127.0.0.1:*",)))
    assert done.days == {"attested": 1}


async def test_a_real_ledger_is_not_verified_by_a_toy_chain(tmp_path):
    async with open_site(tmp_path, simulated=False) as site:
        await site.next_day()
        site.mine()
        done = await site.anchor()
    assert (done.days, "below the floor of 72" in done.problems[0]) == ({"attested": 1}, True)


async def test_a_proof_that_its_block_contradicts_is_withdrawn_and_asked_for_again(site, tmp_path):
    urls = tuple(calendar.url for calendar in site.calendars)
    await site.next_day()
    site.mine()
    unchecked = await anchor_days(with_settings(site.deployment, calendars=urls, bitcoin="absent"))
    assert (unchecked.days, "absent" in unchecked.problems[0]) == ({"attested": 1}, True)
    other = Bitcoin()
    other.mine()
    headers = str(other.write_headers(tmp_path / "headers.json"))
    reorganised = with_settings(site.deployment, calendars=urls, bitcoin=headers)
    assert (await anchor_days(reorganised)).days == {"pending": 1}
    assert (await anchor_days(reorganised)).confirmed == 0
    assert (await site.anchor()).days == {"verified": 1}


async def test_a_day_is_served_before_the_projections_have_caught_up(deployment, clock):
    await deployment.projections.catch_up()
    clock.advance(DAY_MS)
    [day] = await seal_days(deployment.ledger, deployment.notary)
    parts = (deployment.ledger, deployment.notary, deployment.projections, deployment.private)
    [seal] = await events(deployment.ledger, DaySealed)
    assert await read_log_file(f"digests/{day}.checkpoint", *parts) == seal.checkpoint.encode()


async def test_the_commands_anchor_and_export(deployment, tmp_path):
    done = await probelog("anchor", "--data", deployment.folder, "--json")
    assert (done.returncode, done.json["days"]) == (0, {"unsubmitted": 5})
    done = await probelog("export", tmp_path / "log", "--data", deployment.folder, "--json")
    assert done.json == {"size": 7, "days": 5, "filesWritten": 15}
