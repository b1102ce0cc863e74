import pytest

from tests.solana_markets import open_solana_market


@pytest.fixture
async def market(tmp_path):
    async with open_solana_market(tmp_path / "data") as opened:
        yield opened
