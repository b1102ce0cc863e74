"""`probelog check` names the real cause for each faulty seller, and passes the honest ones."""

import asyncio
import base64
import json
import runpy
import tempfile
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import time_machine
from aiohttp import web

from ledger.errors import UsageError
from ledger.events.payments import WalletEnrolled
from probelog import self_check
from probelog.self_check import Asked, check_seller
from probers.buying.chains import kind_of
from probers.buying.evm import EvmChain
from probers.buying.wallet import KEY_VARIABLE
from projections.rules.networks import BASE, SOLANA
from sandbox import behaviours, cast
from sandbox.cases import field_cases
from sandbox.chain import usdc
from sandbox.chain.networks import BASE_SEPOLIA
from sandbox.market.cases import GOODS, case_url, purchase_cases, receipt_cases
from sandbox.market.cast import paid_cast
from sandbox.market.economy import open_economy
from sandbox.market.shop import shop
from sandbox.serving import hang
from sandbox.terms import Terms, payment_required
from sandbox.web import Seller, open_web
from tests.deployments import new_deployment, probelog

CAP = 250_000
FINE = "ok"
# What each check gives: `ok` if it passes, then each finding's code, field and found value.
UNPAID = {
    **dict.fromkeys(("v1", "v2", "path_sampled", "large_header", "large_body", "slow"), FINE),
    **dict.fromkeys(("post_only", "post_undeclared", "input_example", "input_query"), FINE),
    "path_unsampled": 'input_unknown input no example for "/items/',
    "v2_in_body": "ok; nonstandard x402Version 2",
    "v1_caip2": 'ok; nonstandard accepts[0].network "eip155:8453"',
    "conflict": "terms_conflict accepts in the body 10000 of",
    "over_limit_header": "over_limit answer",
    "over_limit_body": "over_limit answer",
    "delete_only": "unsafe_method method",
    "input_needed": "input_needed status 400 to POST",
    "dollar_price": 'malformed_asset accepts[0].asset "USDC"; '
    'malformed_amount accepts[0].maxAmountRequired "$0.01"',
    "price_drift": 'ok; price_drift amount "10000"',
    "payto_drift": 'payto_changed payTo "0x',
    "drip": "timeout answer",
    "gzip_bomb": "over_limit answer",
    "redirect_loop": "redirect_limit Location",
    "redirect_private": "redirected Location 127.0.0.1",
    "not_found": "no_402 status 404 to GET",
    "server_error": "no_402 status 500 to GET",
    "free": "served_free status 200 to GET",
    "unauthorized": "blocked status 401 to GET",
    "rate_limited": "rate_limited status 429 to GET",
    "other_protocol": "other_protocol WWW-Authenticate",
    "hanging": "timeout answer",
    "hangs_up": "network connection",
    "flaky": "no_402 status 503 to GET",
}
DEMO = {  # of the cast that takes no payment, by the name in each host
    **dict.fromkeys(("lanternfish", "quillwork", "isobar", "tickwell", "inkcap"), FINE),
    **dict.fromkeys(("keelstone", "ferryline"), FINE),  # ferryline fails a tenth of the time
    "newsreel": "no_402 status 503",
    "vectorloom": "ok; nonstandard x402Version 2",
    "larkspeak": 'ok; price_drift amount "12000"',
    "crossquote": 'payto_changed payTo "0x',
    "foliofind": UNPAID["dollar_price"],
    "reelsmith": "no_402 status 500",
    "coldcellar": "blocked status 401",
    "almanack": "served_free status 200",
}
MISPLACED = {
    "unencoded": "malformed_accepts PAYMENT-REQUIRED",
    "wrapped": "malformed_accepts detail.accepts",
    "number": "ok; nonstandard accepts[0].amount 1000",
    "short_name": 'ok; nonstandard accepts[0].network "base"',
    "version": "unsupported_scheme x402Version 3",
}
KEPT = "paid_undelivered settlement the money moved"
UNSETTLED = "delivered_unsettled settlement none"
PAID = {
    **dict.fromkeys(("honest", "settles_later", "wrong_receipt", "rotating_payto"), FINE),
    **dict.fromkeys(("large_body", "needs_input", "huge_timeout", "only_reads"), FINE),
    **dict.fromkeys(("no_receipt", "blank_receipt", "strangers_receipt", "impersonator"), FINE),
    **dict.fromkeys(("permit2_first", "gateway_first", "other_chain_first"), FINE),
    "unknown_flow_first": FINE,
    "settles_then_402": f"payment_declined status 402; {KEPT}",
    "settles_then_431": f"error_status status 431; {KEPT}",
    "settles_then_500": f"error_status status 500 with a body; {KEPT}",
    **dict.fromkeys(("made_up_receipt", "borrowed_receipt", "never_settles"), UNSETTLED),
    "fails_unsettled": "error_status status 500",
    "rejects_input": "guess_rejected status 400",
    "accepted_202": "ticket status 202",
    "empty_body": f"body_empty body 200 with an empty body; {KEPT}",
    "redirects_elsewhere": "redirected Location elsewhere.test",
    "oversized_body": "unreadable body 200 with a body of over 8 MiB",
    "hangs_settled": f"no_answer status no answer (timeout); {KEPT}",
    "hangs_unsettled": "no_answer status no answer (timeout)",
    "input_unknown": 'input_unknown input no example for "photo"',
    "huge_price": "over_cap amount 100,000 USDC",
    "payto_changed": 'payto_changed payTo "0x',
    "acts": 'side_effects path or description its path says "mint"',
    "permit2_only": 'unsupported_scheme accepts[0].extra.assetTransferMethod "permit2"',
    "gateway_only": 'domain_mismatch accepts[0].extra.verifyingContract "0x',
    "other_chain_only": "domain_mismatch accepts[0].asset",  # it names the USDC of Base
    "unknown_flow_only": 'unsupported_scheme accepts[0].extra.paymentFlow "layaway"',
}
CAST = {  # on their first day, and with no template that names a reference
    **dict.fromkeys(("honest", "honest_example", "honest_field_map", "honest_undeclared"), FINE),
    **dict.fromkeys(("right_price", "wrong_price", "newcomer", "drifting", "flaky"), FINE),
    **dict.fromkeys(("ticket", "stream"), FINE),
    **dict.fromkeys(("recovering", "broken"), "error_status status 503"),
    "cheating": f"error_status status 500; {KEPT}",
    "error_body": f"body_error body 200 with a body that reports an error; {KEPT}",
    "rejects_guess": "guess_rejected status 422",
    "unpayable": 'wrong_domain accepts[0].extra.name "USDC"',
    "sign_in": "sign_in accepts no offer",
}
FIELD = {  # with no node
    **dict.fromkeys(("honest", "c51", "c59"), FINE),
    "c49": "body_error body 200",
    "c50": "guess_rejected body 200; body_error body 200",
    "c52": "error_status status 500",
    "c53": "guess_rejected status 422",
    "c54": "error_status status 500",
    "c55": "hung_up status no answer (timeout)",
    "c56": "payer_refused status 402",
    "c57": "payment_declined status 400",
    "c58": 'free accepts[0].amount "0"',
    "c60": "sign_in accepts",
    "c61": 'wrong_domain accepts[0].extra.name "USDC"',
    "c62": "side_effects path or description",
    "c85": "body_error body 200",
    "c86": "body_not_json body 200",
    "c87": "payer_refused status 402",
    "c88": "body_empty body 202",
}


