import pytest

from tests.markets import open_market


@pytest.fixture
async def market(tmp_path):
    async with open_market(tmp_path / "data") as opened:
        yield opened
