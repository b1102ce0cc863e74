import asyncio
import shutil

import pytest

from ledger.days import DAY_MS, day_of
from probelog.deployment import open_deployment
from probelog.jobs.copies import export_to
from tests.api.clients import NO_LIMIT
from tests.api.receivers import LOOPBACK
from tests.deployments import FakeClock, new_deployment
from tests.probelog.evidence.story import live


@pytest.fixture(scope="package")
def lived(tmp_path_factory):
    """The story's data folder and its export. Tests only read them."""

    async def make():
        top, clock = tmp_path_factory.mktemp("story"), FakeClock(days_ago=6)
        if day_of(clock())[:7] != day_of(clock() + 5 * DAY_MS)[:7]:  # all in one month
            clock.advance(-5 * DAY_MS)
        async with new_deployment(top / "data", NO_LIMIT + LOOPBACK, clock=clock) as deployment:
            story = await live(deployment, clock)
            await export_to(deployment, top / "log")
        story.data, story.log, story.key = (
            top / "data",
            top / "log",
            deployment.ledger.created.log_key,
        )
        return story

    return asyncio.run(make())


@pytest.fixture
def log(lived, tmp_path):
    """An export to damage."""
    return shutil.copytree(lived.log, tmp_path / "log")


@pytest.fixture
async def deployment(lived, tmp_path, clock):
    clock.now = lived.clock.now
    async with open_deployment(shutil.copytree(lived.data, tmp_path / "data"), clock=clock) as own:
        yield own