def misfits(checked, expected):
    """The results that do not begin as expected, finding by finding."""
    wrong = {}
    for name, one in checked.items():
        said = [FINE] * one.ok + [f"{f.code} {f.field} {f.found}" for f in one.findings]
        wanted = expected[name].split("; ")
        if len(said) != len(wanted) or not all(map(str.startswith, said, wanted)):
            wrong[name] = said
    assert checked.keys() == expected.keys()
    return wrong


@pytest.fixture
async def stage(monkeypatch):
    """Sellers and a chain. Once every check that is running waits for the chain, time flies."""
    asking, settling = set(), asyncio.Lock()
    with time_machine.travel(time.time()) as traveller:
        async with open_economy() as economy, open_web() as hosts:

            async def pause():
                asking.discard(asyncio.current_task())
                while any(not task.done() for task in asking):
                    await asyncio.sleep(0.1)
                async with settling:
                    await economy.settle_deferred()
                    traveller.shift(self_check.MAX_AUTHORIZATION_S + 30)

            async def check(url, *, pay=True, node=False, timeout_s=60, **asked):
                asking.add(asyncio.current_task())
                wallet = EvmChain.wallet(economy.wallet_key) if pay else None
                rpc_url = economy.rpc_url if node else None
                asked = Asked(url, CAP, wallet=wallet, rpc_url=rpc_url, **asked)
                return await check_seller(asked, hosts.transport, timeout_s)

            async def check_all(sellers, **options):
                checks = (
                    check(hosts.mount(one).url, listing=one.listing, **options)
                    for one in sellers.values()
                )
                return dict(zip(sellers, await asyncio.gather(*checks), strict=True))

            def sell(one):
                for seller in economy.sellers([one]):
                    hosts.mount(seller)
                return one.url

            monkeypatch.setattr(self_check, "_pause", pause)
            yield SimpleNamespace(economy=economy, web=hosts, check=check, sell=sell, all=check_all)


