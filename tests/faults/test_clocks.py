"""A clock that jumps, either way, while days are being sealed."""

import pytest

from anchoring.sealing import seal_days
from ledger.days import DAY_MS
from ledger.errors import ClockJumped
from ledger.events.anchors import DaySealed
from projections.answers.endpoints import endpoint_list
from tests.deployments import FakeClock, listed, new_deployment, probed
from tests.faults.soundness import audited_urls, sliced
from tests.postgres import storage_table


@pytest.mark.parametrize("jump_days", [*sliced(-2, -400), *sliced(400, 3)])
async def test_a_clock_that_jumps_and_returns_leaves_one_sound_history(
    tmp_path, storage_url, jump_days
):
    clock, urls = FakeClock(days_ago=20), []
    async with new_deployment(tmp_path, storage_table(storage_url), clock=clock) as deployment:
        ledger, projections = deployment.ledger, deployment.projections

        async def work():
            await projections.catch_up()
            url = f"https://a.test/{len(urls)}"
            await ledger.append(listed(url, clock()), probed(url, clock()))
            urls.append(url)
            await seal_days(ledger, deployment.notary)

        await work()
        clock.advance(jump_days * DAY_MS)
        if jump_days > 7:
            for refused in (work(), seal_days(ledger, deployment.notary)):
                with pytest.raises(ClockJumped, match="confirm-clock"):
                    await refused
        else:
            await work()
        clock.advance(-jump_days * DAY_MS)
        for _ in range(5):
            clock.advance(DAY_MS)
            await work()

        times = [entry.at async for entry in ledger.entries()]
        days = [entry.event.day async for entry in ledger.entries(types=[DaySealed])]
        assert (times, times[-1]) == (sorted(times), clock())
        assert len(days) == len(set(days)) == 5
        async with projections.current() as view:
            survived = await endpoint_list(view, verdict="pass")
        await projections.rebuild()
        async with projections.view() as view:
            assert await endpoint_list(view, verdict="pass") == survived
        assert await audited_urls(deployment) == urls
