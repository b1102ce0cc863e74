import asyncio
import base64
import json
import time

import httpx
import pytest
from x402.schemas import PaymentRequired, PaymentRequiredV1

from sandbox.behaviours import BOMB_INFLATED_BYTES
from sandbox.cases import PRIVATE_PATH, SLOW_LATENCY_MS, field_cases
from sandbox.web import open_web

CASES = field_cases()
LIMIT_BYTES = 256 * 1024


@pytest.fixture
async def server():
    async with open_web(field_cases().values()) as server:
        yield server


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(transport=server.transport, timeout=30) as client:
        yield client


@pytest.fixture
def ask(client):
    return lambda name, method="GET", **options: client.request(method, CASES[name].url, **options)


def header_terms(answer):
    return json.loads(base64.b64decode(answer.headers["PAYMENT-REQUIRED"]))


def declared_input(name):
    return CASES[name].listing["extensions"]["bazaar"]["info"]["input"]


async def test_case_7_one_template_has_a_sample_and_one_has_none(client):
    sample = declared_input("path_sampled")["pathParams"]["id"]
    assert (await client.get(CASES["path_sampled"].url.replace(":id", sample))).status_code == 402
    assert "pathParams" not in declared_input("path_unsampled")


async def test_case_8_the_official_sdk_reads_both_standard_challenges(ask):
    v1, v2 = await ask("v1"), await ask("v2")
    assert (v1.status_code, v2.status_code, v2.json()) == (402, 402, {})
    assert "PAYMENT-REQUIRED" not in v1.headers
    assert PaymentRequiredV1.model_validate(v1.json()).accepts[0].max_amount_required == "1000"
    assert PaymentRequired.model_validate(header_terms(v2)).accepts[0].amount == "1000"
    assert v1.json()["accepts"] == CASES["v1"].listing["accepts"]
    assert header_terms(v2)["accepts"] == CASES["v2"].listing["accepts"]


async def test_cases_9_and_10_terms_are_misplaced_or_in_conflict(ask):
    in_body, conflict = await ask("v2_in_body"), await ask("conflict")
    assert (in_body.json()["x402Version"], "PAYMENT-REQUIRED" in in_body.headers) == (2, False)
    assert (await ask("v1_caip2")).json()["accepts"][0]["network"] == "eip155:8453"
    assert header_terms(conflict)["accepts"][0]["amount"] == "1000"
    assert conflict.json()["accepts"][0]["amount"] == "10000"


async def test_case_11_large_challenges_arrive_whole_on_both_sides_of_the_limit(ask):
    large, over = await ask("large_header"), await ask("over_limit_header")
    sizes = [len(answer.headers["PAYMENT-REQUIRED"]) for answer in (large, over)]
    assert 16 * 1024 < sizes[0] < LIMIT_BYTES < sizes[1]
    assert header_terms(over)["x402Version"] == 2
    large, over = await ask("large_body"), await ask("over_limit_body")
    assert 4096 < len(large.content) < LIMIT_BYTES < len(over.content)


@pytest.mark.parametrize("name", ["post_only", "post_undeclared"])
async def test_case_12_only_post_finds_the_challenge(ask, name):
    assert [(await ask(name, m)).status_code for m in ("HEAD", "GET", "POST")] == [200, 405, 402]


async def test_case_13_the_listed_example_gets_past_validation(ask):
    body = declared_input("input_example")["body"]
    query = declared_input("input_query")["queryParams"]
    assert (await ask("input_example", "POST", json={})).status_code == 400
    assert (await ask("input_example", "POST", json=body)).status_code == 402
    assert (await ask("input_query", params=query)).status_code == 402
    assert (await ask("input_needed", "POST")).status_code == 400


async def test_cases_14_and_15_live_terms_differ_from_the_listing(ask):
    [offer] = (await ask("dollar_price")).json()["accepts"]
    assert (offer["maxAmountRequired"], offer["asset"]) == ("$0.01", "USDC")
    for name, field in (("price_drift", "amount"), ("payto_drift", "payTo")):
        [live], [listed] = header_terms(await ask(name))["accepts"], CASES[name].listing["accepts"]
        assert [key for key in live if live[key] != listed[key]] == [field]


async def test_case_16_a_body_drips_on_or_inflates(client, ask):
    assert (await ask("drip", "HEAD")).status_code == 402
    async with client.stream("GET", CASES["drip"].url) as answer:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(answer.aread(), 0.3)
    bomb = await ask("gzip_bomb")
    assert bomb.num_bytes_downloaded < LIMIT_BYTES
    assert len(bomb.content) == BOMB_INFLATED_BYTES


async def test_case_17_following_the_private_redirect_shows_in_the_log(server, ask):
    await ask("redirect_private", follow_redirects=True)
    assert server.log[-1].url == server.url + PRIVATE_PATH
    with pytest.raises(httpx.TooManyRedirects):
        await ask("redirect_loop", follow_redirects=True)


async def test_sellers_without_an_x402_challenge_answer_as_named(ask):
    expected = {"not_found": 404, "server_error": 500, "free": 200, "unauthorized": 401}
    expected |= {"rate_limited": 429, "other_protocol": 402, "delete_only": 405}
    assert {name: (await ask(name)).status_code for name in expected} == expected
    assert (await ask("other_protocol")).headers["WWW-Authenticate"].startswith("L402 ")


async def test_one_seller_hangs_and_one_is_slow(ask):
    with pytest.raises(httpx.ReadTimeout):
        await ask("hanging", timeout=httpx.Timeout(30, read=0.2))
    started = time.monotonic()
    assert (await ask("slow")).status_code == 402
    assert time.monotonic() - started > 0.9 * SLOW_LATENCY_MS / 1000


async def test_a_flaky_seller_fails_in_the_same_order_every_run(server, ask):
    first = [(await ask("flaky")).status_code for _ in range(20)]
    server.mount(field_cases()["flaky"])
    assert [(await ask("flaky")).status_code for _ in range(20)] == first
    assert set(first) == {402, 503}
