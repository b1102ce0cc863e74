import pytest

from tests.api.clients import api_client


@pytest.fixture
async def client(deployment):
    async with api_client(deployment) as opened:
        yield opened
