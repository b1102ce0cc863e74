import asyncio
import json

import pytest
from aiohttp import web

from ledger.events.catalog import ExampleInput
from ledger.events.templates import TemplateAdded, TemplateSpec
from probelog.jobs import probe as job
from probers.liveness.requests import listed_request
from probers.liveness.verdicts import sample_of
from probers.outbound.client import Fetched
from sandbox import behaviours as act
from sandbox.cases import PRIVATE_PATH, field_cases
from sandbox.terms import Terms
from tests.deployments import FakeClock
from tests.probing import seller, watching

PASSING = {
    **dict.fromkeys(("v1", "v2", "path_sampled", "large_header", "large_body", "slow"), ()),
    **dict.fromkeys(("post_only", "post_undeclared", "input_example", "input_query"), ()),
    "v2_in_body": ("nonstandard",),
    "v1_caip2": ("nonstandard",),
    "conflict": ("terms_conflict",),
    "price_drift": ("price_drift",),
    "payto_drift": ("payto_drift",),
}
FAILING = {
    "dollar_price": "challenge_invalid",
    "drip": "timeout",
    "hanging": "timeout",
    "hangs_up": "network",
    "not_found": "no_402",
    "server_error": "no_402",
    "redirect_loop": "redirect_limit",
}
UNVERIFIED = {
    "path_unsampled": "path_template",
    "over_limit_header": "over_limit",
    "over_limit_body": "over_limit",
    "gzip_bomb": "over_limit",
    "delete_only": "unsafe_method",
    "input_needed": "input_needed",
    "redirect_private": "unsafe_target",
    "free": "served_free",
    "unauthorized": "blocked",
    "rate_limited": "rate_limited",
    "other_protocol": "other_protocol",
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """One sweep of every case: its probes by name, the requests that arrived, and a kept 402."""

    async def sweep():
        cases = field_cases()
        async with watching(tmp_path_factory.mktemp("d"), FakeClock(), *cases.values()) as watched:
            await job.probe_due(watched.deployment)
            by_url = {event.url: event for event in await watched.probes()}
            probes = {name: by_url[case.url] for name, case in cases.items()}
            kept = await watched.deployment.ledger.blob(probes["v1"].l0.response)
            return probes, list(watched.web.log), kept

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "TIMEOUT_S", 1.2)
        return asyncio.run(sweep())


def sent_to(swept, host):
    return [request for request in swept[1] if f"//{host}.test" in request.url]


@pytest.mark.parametrize(("name", "notes"), PASSING.items())
def test_a_well_formed_offer_passes_with_its_notes(swept, name, notes):
    l0 = swept[0][name].l0
    assert (l0.verdict, l0.notes, len(l0.offers)) == ("pass", notes, 1)
    assert [sample.fault for sample in swept[0][name].samples] == [None] * 3


@pytest.mark.parametrize(("name", "reason"), FAILING.items())
def test_a_sellers_failure_is_named(swept, name, reason):
    l0 = swept[0][name].l0
    assert (l0.verdict, l0.reason, l0.fault) == ("fail", reason, "seller")


@pytest.mark.parametrize(("name", "reason"), UNVERIFIED.items())
def test_what_we_could_not_check_counts_against_nobody(swept, name, reason):
    probe = swept[0][name]
    assert (probe.l0.verdict, probe.l0.reason) == ("unverified", reason)
    assert "seller" not in [probe.l0.fault, *(sample.fault for sample in probe.samples)]


def test_conflicting_terms_are_both_kept(swept):
    l0 = swept[0]["conflict"].l0
    assert [offer.amount for offer in (*l0.offers, *l0.body_offers)] == ["1000", "10000"]


def test_the_challenge_is_kept_as_it_arrived(swept):
    assert json.loads(swept[2].content)["accepts"][0]["maxAmountRequired"] == "1000"


@pytest.mark.parametrize(
    ("host", "methods"),
    [
        ("v2", "HEAD HEAD HEAD GET"),
        ("post-only", "HEAD HEAD HEAD POST"),
        ("post-undeclared", "HEAD HEAD HEAD GET POST"),
        ("input-example", "HEAD GET HEAD GET HEAD GET POST"),
        ("delete-only", "HEAD GET HEAD GET HEAD GET"),
        ("path-unsampled", "HEAD HEAD HEAD"),
    ],
)
def test_only_the_documented_requests_are_sent(swept, host, methods):
    assert [request.method for request in sent_to(swept, host)] == methods.split()


