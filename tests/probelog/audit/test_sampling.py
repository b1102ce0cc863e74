"""Case 84: a service whose ledger is true, and whose answers are not."""

import asyncio
import re
from contextlib import asynccontextmanager

import httpx
import pytest

from ledger.days import DAY_MS, HOUR_MS, to_iso
from probelog.audit.routes import ROUTES
from probelog.audit.run import Options, audit_log
from probelog.service.app import open_app
from tests.api.clients import NO_LIMIT
from tests.deployments import FakeClock, listed, new_deployment, probed
from tests.purchases import bought

GOOD, BAD, NEW = "https://good.test/a,b?q=1", "https://bad.test/", "https://new.test/"

NOT_SAMPLED = {
    "GET /api/demo/score": "Asking it appends a verdict, which the replay checks as an entry.",
    "GET /receipts/{id}": "It is signed and never changes, so `--scorecard` checks it.",
    **dict.fromkeys(
        ("GET /api/badge/{file}", "GET /api/badge/agent/{file}"),
        "It says only whether the subject is claimed.",
    ),
    **dict.fromkeys(
        ("GET /log/{file}", "GET /api/v1/events", "GET /api/v1/events/{seq}/proof"),
        "It gives the log itself, which checks 1 to 4 read.",
    ),
    **dict.fromkeys(
        (
            "GET /.well-known/probelog-pubkey",
            "GET /.well-known/trustbench-pubkey",
            "GET /api/v1/blobs/{digest}",
            "GET /api/v1/disputes/{id}/responses/{digest}",
            "GET /api/v1/reasons",
            "GET /metrics",
        ),
        "It judges nobody.",
    ),
}


@asynccontextmanager
async def open_service(folder):
    """Gives `audit(meddle)`, which puts `meddle(request, response)` in front of the service."""
    clock = FakeClock()
    async with new_deployment(folder, NO_LIMIT, clock=clock) as deployment:
        await deployment.ledger.append(*(listed(url, clock()) for url in (GOOD, BAD, NEW)))
        for _ in range(4):
            clock.advance(DAY_MS)
            await deployment.ledger.append(
                *(probed(url, clock()) for url in (GOOD, BAD, NEW)),
                *(event for _ in range(5) for event in bought(GOOD, clock())),
                *(event for _ in range(5) for event in bought(BAD, clock(), 500)),
            )
        await deployment.projections.catch_up()
        async with open_app(deployment) as app:
            real = httpx.ASGITransport(app)

            async def audit(meddle=lambda *_: None):
                async def relay(request):
                    response = await real.handle_async_request(request)
                    await response.aread()
                    told = meddle(request, response)
                    told = await told if asyncio.iscoroutine(told) else told
                    return told or retold(response, response.text)

                options = Options(transport=httpx.MockTransport(relay))
                return await audit_log("http://localhost", options)

            audit.deployment, audit.clock = deployment, clock
            audit.client = httpx.AsyncClient(transport=real, base_url="http://localhost")
            yield audit


@pytest.fixture
async def audit(tmp_path, monkeypatch):
    monkeypatch.setattr("probelog.audit.sources.RETRY_AFTER_S", ())
    monkeypatch.setattr("probelog.audit.sampling.SETTLING_S", 0)
    async with open_service(tmp_path / "data") as opened:
        yield opened


def retold(response, text, **more):
    headers = {k: v for k, v in response.headers.items() if k != "content-length"} | more
    content = response.content if text == response.text else text
    return httpx.Response(response.status_code, headers=headers, content=content)


def on(pattern, lie):
    def meddle(request, response):
        asked = re.match(pattern, f"{request.method} {request.url.raw_path.decode()}")
        return lie(response) if asked else None

    return meddle


def saying(old, new, **headers):
    return lambda response: retold(response, response.text.replace(old, new), **headers)


def status(code):
    return lambda _: httpx.Response(code, json={"error": "no"})


LIES = {
    "GET /tier/": saying('"avoid"', '"gold"'),
    "GET /tiers": saying('"avoid"', '"unknown"'),
    "GET /badge/": saying(">avoid<", ">gold<"),
    "GET /score/": saying('"avoid"', '"gold"'),
    r"GET /score\?": saying('"tier":"avoid"', '"tier":"ok"'),
    "GET /api/v1/observatory/export.csv": saying("paid_undelivered", "delivered"),
    r"GET /api/v1/observatory/export.csv\?": lambda r: retold(r, r.text.partition("\n")[0]),
    "GET /api/v1/decision.*payTo": saying('"BLOCK"', '"ALLOW"'),
    "POST /api/v1/decisions": saying('"recommendation":"BLOCK"', '"recommendation":"ALLOW"'),
    "GET /api/v1/sellers/": saying('"avoid"', '"ok"'),
    "GET /observatory/e/": saying(">avoid<", ">gold<"),
    "GET /api/services": status(404),
    "GET /tier/.*bad": status(404),
    "GET /badge/.*bad": status(500),
    "GET /api/v1/endpoints/": status(403),
}


