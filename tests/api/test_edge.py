from urllib.parse import quote

import httpx
import pytest
from litestar import Request, Router, get, post
from litestar.params import FromQuery, JSONBody
from structlog.testing import capture_logs

from api.edge import limits
from api.edge.addresses import Addresses
from api.errors import ApiError
from api.parameters import url_in_path
from tests.api.clients import api_client, served
from tests.deployments import new_deployment


@get("/echo/{url:path}")
async def echo(request: Request) -> list[str]:
    return [url_in_path(request, "/echo/", ".svg")]


@post("/write")
async def write(data: JSONBody[dict[str, str]]) -> int:
    return len(data)


@get("/keyed", opt={"keyed": True})
async def keyed(request: Request) -> str:
    if request.headers.get("Authorization") != "Bearer good":
        raise ApiError(401, "invalid_api_key", "Unknown key.")
    return "in"


@get("/broken")
async def broken(secret: FromQuery[str]) -> str:
    raise RuntimeError("a fault")


EXTRA = [Router("/", route_handlers=[echo, write, keyed, broken])]


@pytest.fixture
async def strict(tmp_path, clock):
    settings = '[api]\nrate_limit_per_minute = 6\ntrusted_proxies = ["10.0.0.0/8"]'
    async with (
        new_deployment(tmp_path / "strict", settings, clock=clock) as deployment,
        api_client(deployment, peer="10.0.0.1", routers=EXTRA) as client,
    ):
        yield client


async def test_the_limit_is_per_address_and_lower_for_writes(strict):
    assert [(await strict.post("/write", json={})).status_code for _ in range(2)] == [201, 429]
    assert [(await strict.get("/api/none")).status_code for _ in range(7)] == [404] * 6 + [429]
    refused = await strict.get("/rankings")
    assert refused.json()["error"] == "rate_limited"
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert refused.headers["RateLimit-Remaining"] == "0"
    assert refused.headers["Cache-Control"] == "no-store"
    assert (await strict.get("/log/vkey")).headers["RateLimit-Limit"] == "3000"
    other = await strict.get("/rankings", headers={"X-Forwarded-For": "192.0.2.7"})
    assert other.status_code == 200


async def test_only_a_good_key_on_a_keyed_route_escapes_the_limit(strict):
    async def statuses(path, key):
        headers = {"Authorization": f"Bearer {key}"}
        return [(await strict.get(path, headers=headers)).status_code for _ in range(7)]

    assert await statuses("/rankings", "good") == [200] * 6 + [429]
    assert await statuses("/keyed", "good") == [200] * 7
    assert await statuses("/keyed", "guess") == [401] * 6 + [429]


async def test_a_cacheable_answer_carries_nothing_about_its_caller(strict):
    shared, own = await strict.get("/rankings"), await strict.get("/healthz")
    assert "public" in shared.headers["Cache-Control"]
    assert [name for name in shared.headers if "ratelimit" in name] == ["ratelimit-limit"]
    assert (own.headers["Cache-Control"], own.headers["RateLimit-Remaining"]) == ("no-store", "4")
    assert 1 <= int(own.headers["RateLimit-Reset"]) <= 60
    missed = await strict.get("/api/v1/endpoints/none")
    assert (missed.status_code, missed.headers["Cache-Control"]) == (404, "no-store")


def test_the_limiter_forgets_quiet_addresses_first_and_starts_afresh_each_minute(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ADDRESSES", 3)
    now = [0]
    limiter = limits.Limiter(5, lambda: now[0])
    for number in range(10):
        limiter.spend(f"quiet {number}")
        left = limiter.spend("loud")
    assert (left, limiter.spend("quiet 0")) == (-5, 4)
    now[0] = 60
    assert limiter.spend("loud") == 4


@pytest.mark.parametrize(
    ("peer", "forwarded", "counted"),
    [
        ("192.0.2.1", b"192.0.2.9", "192.0.2.1"),
        ("10.0.0.1", b"192.0.2.9, 192.0.2.2, 10.0.0.2", "192.0.2.2"),
        ("::ffff:10.0.0.1", b"192.0.2.2:5000", "192.0.2.2"),
        ("10.0.0.1", b"192.0.2.9, \xff", "10.0.0.1"),
        ("10.0.0.1", b"[2001:db8::2]:80", "20010db800000000"),
        ("2001:db8::1", b"", "20010db800000000"),
    ],
)
def test_forwarded_addresses_count_only_from_trusted_proxies(peer, forwarded, counted):
    assert Addresses(["10.0.0.0/8"]).client(peer, forwarded) == counted


async def test_any_site_may_read_but_none_may_write(strict):
    assert (await strict.get("/rankings")).headers["Access-Control-Allow-Origin"] == "*"
    asked = await strict.options("/rankings", headers={"Access-Control-Request-Method": "GET"})
    assert (asked.status_code, asked.headers["Access-Control-Allow-Methods"]) == (204, "GET, HEAD")
    assert "Access-Control-Allow-Origin" not in (await strict.post("/write", json={})).headers


async def test_under_granian_urls_are_decoded_once_bodies_bounded_and_head_answered(deployment):
    async def endless():
        for _ in range(65):
            yield b" " * 1024

    async with served(deployment, routers=EXTRA) as base, httpx.AsyncClient(base_url=base) as web:
        for url in ("https://a.test/x%2Fy//z/?q=%25+1&r=é", "https://a.test/echo/a.svg"):
            assert (await web.get(f"/echo/{quote(url, safe='')}.svg")).json() == [url]
        assert (await web.get("/echo/https://a.test//b/")).json() == ["https://a.test//b/"]
        assert (await web.get("/echo/%ff")).status_code == 400
        for body in (b" " * 65_537, endless()):
            refused = await web.post("/write", content=body)
            assert (refused.status_code, refused.json()["error"]) == (413, "payload_too_large")
            assert refused.headers["Connection"] == "close"  # or the next request would be lost
        assert (await web.post("/write", content=b"{}".ljust(65_536))).status_code == 201
        for body in (b"{", b'{"\xff": ""}', b"[" * 50_000, b'{"a": 1}', b""):
            assert (await web.post("/write", content=body)).json()["error"] == "invalid_request"
        head, whole = await web.head("/rankings"), await web.get("/rankings")
        assert (head.content, int(head.headers["Content-Length"])) == (b"", len(whole.content))


async def test_errors_share_one_shape(client):
    unknown = (await client.get("/api/nothing")).json()
    assert (unknown["error"], unknown["path"]) == ("not_found", "/api/nothing")
    assert (await client.get("/.litestar/swagger")).json()["error"] == "not_found"
    assert (await client.delete("/rankings")).json()["error"] == "method_not_allowed"
    assert (await client.get("/rankings?limit=0")).json()["reason"].startswith("limit: ")


async def test_a_fault_is_logged_without_the_query_or_the_address(strict):
    with capture_logs() as logs:
        response = await strict.get("/broken?secret=hunter2")
    assert (response.status_code, response.json()["error"]) == (500, "internal_error")
    assert "a fault" in repr(logs)
    assert "hunter2" not in repr(logs)
    assert "10.0.0.1" not in repr(logs)


async def test_unready_projections_and_failed_storage_are_503(deployment):
    async with api_client(deployment, catch_up=False) as client:
        assert (await client.get("/rankings")).json()["error"] == "not_ready"
        assert (await client.get("/health")).status_code == 503
        await deployment.ledger.close()
        failed = await client.get("/api/v1/events")
    assert (failed.status_code, failed.json()["error"]) == (503, "unavailable")
    assert str(deployment.folder) not in failed.text
