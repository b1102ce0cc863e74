import json

import httpx
import pytest

from ledger.days import DAY_MS
from ledger.scorecards import sign_payload
from probelog.audit.run import Options, audit_log
from probelog.service.app import open_app
from tests.anchoring.anchored import open_site
from tests.api.clients import free_port, served
from tests.deployments import probed, probelog
from tests.probelog.audit.histories import URLS, live_three_days


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path / "data") as opened:
        await live_three_days(opened)
        yield opened


async def audit_through(site, meddle):
    """Audits the real application, with `meddle(request, response)` between the two."""
    async with open_app(site.deployment) as app:
        real = httpx.ASGITransport(app)

        async def relay(request):
            response = await real.handle_async_request(request)
            await response.aread()
            return await meddle(request, response) or httpx.Response(
                response.status_code, headers=response.headers, content=response.content
            )

        return await audit_log("http://localhost", Options(transport=httpx.MockTransport(relay)))


def rewriting(path, change):
    async def meddle(request, response):
        if request.url.path == path:
            change(document := response.json())
            stamp = {k: v for k, v in response.headers.items() if k.startswith("probelog-")}
            return httpx.Response(200, json=document, headers=stamp)
        return None

    return meddle


async def test_a_stranger_in_another_folder_reproduces_a_served_ledger(site, tmp_path):
    async with served(site.deployment) as url, httpx.AsyncClient() as client:
        (tmp_path / "kept").write_bytes((await client.get(f"{url}/log/checkpoint")).content)
        (tmp_path / "cards.json").write_bytes((await client.get(f"{url}/rankings/paid")).content)
        await site.ledger.append(probed(URLS[0], site.clock(), (None, None, None)))
        await site.next_day()
        done = await probelog(
            *("audit", url, "--key", site.ledger.created.log_key, "--since", "kept"),
            *("--bitcoin", site.bitcoin.esplora_url, "--scorecard", "cards.json", "--json"),
            cwd=tmp_path,
        )
        text = (await audit_log(f"{url}/log/")).text
    checks = done.json["checks"]
    assert [check["status"] for check in checks] == ["passed"] * 6 + ["not_checked"], checks
    assert (done.returncode, done.json["simulated"]) == (0, True)
    assert checks[3]["counts"] == {"days": 4, "ots_files": 4}
    assert checks[4]["counts"] == {"days_in_a_block": 2, "days_waiting": 2}
    assert checks[5]["counts"]["scorecards"] > 2 * len(URLS)
    assert checks[5]["counts"]["answers"] >= 9
    assert all(part in text for part in ("SIMULATED", "only the source's", "Nothing failed"))


async def test_a_served_number_that_does_not_follow_fails_and_is_named(site):
    def flatter(page):
        row = page["data"][-1]
        card = {**json.loads(row["signed_payload"]), "latency_p50": 1}
        row["signed_payload"] = json.dumps(card)
        row["signature"] = sign_payload(row["signed_payload"], site.deployment.keys.scorecard)

    for path, change, named in [
        ("/rankings", lambda page: page["data"][3].update(score=100), "data[3].score is 100"),
        ("/rankings", lambda page: page["data"].pop(), "data.length"),
        ("/rankings", lambda page: page.pop("asOf"), "does not state"),
        ("/rankings/paid", flatter, "latency_p50"),
        ("/rankings/paid", lambda page: page["data"][0].update(signature="AA=="), "signature"),
        ("/api/v1/endpoints", lambda page: page.update(endpoints=7), "endpoints is 7"),
        ("/api/v1/observatory/state", lambda s: s["endpoints"].update(listed=1), "listed is 1"),
        ("/api/digests", lambda days: days[0].update(status="verified"), "[0].status"),
    ]:
        report = await audit_through(site, rewriting(path, change))
        assert (report.exit_code, report.counts["failed"]) == (1, 1), report.text
        assert report["replay"].file.startswith(path)
        assert named in report["replay"].reason


async def test_added_fields_pass_and_unknown_rules_are_not_checked(site):
    added = await audit_through(site, rewriting("/rankings", lambda page: page.update(new=1)))
    newer = await audit_through(site, rewriting("/rankings", lambda p: p.update(rulesVersion=99)))
    assert (added.exit_code, newer.exit_code) == (0, 3)


async def test_a_ledger_that_grows_and_ages_between_requests_passes_and_429s_are_waited_out(site):
    limited = set()

    async def meddle(request, _):
        if request.url.path not in limited:
            limited.add(request.url.path)
            return httpx.Response(429, headers={"Retry-After": "0"})
        if not request.url.path.startswith("/log/"):
            site.clock.advance(DAY_MS // 2)
            await site.ledger.append(probed(URLS[len(limited) % len(URLS)], site.clock()))
        site.mine()
        await site.anchor()
        return None

    report = await audit_through(site, meddle)
    assert report.exit_code == 0, report.text
    assert report["replay"].counts["answers"] >= 9


async def test_field_case_46_what_cannot_be_fetched_is_never_called_tampering(site, monkeypatch):
    monkeypatch.setattr("probelog.audit.sources.RETRY_AFTER_S", (0,))
    for path, answer in [
        ("/log/vkey", httpx.Response(503)),
        ("/log/tile/entries/001", httpx.Response(200, html="<h1>Sign in to the Wi-Fi</h1>")),
        ("/log/tile/0/000", httpx.Response(429, headers={"Retry-After": "86400"})),
        ("/log/digests/", httpx.Response(403)),
        ("/rankings", httpx.Response(503)),
    ]:

        async def meddle(request, _, path=path, answer=answer):
            return answer if request.url.path.startswith(path) else None

        report = await audit_through(site, meddle)
        assert (report.exit_code, report.counts["failed"]) == (3, 0), report.text


async def test_a_static_host_is_audited_and_says_that_no_answer_was_compared(site, tmp_path):
    await site.export(tmp_path / "www")

    def host(request):
        file = tmp_path / "www" / request.url.path.lstrip("/")
        return (
            httpx.Response(200, content=file.read_bytes())
            if file.is_file()
            else httpx.Response(404)
        )

    report = await audit_log("http://localhost/", Options(transport=httpx.MockTransport(host)))
    assert (report.exit_code, report["replay"].counts["answers"]) == (0, 0)
    assert "Nothing was compared" in report.text


async def test_an_unreachable_server_is_exit_3():
    done = await probelog("audit", f"http://127.0.0.1:{free_port()}")
    assert (done.returncode, "0 passed, 0 failed, 7 not checked" in done.stdout) == (3, True)
