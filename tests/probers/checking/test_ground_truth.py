import asyncio

import pytest
from aiohttp import web

from probers.checking.settings import JudgeSettings
from tests.api.clients import free_port
from tests.probers.checking.evaluating import answered, evaluated, replying, service, template_of


async def truth(answer, url, path="data.prices[0]"):
    reference = {"path": path, "refUrl": f"{url}/eth", "refPath": "/usd", "tolerancePct": 2}
    return (await evaluated(answer, template=template_of(groundTruth=reference))).event.ground_truth


@pytest.mark.parametrize(
    ("sold", "value", "score_ppm"),
    [
        (2040, "2040", 1_000_000),
        (1880.0, "1880.0", 500_000),
        (2200, "2200", 0),
        ("2000.10", "2000.10", 1_000_000),
        ("0x7d0", "2000", 1_000_000),
        ("about 2000", None, 0),
        (True, None, 0),
        (None, None, 0),
        (float("nan"), None, 0),
    ],
)
async def test_both_values_are_recorded_with_the_score(sold, value, score_ppm):
    async with service(replying({"usd": 2000})) as (url, _):
        found = await truth({"data": {"prices": [sold]}}, url)
    assert (found.value, found.reference_value, found.score_ppm) == (value, "2000", score_ppm)
    assert found.reference == f"{url}/eth#/usd"


async def slow(_):
    await asyncio.sleep(1)
    return web.json_response({"usd": 1})


async def a_page(_):
    return web.Response(text="<html>Down for maintenance")


@pytest.mark.parametrize(
    "handler", [replying({"usd": 1}, 503), replying({"usd": 1}, 429), replying({}), a_page, slow]
)
async def test_a_reference_that_is_down_gives_null_and_blames_nobody(handler, monkeypatch):
    monkeypatch.setattr("probers.checking.references.TIMEOUT_S", 0.3)
    async with service(handler) as (url, _):
        found = await truth({"usd": 5}, url, "usd")
    assert (found.score_ppm, found.value, found.reference_value) == (None, "5", None)


async def test_a_reference_that_refuses_connections_gives_null_even_with_no_value():
    assert (await truth({"other": 5}, f"http://127.0.0.1:{free_port()}")).score_ppm is None


async def test_with_no_whole_delivery_the_reference_is_not_asked():
    async with service(replying({"usd": 1})) as (url, received):
        assert await truth(answered(b'{"us', whole=False), url) is None
        assert await truth(answered({"usd": 1}, status=500), url) is None
    assert not received


async def test_the_coingecko_preset_reads_simple_price_at_the_configured_address():
    preset = {"path": "usd", "refSource": "CoinGecko", "refId": "ethereum", "tolerancePct": 2}
    template = template_of(groundTruth=preset)
    async with service(replying({"ethereum": {"usd": 2000.5}})) as (url, received):
        settings = JudgeSettings(coingecko_url=f"{url}/api/v3")
        event, _ = await evaluated({"usd": 2001}, template=template, settings=settings)
    assert received[0][0].path_qs == "/api/v3/simple/price?ids=ethereum&vs_currencies=usd"
    assert event.ground_truth.score_ppm == 1_000_000
    assert (await evaluated({"usd": 1}, template=template)).event.ground_truth.score_ppm is None
