"""An endpoint's page and JSON give each flaw's field or status, its date, and if it goes on."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from api.diagnosis.unpaid import look_at_probe
from ledger.days import DAY_MS, HOUR_MS, day_of
from ledger.events.catalog import Listing
from ledger.events.evaluations import GroundTruth
from ledger.events.payments import PaymentAnsweredV2, PaymentRefusedV2, PlanAdopted
from ledger.events.probes import EndpointProbed
from ledger.events.tokens import Token
from probelog.jobs.probe import probe_all
from probers.buying.chains import kind_of
from probers.challenge import parse_challenge
from probers.liveness.verdicts import l0_of
from probers.outbound.client import Fetched
from projections.rules.networks import SOLANA, usdc_on
from projections.rules.urls import endpoint_id
from sandbox import behaviours
from sandbox.terms import Terms
from sandbox.web import Seller
from tests.api.clients import api_client
from tests.api.pages.reading import page_of, visit
from tests.deployments import OFFER, listed, probed
from tests.probing import watching
from tests.purchases import bought

URL = "https://seller.test/a"
NOTHING = "nothing for you to fix"


async def diagnosis(client, url=URL):
    """The page's text and the JSON's findings, which must agree."""
    text = (await visit(client, page_of(url))).text
    findings = (await client.get(f"/api/v1/endpoints/{endpoint_id(url)}/diagnosis")).json()
    for finding in findings["findings"]:
        assert f"Field {finding['field']} Found {finding['found']}" in text
    assert (NOTHING in text) == (not any(one["stillHappens"] for one in findings["findings"]))
    return text, findings["findings"]


def selling(name, **offer):
    terms = Terms(f"https://{name}.test/a", version=1, method="POST")
    listing, challenge = terms.listing(), terms.challenge()
    for document in (listing, challenge):
        document["accepts"][0] |= offer
    return Seller(terms.url, behaviours.challenges(challenge), listing)


def needing(name):
    fields = {name: {"type": "string", "required": True}}
    return {"outputSchema": {"input": {"type": "http", "method": "POST", "bodyFields": fields}}}


async def test_each_flaw_of_the_terms_or_the_listing_is_told_apart(tmp_path, clock):
    price, usdc = "accepts[0].maxAmountRequired", {"name": "USDC", "version": "2"}
    table = [
        (selling("no-amount", maxAmountRequired=""), "malformed_amount", price, '""'),
        (selling("dollars", maxAmountRequired="$0.01"), "malformed_amount", price, '"$0.01"'),
        (selling("no-payee", payTo=""), "malformed_payto", "accepts[0].payTo", '""'),
        (selling("domain", extra=usdc), "wrong_domain", "accepts[0].extra.name", '"USDC"'),
        (selling("guessed", **needing("city")), "no_sample", "input", 'no example for "city"'),
        (selling("unknown", **needing("key")), "input_unknown", "input", 'no example for "key"'),
        (selling("markup", asset="<script>"), "malformed_asset", "accepts[0].asset", '"<script>"'),
    ]
    sellers, cases = [row[0] for row in table], {row[0].url: row[1:] for row in table}
    async with watching(tmp_path, clock, *sellers) as watched:
        await probe_all(watched.deployment)
        async with api_client(watched.deployment) as client:
            found = {url: (await diagnosis(client, url))[1] for url in cases}
            assert {url: (f["code"], f["field"], f["found"]) for url, [f] in found.items()} == cases
            assert len({f["meaning"] for [f] in found.values()}) == len(cases)
            assert found["https://dollars.test/a"][0]["expected"].startswith('"10000"')

            mended, seen_on = watched.web.mount(selling("domain")), day_of(clock())
            clock.advance(DAY_MS)
            await probe_all(watched.deployment)
            text, _ = await diagnosis(client, mended.url)
            assert f"No longer happens. Seen in 1 of 2 probes, last on {seen_on}" in text


GOOD = Terms(URL).offer()
ODD = st.sampled_from([None, "", 0, 1.5, "0", "$1", "\ud800", [], {}, {"name": 1}, "solana", True])
OFFERS = st.dictionaries(st.sampled_from([*GOOD, "maxAmountRequired"]), ODD, max_size=2)


@settings(max_examples=200)
@given(st.lists(OFFERS.map(GOOD.__or__) | ODD, max_size=2) | ODD, st.just(2) | ODD, ODD)
def test_whatever_a_probe_holds_against_a_challenge_is_a_flaw(accepts, version, extensions):
    terms = {"accepts": accepts, "x402Version": version, "extensions": extensions}
    body = json.dumps(terms).encode()
    l0 = l0_of(Fetched(URL, 402, body=body), "GET", (), input_known=True)
    probe, challenge = EndpointProbed(URL, 0, "main", l0), parse_challenge({}, body)
    codes = {flaw.code for flaw in look_at_probe(0, probe, challenge, Listing("")).flaws}
    if l0.verdict == "pass":
        assert codes >= set(l0.notes) - {"unpayable"}
    else:
        assert codes
        assert codes <= {l0.reason, *l0.notes}


async def test_a_500_with_a_body_is_named_until_the_seller_recovers(client, deployment, clock):
    authorized, answered, *rest = bought(URL, clock(), 500)
    answered = PaymentAnsweredV2(URL, answered.nonce, clock(), 500, body_kind="content")
    await deployment.ledger.append(listed(URL), probed(URL, clock()), authorized, answered, *rest)
    text, [failure, kept] = await diagnosis(client)
    assert (failure["found"], kept["code"]) == ("500 with a body", "paid_undelivered")
    assert f"Still happens. Seen in 1 of 1 purchase, last on {day_of(clock())}" in text
    assert "empty" not in text.partition("Is this your endpoint?")[2]

    clock.advance(HOUR_MS)
    await deployment.ledger.append(*(e for _ in range(18) for e in bought(URL, clock())))
    text, findings = await diagnosis(client)
    assert [(f["stillHappens"], f["looksSince"]) for f in findings] == [(False, 18)] * 2
    assert ("Not in the 18 purchases since" in text, "your logs" in text) == (True, False)


@pytest.mark.parametrize("ours", [{"settled": None}, {"fault": "prober", "error": "network"}])
async def test_an_open_payment_or_a_fault_of_ours_is_no_finding(client, deployment, clock, ours):
    await deployment.ledger.append(listed(URL), *bought(URL, clock(), 500, **ours))
    assert (await diagnosis(client))[1] == []


async def test_a_price_over_the_cap_is_a_finding_until_it_changes(client, deployment, clock):
    dear = replace(OFFER, amount="2000000")
    refused = PaymentRefusedV2(URL, clock(), "over_cap", offer=dear, limit="250000")
    await deployment.ledger.append(listed(URL, offers=(dear,)), refused)
    [finding] = (await diagnosis(client))[1]
    assert (finding["found"], finding["expected"]) == ("2 USDC", "at most 0.25 USDC")
    await deployment.ledger.append(probed(URL, clock()))
    assert (await diagnosis(client))[1] == []
    await deployment.ledger.append(PlanAdopted(1, "5000000", "1", 5, "0" * 64))
    [finding] = (await diagnosis(client))[1]
    assert (finding["code"], finding["expected"]) == ("over_cap", "at most 0.000001 USDC")


async def test_an_old_plan_with_solana_needs_no_extra(client, deployment, monkeypatch):
    monkeypatch.setitem(sys.modules, "probers.solana.chain", None)
    kind_of.cache_clear()
    offer = replace(OFFER, network=SOLANA, asset=usdc_on(SOLANA), pay_to="1" * 32)
    probe = probed(URL, deployment.ledger.clock())
    probe = replace(probe, l0=replace(probe.l0, offers=(offer,)))
    plan = PlanAdopted(1, "5000000", "250000", 5, "0" * 64, (Token(SOLANA, offer.asset),))
    await deployment.ledger.append(listed(URL, offers=(offer,)), probe, plan)
    assert (await diagnosis(client))[1] == []


async def test_a_purchase_that_missed_its_reference_shows_the_miss(client, deployment, clock):
    authorized, answered, evaluated, settled = bought(URL, clock())
    evaluated = replace(evaluated, ground_truth=GroundTruth(0, "3450", "3000", "", 10_000))
    appended = await deployment.ledger.append(authorized, answered, evaluated, settled)
    text, [finding] = await diagnosis(client)
    assert "delivered wrong value 15% above the reference" in text
    assert finding["expected"] == "within 1% of 3000"
    entry = await visit(client, f"/ledger/{appended.seqs[0]}")
    assert "3450, 15% above the reference of 3000" in entry.text
    assert "wrong value 15% above the reference" in (await visit(client, "/ledger")).text
