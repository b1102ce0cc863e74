import pytest

from tests.api.clients import NO_LIMIT, api_client
from tests.api.receivers import LOOPBACK, open_receiver
from tests.deployments import new_deployment


@pytest.fixture
async def deployment(tmp_path, clock):
    settings = f"{NO_LIMIT}{LOOPBACK}[accounts]\nsignups_per_day = 4\n"
    async with new_deployment(tmp_path / "data", settings, clock=clock) as opened:
        yield opened


@pytest.fixture
async def client(deployment):
    async with api_client(deployment) as opened:
        yield opened


@pytest.fixture
async def receiver():
    async with open_receiver() as opened:
        yield opened
