import pytest

from tests.api.accountability.scenes import open_scene


@pytest.fixture
async def scene(tmp_path):
    async with open_scene(tmp_path / "data") as opened:
        yield opened
