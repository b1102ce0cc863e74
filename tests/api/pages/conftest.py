import pytest

from tests.api.clients import NO_LIMIT
from tests.deployments import new_deployment


@pytest.fixture
async def deployment(tmp_path, clock):
    async with new_deployment(tmp_path / "data", NO_LIMIT, clock=clock) as opened:
        yield opened