def test_a_redirect_to_a_private_address_is_not_followed(swept):
    assert sent_to(swept, "redirect-private")
    assert not [request for request in swept[1] if request.url.endswith(PRIVATE_PATH)]


def test_every_request_says_who_is_asking(swept):
    [agent] = {request.headers["User-Agent"] for request in swept[1]}
    assert agent.startswith("Probelog/")
    assert agent.endswith("(x402 prober; +probelog.test/log)")


def test_the_example_joins_the_listed_query_and_cannot_change_the_host():
    example = ExampleInput("@other.test/x", (("a", "2"), ("q", "b&c d")), "ignored")
    request = listed_request("https://a.test/:id?a=1", "GET", example)
    assert (request.url, request.body) == ("https://a.test/@other.test/x?a=1&q=b%26c%20d", None)


@pytest.mark.parametrize(
    ("get", "post", "reason"),
    [
        (404, 404, "no_402"),
        (404, 400, "input_needed"),
        (200, 404, "served_free"),
        (405, 405, "method_unknown"),
        (402, 405, "challenge_invalid"),
        (409, 500, "unexpected_status"),
    ],
)
async def test_a_guessed_method_fails_a_seller_only_on_clear_evidence(
    tmp_path, clock, get, post, reason
):
    async def answer(request):
        return web.Response(status=post if request.method == "POST" else get)

    async with watching(tmp_path, clock, seller("https://a.test/x", answer, method=None)) as w:
        assert (await job.probe_due(w.deployment)).reasons == {reason: 1}


async def test_a_template_supplies_what_the_listing_lacks_and_its_secret_is_not_kept(
    tmp_path, clock, monkeypatch
):
    monkeypatch.setenv("SELLER_KEY", "a-secret-value")
    url = "https://a.test/x"
    handler = act.requires("key", act.paywall(Terms(url, method="PUT")))
    async with watching(tmp_path, clock, seller(url, handler, method="PUT")) as watched:
        spec = TemplateSpec("PUT", url + "?key=${SELLER_KEY}")
        await watched.deployment.ledger.append(TemplateAdded(url, spec))
        await job.probe_due(watched.deployment)
        monkeypatch.delenv("SELLER_KEY")
        await job.probe_all(watched.deployment)
        with_secret, without = [probe.l0 for probe in await watched.probes()]
    assert (with_secret.verdict, with_secret.method, with_secret.response) == ("pass", "PUT", None)
    assert without.reason == "unsafe_method"


@pytest.mark.parametrize(
    ("example", "placeholder", "status", "fault"),
    [
        (ExampleInput(), True, 500, "prober"),
        (ExampleInput(), True, 503, "seller"),
        (ExampleInput(body='{"city":"Berlin"}'), False, 400, "prober"),
        (ExampleInput(body='{"city":"Berlin"}'), False, 500, "seller"),
        (ExampleInput(missing=("city",)), False, 422, "prober"),
        (ExampleInput(body="{}"), False, 400, "seller"),
    ],
)
def test_a_sample_refused_for_input_that_it_lacked_is_ours(example, placeholder, status, fault):
    assert sample_of(Fetched("", status), example, placeholder=placeholder).fault == fault


async def test_a_post_route_is_not_failed_for_the_get_that_a_redirect_made(tmp_path, clock):
    async def post_only(request):
        return web.Response(status=402 if request.method == "POST" else 404)

    async def found(request):
        return web.Response(status=302, headers={"Location": "https://a.test/new"})

    moved = seller("https://a.test/old", found, method="POST")
    async with watching(tmp_path, clock, moved, seller("https://a.test/new", post_only)) as w:
        [probe] = (await job.probe_urls(w.deployment, [moved.url])).results
    assert (probe.l0.reason, probe.l0.fault, probe.l0.status) == ("method_unknown", "prober", 404)


async def test_a_404_for_a_value_that_we_made_up_fails_nobody(tmp_path, clock):
    async def looks_up_first(request):
        return web.Response(status=404 if "city" in request.query else 400)

    picky = seller("https://a.test/weather", looks_up_first)
    picky.listing["extensions"]["bazaar"]["info"]["input"]["query"] = {"city": "string"}
    async with watching(tmp_path, clock, picky) as w:
        [probe] = (await job.probe_urls(w.deployment, [picky.url])).results
        assert any(sent.url.endswith("city=London") for sent in w.web.log)
    assert (probe.l0.verdict, probe.l0.reason) == ("unverified", "input_needed")
