"""Getting listed without a catalog."""

from types import SimpleNamespace

import pytest
from aiohttp import web

from api.accountability import submissions
from ledger.days import DAY_MS
from probelog.jobs.submissions import sync_submitted
from probers.catalog.discovery import drafts_in
from projections.rules.urls import endpoint_id
from sandbox.behaviours import paywall, requires
from sandbox.terms import Terms
from sandbox.web import Seller
from tests.api.accountability.scenes import ledger_text, refusal
from tests.api.clients import api_client
from tests.api.pages.reading import submit, visit
from tests.probing import seller, watching

SHOP, ROUTE = "https://shop.test", "/api/v1/submissions"
A, B, FOREIGN = f"{SHOP}/a", f"{SHOP}/b", "https://other.test/a"


@pytest.fixture
async def site(tmp_path, clock):
    def serve(url, document=None, **response):
        async def handle(_):
            return web.json_response(document, **response)

        watched.web.mount(Seller(url, handle))

    async def follow(url):
        sent = await client.post(ROUTE, json={"url": url})
        assert (sent.status_code, sent.json()["status"]) == (202, "waiting")
        await sync_submitted(deployment)
        return (await client.get(sent.headers["location"])).json()

    async def endpoint(url):
        await deployment.projections.catch_up()
        return (await client.get(f"/api/v1/endpoints/{endpoint_id(url)}")).json()

    async with watching(tmp_path, clock) as watched, api_client(watched.deployment) as client:
        deployment = watched.deployment
        for url in (A, B, FOREIGN):
            watched.web.mount(seller(url, method="POST" if url == B else "GET"))
        await deployment.projections.catch_up()
        yield SimpleNamespace(**locals(), web=watched.web)


def urls(submission):
    return [endpoint["url"] for endpoint in submission["endpoints"]]


async def test_an_endpoint_is_listed_and_its_query_goes_nowhere(site):
    assert urls(await site.follow("SHOP.test/a?api_key=hunter2")) == [A]
    assert (await site.endpoint(A))["sources"][0]["source"] == f"submitted:{A}"
    assert "hunter2" not in await ledger_text(site.deployment) + str(site.web.log)


async def test_nothing_is_appended_without_a_challenge_of_its_own(site):
    site.serve(f"{SHOP}/free", {})
    site.serve(f"{SHOP}/hop", status=307, headers={"Location": FOREIGN})
    site.serve(f"{SHOP}/.well-known/x402", status=302, headers={"Location": FOREIGN})
    size = await site.deployment.ledger.size()
    for path, cause in (("/free", "with 200"), ("/hop", "another origin"), ("", "another origin")):
        refused = await site.follow(SHOP + path)
        assert (refused["status"], cause in str(refused["problems"])) == ("refused", True)
    await site.client.get("/api/v1/decision", params={"url": A})
    await sync_submitted(site.deployment)
    assert (await site.deployment.ledger.size(), site.web.received(FOREIGN)) == (size, [])


async def test_an_origin_lists_its_own_urls_and_is_read_again_until_they_are_gone(site, clock):
    site.serve(f"{SHOP}/.well-known/x402", {"resources": [A, "POST /b", FOREIGN, "//other.test/a"]})
    assert urls(await site.follow(SHOP)) == [A, B]
    assert "other.test" not in await ledger_text(site.deployment) + str(site.web.log)
    site.serve(f"{SHOP}/.well-known/x402", {"resources": [A]})
    assert await sync_submitted(site.deployment) == 0
    for _ in range(3):
        clock.advance(DAY_MS)
        assert await sync_submitted(site.deployment) == 1
    assert [(await site.endpoint(url))["listed"] for url in (A, B)] == [True, False]

    site.serve(f"{SHOP}/.well-known/x402", status=503)
    clock.advance(DAY_MS)
    await sync_submitted(site.deployment)
    assert (await site.endpoint(A))["sources"][0]["missedSyncs"] == 0