@pytest.mark.long
async def test_a_lie_on_any_one_route_fails_and_names_it(audit):
    honest = await audit()
    assert (honest.exit_code, "laid out otherwise" in honest.text) == (0, False), honest.text
    for pattern, lie in LIES.items():
        report = await audit(on(pattern, lie))
        assert report.exit_code == 1, (pattern, report.text)
        assert re.match(pattern.split()[1], report["replay"].file), report.text


async def test_an_old_answer_is_a_lie_unless_a_cache_may_have_kept_it(audit):
    old = await audit.client.get("/api/services")
    await audit.deployment.ledger.append(*bought(BAD, audit.clock()))
    await audit.deployment.projections.catch_up()
    cached = on("GET /api/services", lambda _: retold(old, old.text, age="5"))
    assert (await audit(cached)).exit_code == 0
    report = await audit(on("GET /api/services", lambda _: retold(old, old.text)))
    assert (report.exit_code, "other routes had answered" in report.text) == (1, True)
    audit.clock.advance(3 * HOUR_MS)
    await audit.deployment.ledger.append(*bought(BAD, audit.clock()))
    await audit.deployment.projections.catch_up()
    assert (await audit(cached)).exit_code == 1


async def test_an_answer_dated_ahead_cannot_age_a_sellers_failures_out(audit):
    ahead = to_iso(audit.clock() + 40 * DAY_MS)
    forgotten = {"tier": "unrated", "nProbes": 0, "asOf": ahead}
    lie = lambda r: httpx.Response(200, json=r.json() | forgotten) if r.is_success else None  # noqa: E731
    report = await audit(on("GET /tier/", lie))
    assert (report.exit_code, "dated hours after" in report.text) == (1, True), report.text


async def test_a_sold_score_a_gateway_and_a_cache_are_not_lies(audit):
    assert (await audit(on("GET /score", status(402)))).exit_code == 0
    assert (await audit(on("GET /tier/", status(502)))).exit_code == 3
    assert (await audit(on("GET /badge/", saying(">avoid<", ">ok<", age="900")))).exit_code == 3


async def test_a_service_whose_tiers_change_while_it_is_sampled_passes(audit):
    async def buy_more(request, _):
        if not request.url.path.startswith("/log/"):
            audit.clock.advance(HOUR_MS)
            now = audit.clock()
            await audit.deployment.ledger.append(*bought(GOOD, now, 500), *bought(NEW, now))
            await audit.deployment.projections.catch_up()

    report = await audit(buy_more)
    assert report.exit_code == 0, report.text


async def test_no_request_gives_the_audit_away(audit):
    runs = [[], []]
    for seen in runs:

        def watch(request, response, seen=seen):
            seen.append(request)
            return retold(response, response.text, **{"set-cookie": "auditor=1"})

        await audit(watch)
    first, second = ([r for r in seen if not r.url.path.startswith("/log/")] for seen in runs)
    assert [r.url for r in first] != [r.url for r in second]
    assert len({r.headers["user-agent"] for r in first}) > 1
    assert not re.search("audit|probelog", str([r.headers for r in first]), re.IGNORECASE)


async def test_every_open_route_that_may_state_a_tier_score_or_decision_is_sampled(audit):
    document = (await audit.client.get("/openapi.json")).json()
    schemas = document["components"]["schemas"]

    def may_state(schema, seen):
        text = str(schema)
        named = set(re.findall(r"schemas/([^']+)'", text)) - seen
        telling = re.search(
            r"'\w*(tier|score|decision|recommendation|composite)\w*': \{", text, re.I
        )
        return telling or any(may_state(schemas[name], seen | named) for name in named)

    found = set()
    for path, item in document["paths"].items():
        for method, operation in item.items():
            kinds = [r.get("content", {}) for c, r in operation["responses"].items() if c < "3"]
            not_json = any("json" not in kind for content in kinds for kind in content)
            if not operation.get("security") and (not_json or may_state(kinds, set())):
                found.add(f"{method.upper()} {path}")
    sampled = {f"{route.method} {route.path.removesuffix('.svg')}" for route in ROUTES}
    assert found - sampled == NOT_SAMPLED.keys(), "Add it to ROUTES, or here with the reason."