@pytest.mark.long
async def test_each_seller_that_fails_unpaid_probes_is_told_why(stage):
    sellers = field_cases()
    sellers["flaky"] = replace(sellers["flaky"], handler=behaviours.flaky(1, 0, None))
    sellers |= {one.url.split(".")[1]: one for one in cast.default_cast()}
    endless = {name: sellers.pop(name) for name in ("drip", "hanging")}
    checked = await stage.all(sellers, pay=False)
    checked |= await stage.all(endless, pay=False, timeout_s=0.5)
    assert misfits(checked, UNPAID | DEMO) == {}


@pytest.mark.long
@pytest.mark.parametrize("expected", [PAID, CAST], ids=["cases", "cast"])
async def test_each_seller_that_fails_purchases_is_told_why(stage, expected):
    chain = stage.economy.chain
    shops = paid_cast() if expected is CAST else purchase_cases(chain) | receipt_cases(chain)
    quick, hanging = {}, {}
    for name, one in shops.items():
        stage.sell(one)
        hangs = name.startswith("hangs")
        (hanging if hangs else quick)[name] = one.seller(stage.economy.till)
        if hangs:
            one.paywall.challenge["accepts"][0]["maxTimeoutSeconds"] = 8
    checked = await stage.all(quick, node=True) | await stage.all(hanging, node=True)
    assert all(len(one.paywall.payments) <= 1 for one in shops.values())
    assert misfits(checked, expected) == {}


@pytest.mark.long
async def test_the_field_cases_are_told_why_without_a_node(stage, shared_data, monkeypatch):
    sellers = {}

    def case(_, *, path="/data", method="GET", sample=None, example=None, **more):
        def register(paid):
            name = paid.__name__.partition("_")[0]
            terms = Terms(f"https://{name}.test{path}", more.get("description", ""))
            info = {"input": {"type": "http", "method": method} | (sample or {})}
            info |= {"output": {"type": "json", "example": example}} if example else {}
            challenge = terms.challenge() | {"extensions": {"bazaar": {"info": info}}}
            challenge["accepts"][0] |= more.get("terms", {})
            challenge["resource"]["mimeType"] = more.get("mimeType")
            sellers[name] = Seller(terms.url, played(paid, challenge | more.get("asks", {})))

        return register

    cases = shared_data.parent / "cases" / "sellers.py"
    runpy.run_path(str(cases), {"case": case})
    monkeypatch.setattr(self_check, "MAX_AUTHORIZATION_S", 1)
    checked = {name: await stage.check(stage.web.mount(one).url) for name, one in sellers.items()}
    assert misfits(checked, FIELD) == {}