async def test_openapi_gives_paid_operations_and_their_input(site):
    site.web.mount(
        Seller(url := f"{SHOP}/v1/ask", requires("city", paywall(Terms(url, method="POST"))))
    )
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Ask"}}}}
    fields = {"city": {"type": "string"}, "next": {"$ref": "#/components/schemas/Ask"}}
    paid = {"x-payment-info": {"protocols": ["x402"]}}
    document = {
        "servers": [{"url": "/v1"}],
        "paths": {
            "/ask": {"post": paid | {"requestBody": body}},
            "/a": {"servers": [{"url": "https://other.test"}], "get": paid},
            "/b": {"servers": [{"url": SHOP}], "get": {"responses": {"200": {}}}},
        },
        "components": {"schemas": {"Ask": {"required": ["city"], "properties": fields}}},
    }
    site.serve(f"{SHOP}/openapi.json", document)
    found = await site.follow(SHOP)
    assert (urls(found), len(found["problems"]), site.web.received(FOREIGN)) == ([url], 1, [])
    assert site.web.received(url)[-1].body == b'{"city":"London"}'


async def test_the_guard_and_the_limits_refuse_at_once(site, monkeypatch, clock):
    async def sent(url):
        return refusal(await site.client.post(ROUTE, json={"url": url}))

    assert await sent("ftp://shop.test/") == (400, "invalid_request")
    assert await sent(site.web.direct_url(A)) == (400, "unsafe_target")
    monkeypatch.setattr(submissions, "PER_HOST_PER_DAY", 1)
    monkeypatch.setattr(submissions, "PER_ADDRESS_PER_DAY", 2)
    statuses = [(await sent(url))[0] for url in (A, A, B, FOREIGN, "https://third.test")]
    assert statuses == [202, 202, 429, 202, 429]
    clock.advance(DAY_MS)
    assert await sent(B) == (202, None)


async def test_the_form_is_safe_to_repeat(site):
    pages = [await submit(site.client, "/submit", url=A) for _ in range(2)]
    [status] = {link for page in pages for link in page.links if link.startswith("/submit/")}
    await sync_submitted(site.deployment)
    assert "Listed." in (await submit(site.client, "/submit", url=A)).text
    assert await sync_submitted(site.deployment) == 0
    assert f"/observatory/e/{endpoint_id(A)}" in (await visit(site.client, status)).links


def test_references_cannot_inflate_a_document():
    operation = {"x-payment-info": {}, "parameters": [{"$ref": "#/long"}] * 200}
    long = {"in": "query", "name": "q", "example": "x" * 20_000}
    long["schema"] = {"enum": [{"$ref": "#/long/example"}] * 200}
    [draft] = drafts_in({"paths": {"/a": {"get": operation}}, "long": long}, SHOP)
    assert len(str(draft)) < 100_000


async def test_subdomains_share_their_domains_limit(site, monkeypatch):
    monkeypatch.setattr(submissions, "PER_HOST_PER_DAY", 1)
    hosts = ("a.farm.com.test", "b.farm.com.test", "a.vercel.app.test", "b.vercel.app.test")
    sent = [await site.client.post(ROUTE, json={"url": host}) for host in hosts]
    assert [answer.status_code for answer in sent] == [202, 429, 202, 202]


@pytest.mark.parametrize(
    "document",
    [
        [A],
        {"endpoints": [{"path": "/a", "method": "GET"}]},
        {"x402Version": 2, "items": [{"resource": A}]},
        {
            "servers": [{"url": "http://localhost:3000"}, {"url": SHOP}],
            "paths": {"/a": {"get": {"responses": {"402": {}}}}},
        },
    ],
)
def test_documents_are_read_as_sellers_write_them(document):
    assert [draft["resource"] for draft in drafts_in(document, f"{SHOP}/.well-known/x402")] == [A]
