import asyncio

import pytest
from litestar import Router, get
from litestar.params import FromQuery

from api.accounts.access import Caller, keyed
from api.context import Injected
from api.errors import not_found
from ledger.days import DAY_MS, MINUTE_MS
from probelog.deployment import open_deployment
from tests.api.clients import api_client
from tests.api.customers import new_customer
from tests.deployments import new_deployment

PLANS = """
[accounts.plans]
free = { monthly_quota = 5, burst_per_minute = 100 }
pro = { monthly_quota = 100, burst_per_minute = 3, paid = true }
"""


@get("/look", opt=keyed())
async def look(caller: Injected[Caller], items: FromQuery[int] = 1) -> str:
    if items == 0:
        raise not_found("Nothing.")
    await caller.count(items)
    return caller.account_id


@get("/paid", opt=keyed(paid=True))
async def paid() -> str:
    return "in"


ROUTERS = [Router("/", route_handlers=[look, paid])]


@pytest.fixture
async def deployment(tmp_path, clock):
    async with new_deployment(tmp_path / "data", PLANS, clock=clock) as opened:
        yield opened


@pytest.fixture
async def client(deployment):
    async with api_client(deployment, routers=ROUTERS, catch_up=False) as opened:
        yield opened


def usage(response):
    names = ("Limit", "Used", "Remaining")
    return response.status_code, *(int(response.headers[f"X-RateLimit-{n}"]) for n in names)


async def test_a_missing_or_unknown_key_is_refused_before_the_request_is_parsed(client):
    for header, error in [
        ("", "missing_api_key"),
        ("Basic abc", "missing_api_key"),
        ("Bearer plk_0", "invalid_api_key"),
    ]:
        refused = await client.get("/look?items=x", headers={"Authorization": header})
        assert (refused.status_code, refused.json()["error"]) == (401, error)


async def test_failures_are_free_and_a_batch_counts_each_item(deployment, client, clock):
    client.headers = (await new_customer(deployment)).headers
    assert usage(await client.get("/look")) == (200, 5, 1, 4)
    assert usage(await client.get("/look?items=0")) == (404, 5, 1, 4)
    assert usage(await client.get("/look?items=x")) == (400, 5, 1, 4)
    assert usage(await client.get("/paid")) == (403, 5, 1, 4)
    assert usage(await client.get("/look?items=5")) == (429, 5, 1, 4)
    assert usage(await client.get("/look?items=4")) == (200, 5, 5, 0)
    over = await client.get("/look")
    assert (usage(over), over.json()["error"]) == ((429, 5, 5, 0), "rate_limit_exceeded")
    wait_ms = int(over.headers["Retry-After"]) * 1000
    assert wait_ms <= 31 * DAY_MS
    clock.advance(wait_ms - 1000)
    assert (await client.get("/look")).status_code == 429
    clock.advance(1000)
    assert usage(await client.get("/look")) == (200, 5, 1, 4)


async def test_a_burst_is_limited_for_a_minute(deployment, client, clock):
    client.headers = (await new_customer(deployment, "pro")).headers
    assert [(await client.get("/paid")).status_code for _ in range(3)] == [200] * 3
    over = await client.get("/paid")
    assert (usage(over), over.headers["Retry-After"]) == ((429, 100, 3, 97), "60")
    clock.advance(MINUTE_MS)
    assert usage(await client.get("/paid")) == (200, 100, 4, 96)


async def test_workers_share_one_quota(deployment, client, clock):
    headers = (await new_customer(deployment)).headers
    async with (
        open_deployment(deployment.folder, clock=clock) as second,
        api_client(second, routers=ROUTERS, catch_up=False) as other,
    ):
        calls = [worker.get("/look", headers=headers) for worker in [client, other] * 10]
        statuses = sorted(response.status_code for response in await asyncio.gather(*calls))
    assert statuses == [200] * 5 + [429] * 15