def played(paid, challenge):
    """A field case as a seller on its second sale. No node is asked, so nothing need settle."""

    async def handle(request):
        if not (header := request.headers.get("PAYMENT-SIGNATURE")):
            return payment_required(challenge)
        sale = SimpleNamespace(
            payment=json.loads(base64.b64decode(header)),
            nth=2,
            settle=lambda: None,
            challenge=lambda **more: (402, payment_required(challenge | more).headers, {}),
        )
        if "hang_up" in paid.__name__:
            return await hang(request)
        status, headers, body = paid(sale)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **headers}
        body = body[: headers.pop("Content-Length", None)]
        return web.Response(status=status, headers=headers, body=body)

    return handle


async def test_without_a_node_it_pays_once_asks_only_the_seller_and_says_what_is_unknown(
    stage, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own = stage.economy.wallet_address  # a seller may well pay itself
    honest = shop(Terms(case_url("honest"), pay_to=own), GOODS)
    asked, send = [], stage.web.transport.handle_async_request
    stage.web.transport.handle_async_request = lambda r: asked.append(r.url.host) or send(r)
    checked = await stage.check(stage.sell(honest))
    paid = checked.paid
    assert (checked.ok, paid.outcome, paid.outcome_if_settled) == (True, "pending", "delivered")
    assert (paid.l2, paid.claimed_transaction) == (
        "conform",
        honest.paywall.receipts[0]["transaction"],
    )
    assert any("Whether the money moved" in sentence for sentence in checked.unknown)
    assert (set(asked), len(honest.paywall.payments)) == ({"honest.paid.test"}, 1)
    assert list(tmp_path.iterdir()) == []


async def test_terms_that_are_misplaced_or_misspelt_are_named_where_they_are(stage):
    right = Terms("https://odd.test/").challenge()
    [offer] = right["accepts"]
    sellers = {
        "unencoded": behaviours.answers(402, {}, {"PAYMENT-REQUIRED": json.dumps(right)}),
        "wrapped": behaviours.answers(402, {"detail": right}),
        "number": behaviours.challenges(right | {"accepts": [offer | {"amount": 1000}]}),
        "short_name": behaviours.challenges(right | {"accepts": [offer | {"network": "base"}]}),
        "version": behaviours.challenges(right | {"x402Version": 3}),
    }
    mounted = {n: Seller(f"https://odd.test/{n}", handler) for n, handler in sellers.items()}
    assert misfits(await stage.all(mounted, pay=False), MISPLACED) == {}


async def test_a_seller_is_checked_and_paid_on_the_network_that_it_offers(stage):
    sepolia, solana = await stage.economy.add_chain(BASE_SEPOLIA), await stage.economy.add_solana()
    rehearsing = stage.sell(shop(Terms(case_url("rehearsing"), **BASE_SEPOLIA.terms()), GOODS))
    on_solana = stage.sell(shop(solana.terms(Terms(case_url("solana"))), GOODS))
    evm, svm = EvmChain.wallet(stage.economy.wallet_key), kind_of(SOLANA).wallet(solana.wallet_key)
    for url, wallet, node in ((rehearsing, evm, sepolia), (on_solana, svm, solana)):
        assert (await stage.check(url, pay=False)).ok
        asked = Asked(url, CAP, wallet=wallet, rpc_url=node.rpc_url)
        checked = await check_seller(asked, stage.web.transport)
        assert (checked.ok, checked.paid.outcome) == (True, "delivered")
    refused = await stage.check(rehearsing, pay=False, network=BASE)
    assert [finding.code for finding in refused.findings] == ["unsupported_network"]
    with pytest.raises(UsageError, match="--network solana"):
        await stage.check(on_solana)


async def test_the_observatorys_own_wallet_is_not_spent_outside_its_ledger(
    stage, deployment, monkeypatch
):
    await deployment.ledger.append(WalletEnrolled(stage.economy.wallet_address.lower(), BASE, 0))
    honest = shop(Terms(case_url("honest")), GOODS)
    monkeypatch.setenv(KEY_VARIABLE, stage.economy.wallet_key)
    monkeypatch.setenv("PROBELOG_DATA", str(deployment.folder))
    done = await probelog("check", stage.web.direct_url(stage.sell(honest)), "--pay")
    assert (done.returncode, "another wallet" in done.stderr) == (2, True)
    assert honest.paywall.payments == []


async def test_show_names_the_field_too(stage, tmp_path):
    terms = Terms("https://shop.test/a", amount="$0.01")
    url = stage.web.direct_url(stage.web.mount(Seller(terms.url, behaviours.paywall(terms))).url)
    settings = f'[network]\nallow = ["127.0.0.0/8"]\ncontrol_urls = ["{stage.web.control_url}"]'
    async with new_deployment(tmp_path, settings):
        await probelog("probe", url, "--public", "--data", tmp_path)
        shown = await probelog("show", url, "--data", tmp_path)
    assert 'Field     accepts[0].amount\n  Found     "$0.01"' in shown.stdout


async def test_a_price_over_the_cap_is_not_paid_and_another_host_is_not_contacted(stage):
    dear = shop(Terms(case_url("dear"), amount=str(CAP + 1)), GOODS)
    moved = stage.web.mount(Seller("https://old.test/a", behaviours.redirects(stage.sell(dear))))
    checked = {"moved": await stage.check(moved.url)}
    assert stage.web.received(dear.url) == []
    checked["dear"] = await stage.check(dear.url)
    expected = {"moved": "redirected Location dear.paid.test", "dear": "over_cap amount 0.250001"}
    assert (misfits(checked, expected), dear.paywall.payments) == ({}, [])


async def test_the_command_posts_a_typed_body_to_localhost_and_fails_a_wrong_shape(
    stage, tmp_path, monkeypatch
):
    drifted = shop(Terms(case_url("tea"), method="POST"), GOODS)
    drifted.gate = lambda paywall: behaviours.only("POST", behaviours.requires("q", paywall))
    drifted.paywall.conduct = shop(Terms(drifted.url), GOODS | {"answer": 42}).paywall.conduct
    url = stage.web.direct_url(stage.sell(drifted)).replace("http://127.0.0.1", "localhost")
    monkeypatch.setenv(KEY_VARIABLE, stage.economy.wallet_key)

    bare = await probelog("check", url, cwd=tmp_path)
    assert (bare.returncode, "400 to POST" in bare.stdout, "--body" in bare.stdout) == (
        1,
        True,
        True,
    )
    typed = await probelog("check", f'"{url}"', "--body", '{"q": "tea"}', "--json", cwd=tmp_path)
    assert (typed.returncode, typed.json["priceUsdc"], typed.json["paid"]) == (0, "0.001", None)
    assert drifted.paywall.payments == []
    paid = await probelog("check", url, "-d", '{"q": "tea"}', "--pay", cwd=tmp_path)
    assert paid.returncode == 1
    assert "Field     $.answer\n  Found     number\n  Expected  string" in paid.stdout
    assert json.loads(stage.web.received(drifted.url)[-1].body) == {"q": "tea"}
    assert usdc.outflow(stage.economy.chain, stage.economy.wallet_address) == 1000
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--pay"], KEY_VARIABLE),
        (["--body", "{q: 1}"], "--body is not JSON"),
        (["--method", "DELETE"], "only GET and POST"),
        (["--max-price", "-1"], "--max-price"),
        (["--listing", "absent.json"], "absent.json"),
    ],
)
async def test_bad_options_are_refused_by_name_before_any_request(options, named):
    async with open_web() as hosts:
        done = await probelog("check", hosts.control_url, *options)
        assert (done.returncode, named in done.stderr, len(hosts.log)) == (2, True, 0)
