"""The official x402 client pays real sellers on the sandbox's chain, behind the guard.

test_cases.py has the rules, one by one.
"""

import asyncio
import gzip
import json
from functools import partial

import httpx
import pytest
from x402 import x402Client, x402ClientSync
from x402.http.clients.httpx import PaymentError, x402AsyncTransport
from x402.mechanisms.evm.exact import register_exact_evm_client
from x402.schemas import RecoveredResponseResult

from api.pages import wording
from ledger.clock import wall_clock
from probelog.audit.run import Options, audit_log
from probelog_client import (
    AsyncProbelog,
    AsyncSpendGuard,
    PaymentDenied,
    Policy,
    Probelog,
    ProbelogError,
    SpendGuard,
    async_paying_client,
    paying_client,
)
from probelog_client.paying import signer_of
from projections.rules.networks import SOLANA
from sandbox.chain import usdc
from sandbox.terms import challenge_header
from tests.api.clients import free_port
from tests.clients.sellers import GOODS, THIEF, official_payer
from tests.deployments import listed, probed

pytestmark = pytest.mark.asyncio(loop_scope="module")

SOLANA_USDC = "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"


async def pay_async(scene, way, url, oracle_url):
    payer = official_payer(scene.economy.wallet_key)
    async with AsyncProbelog(oracle_url, key=scene.key) as oracle:
        guard = AsyncSpendGuard(oracle)
        if way == "client":
            web = guard.client(payer, mounts={"all://": httpx.AsyncHTTPTransport()})
        else:
            web = httpx.AsyncClient(transport=x402AsyncTransport(payer, guard.transport()))
        async with web:
            try:
                return payer, (await web.get(url, timeout=60)).json()
            except PaymentDenied as error:
                return payer, error


def pay_sync(scene, way, url, oracle_url):
    payer = official_payer(scene.economy.wallet_key, x402ClientSync)
    with (
        Probelog(oracle_url, key=scene.key) as oracle,
        SpendGuard(oracle).client(payer, mounts={"all://": httpx.HTTPTransport()}) as web,
    ):
        try:
            return payer, web.get(url, timeout=60).json()
        except PaymentDenied as error:
            return payer, error


@pytest.fixture(params=["async client", "async transport", "sync client"])
def buy(request, scene):
    """Gives the goods or the denial, and what left the wallet."""
    flavour, way = request.param.split()

    async def bought(name, oracle_url=scene.url):
        economy, arguments = scene.economy, (scene, way, scene.urls[name], oracle_url)
        before = usdc.balance(economy.chain, economy.wallet_address)
        payer, result = await (
            pay_async(*arguments) if flavour == "async" else asyncio.to_thread(pay_sync, *arguments)
        )
        if isinstance(result, PaymentDenied):
            assert payer.signed == scene.shops[name].paywall.payments == []
            result = (result.code, *result.reasons)
        return result, before - usdc.balance(economy.chain, economy.wallet_address)

    return bought


@pytest.mark.parametrize("seller", ["gold", "gold_v1"])
async def test_an_agent_buys_from_a_gold_seller(buy, seller):
    assert await buy(seller) == (GOODS, 1000)


async def test_it_is_stopped_at_an_avoid_seller(buy):
    assert await buy("avoid") == (("block", "tier_avoid", "paid_undelivered"), 0)


@pytest.mark.parametrize("seller", ["gold", "gold_v1"])
async def test_it_is_stopped_at_a_gold_seller_whose_payee_was_swapped(buy, scene, seller):
    scene.shops[seller].paywall.pay_to(THIEF)
    assert await buy(seller) == (("warn", "payto_unseen"), 0)


async def test_it_is_stopped_at_a_cheat_whose_challenge_names_a_gold_seller(buy, scene):
    scene.shops["cheat"].paywall.challenge["resource"] = {"url": scene.urls["gold"]}
    assert await buy("cheat") == (("warn", "no_recent_delivery"), 0)


async def test_it_is_stopped_while_the_oracle_is_down(buy):
    assert await buy("gold", f"http://127.0.0.1:{free_port()}") == (("unreachable",), 0)


async def test_the_price_judged_is_the_one_that_the_payer_would_sign(buy, scene):
    [offer] = scene.shops["gold_v1"].paywall.challenge["accepts"]
    offer |= {"amount": offer.pop("maxAmountRequired"), "max_amount_required": "900000"}
    assert await buy("gold_v1") == (("unreadable",), 0)


@pytest.mark.parametrize("seller", ["gold", "gold_v1"])
async def test_the_payer_is_steered_past_a_decoy_and_a_second_network(buy, scene, seller):
    [offer] = accepts = scene.shops[seller].paywall.challenge["accepts"]
    accepts[:0] = [offer | {"payTo": THIEF}, offer | {"network": "solana"}]
    assert await buy(seller) == (GOODS, 1000)
    assert usdc.balance(scene.economy.chain, THIEF) == 0


class Relay(httpx.AsyncBaseTransport):
    """Stands before the real oracle. `change` makes the response from the real one."""

    def __init__(self, change=lambda response: response):
        self.change, self.requests, self._inner = change, [], httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request):
        self.requests.append(request)
        response = await self._inner.handle_async_request(request)
        await response.aread()
        return self.change(response)

    async def aclose(self):
        await self._inner.aclose()


def offers_of(scene, name="gold", **changes):
    return [scene.shops[name].paywall.challenge["accepts"][0] | changes]


async def test_a_denial_gives_reasons_in_words_and_a_better_service(scene):
    async with AsyncProbelog(scene.url, key=scene.key) as oracle:
        with pytest.raises(PaymentDenied) as denied:
            await AsyncSpendGuard(oracle).steer(scene.urls["avoid"], offers_of(scene, "avoid"))
    assert wording.DECISION["paid_undelivered"].meaning in str(denied.value)
    assert denied.value.alternative in (scene.urls["gold"], scene.urls["gold_v1"])


async def test_a_policy_can_try_a_new_endpoint_of_a_seller_that_delivers(scene):
    scene.shops["young"].paywall.pay_to(offers_of(scene)[0]["payTo"])
    policy = Policy(accept_warn={"seller_delivers": 0.001})
    async with async_paying_client(scene.economy.wallet_key, scene.url, scene.key, policy) as web:
        assert (await web.get(scene.urls["young"])).json() == GOODS
        with pytest.raises(PaymentDenied, match="no_recent_delivery"):
            await web.get(scene.urls["cheat"])


async def test_a_first_payment_costs_one_request_without_the_query_and_a_repeat_none(scene):
    relay, url = Relay(), scene.urls["gold"]
    async with (
        AsyncProbelog(scene.url, key=scene.key, http=httpx.AsyncClient(transport=relay)) as oracle,
        AsyncSpendGuard(oracle).client(official_payer(scene.economy.wallet_key)) as web,
    ):
        for query in ("?key=secret", "?key=other"):
            assert (await web.get(url + query, timeout=60)).json() == GOODS
    assert [json.loads(request.content)["url"] for request in relay.requests] == [url]


async def test_an_oracle_that_drips_its_answer_is_given_up(scene):
    async def drops():
        while True:
            await asyncio.sleep(0.01)
            yield b" "

    slow = httpx.MockTransport(lambda _: httpx.Response(200, content=drops()))
    http = httpx.AsyncClient(transport=slow)
    async with AsyncProbelog(scene.url, key=scene.key, timeout_s=0.05, http=http) as oracle:
        with pytest.raises(PaymentDenied, match="unreachable"):
            await AsyncSpendGuard(oracle).check(scene.urls["gold"], offers_of(scene))


async def test_an_oracle_that_floods_is_given_up(scene):
    async def flood():
        for _ in range(100):
            yield bytes(2**20)
        pytest.fail("all of it was read")

    endless = httpx.MockTransport(lambda _: httpx.Response(200, content=flood()))
    http = httpx.AsyncClient(transport=endless)
    async with AsyncProbelog(scene.url, key=scene.key, http=http) as oracle:
        with pytest.raises(PaymentDenied, match="unreachable"):
            await AsyncSpendGuard(oracle).check(scene.urls["gold"], offers_of(scene))


def taking_anything(scene, paid_status=200):
    """A seller on gold's terms, with no chain behind it."""
    terms = challenge_header(scene.shops["gold"].paywall.challenge)
    return httpx.MockTransport(
        lambda r: httpx.Response(
            paid_status if "payment-signature" in r.headers else 402, headers=terms
        )
    )


@pytest.mark.parametrize("cap", ["max_per_host", "max_per_day"])
@pytest.mark.parametrize("kind", [x402Client, x402ClientSync])
async def test_caps_hold_among_tasks_and_threads(scene, kind, cap):
    payer, url = official_payer(scene.economy.wallet_key, kind), scene.urls["gold"]
    given = (payer, scene.url, scene.key, Policy(**{cap: 0.003}))
    if kind is x402Client:
        async with async_paying_client(*given, transport=taking_anything(scene)) as web:
            got = await asyncio.gather(*(web.get(url) for _ in range(12)), return_exceptions=True)
    else:
        with paying_client(*given, transport=taking_anything(scene)) as web:
            calls = (asyncio.to_thread(web.get, url) for _ in range(12))
            got = await asyncio.gather(*calls, return_exceptions=True)
    assert len(payer.signed) == 3
    assert sum(isinstance(one, PaymentDenied) and one.code.endswith("_cap") for one in got) == 9


async def test_each_payment_that_leaves_counts_once_and_nothing_else_does(scene):
    payer, url, policy = x402Client(), scene.urls["gold"], Policy(max_per_day=0.002)
    declining = taking_anything(scene, paid_status=402)
    async with async_paying_client(payer, scene.url, scene.key, policy, transport=declining) as web:
        for _ in range(3):
            with pytest.raises(PaymentError, match="registered schemes"):
                await web.get(url)
        register_exact_evm_client(payer, signer_of(scene.economy.wallet_key))
        assert (await web.get(url)).status_code == 402
        payer.on_payment_response(lambda _: RecoveredResponseResult())
        with pytest.raises(PaymentDenied, match=r"0\.002 USDC is spent"):
            await web.get(url)


@pytest.mark.parametrize("kind", [x402Client, x402ClientSync])
async def test_a_redirect_after_a_payment_is_followed_and_never_paid_again(scene, kind):
    terms, url = challenge_header(scene.shops["gold"].paywall.challenge), scene.urls["gold"]

    def seller(request):
        if "payment-signature" in request.headers:
            return httpx.Response(307, headers={"Location": request.url.params["then"]})
        return httpx.Response(200 if request.url.path == "/goods" else 402, headers=terms)

    payer = official_payer(scene.economy.wallet_key, kind)
    make = async_paying_client if kind is x402Client else paying_client
    options = {"transport": httpx.MockTransport(seller), "follow_redirects": True}
    web = make(payer, scene.url, scene.key, **options)
    get = web.get if kind is x402Client else partial(asyncio.to_thread, web.get)
    assert (await get(f"{url}?then=/goods")).status_code == 200
    with pytest.raises(PaymentDenied, match="already_paid"):
        await get(url, params={"then": f"{url}?then=/goods"})
    assert len(payer.signed) == 2
    await (web.aclose() if kind is x402Client else asyncio.to_thread(web.close))


async def test_a_wallet_key_is_told_why_it_may_not_pay_though_an_offer_on_solana_passes(scene):
    [offer] = accepts = scene.shops["gold"].paywall.challenge["accepts"]
    accepts[:] = [offer | {"amount": "1000001"}, offer | {"network": SOLANA, "asset": SOLANA_USDC}]
    given = (scene.economy.wallet_key, scene.url, scene.key, Policy(allow_warn=True))
    async with async_paying_client(*given) as web:
        with pytest.raises(PaymentDenied, match="payment_cap"):
            await web.get(scene.urls["gold"])


async def test_the_paying_client_has_caps_that_a_policy_does_not_drop(scene):
    scene.shops["gold"].paywall.challenge["accepts"][0]["amount"] = "1000001"
    given = (scene.economy.wallet_key, scene.url, scene.key, Policy(allow_warn=True))
    async with async_paying_client(*given) as web:
        with pytest.raises(PaymentDenied, match="is over the cap of 1 for"):
            await web.get(scene.urls["gold"])


SEARCH = "https://tools.test/search"
TRACKED = {SEARCH: 200, f"{SEARCH}?tool=other": 500, f"{SEARCH}?tool=news&v=2": 200}


async def test_listings_are_told_apart_by_query_and_the_oracle_learns_no_other(scene, tmp_path):
    search, offer = SEARCH, offers_of(scene)[0]
    events = [make(url, wall_clock()) for url in TRACKED for make in (listed, probed)]
    await scene.deployment.ledger.append(*events)
    await scene.deployment.projections.catch_up()
    kept = []
    relay = Relay(lambda real: kept.append(real.json()) or real)
    http = httpx.AsyncClient(transport=relay)
    async with AsyncProbelog(scene.url, key=scene.key, http=http) as oracle:
        for query, expected in {
            "": ("ALLOW", "gold"),
            "?q=secret": ("ALLOW", "gold"),
            "?tool=other": ("BLOCK", "avoid"),
            "?q=secret&TOOL=%6Fther": ("BLOCK", "avoid"),
            "?v=2&key=secret&tool=news": ("ALLOW", "gold"),
            "?tool=secret": ("BLOCK", "unrated"),
            "?tool=news&v=2&tool=other": ("BLOCK", "unrated"),
        }.items():
            decision = await oracle.decision(search + query)
            assert (decision.recommendation, decision.tier) == expected, query
        assert decision.reasons[0] == "ambiguous_endpoint"
        assert {request.url.params["url"] for request in relay.requests} == set(TRACKED)
        assert (await oracle.score(f"{search}?tool=other&q=secret")).tier == "avoid"
        assert await oracle.tier(f"{search}?tool=secret") is None
        with pytest.raises(PaymentDenied, match="block"):
            await AsyncSpendGuard(oracle).check(f"{search}?tool=other", [offer])
    assert "secret" not in str([(request.url, request.content) for request in relay.requests])
    (saved := tmp_path / "saved.json").write_text(json.dumps(kept[1]))
    assert kept[1]["listings"] == sorted(TRACKED)
    replay = (await audit_log(scene.url, Options(scorecards=[saved])))["replay"]
    assert replay.status == "passed", replay.reason


async def test_a_proxy_from_the_environment_is_used_beneath_the_guard(scene, monkeypatch):
    asked = []

    async def proxy(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 402 Pay\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with (
        await asyncio.start_server(proxy, "127.0.0.1") as server,
        AsyncProbelog(scene.url, key=scene.key) as oracle,
    ):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with AsyncSpendGuard(oracle).client() as web:
            with pytest.raises(PaymentDenied, match="0 offers"):
                await web.get(scene.urls["gold"])
    assert asked[0].startswith(f"GET {scene.urls['gold']} ".encode())


async def test_a_huge_challenge_is_denied_unread_and_a_packed_one_is_judged(scene):
    async def get(chunks, coding=None):
        async def body():
            for chunk in chunks:
                yield chunk

        headers = {"Content-Encoding": coding} if coding else {}
        seller = httpx.MockTransport(lambda _: httpx.Response(402, headers=headers, content=body()))
        async with guard.client(transport=seller) as web:
            return await web.get(scene.urls["gold"])

    good = {"accepts": offers_of(scene)}
    bad = json.dumps({"accepts": offers_of(scene, payTo=THIEF)})
    bomb = gzip.compress(b" " * 20_000_000)
    async with AsyncProbelog(scene.url, key=scene.key) as oracle:
        guard = AsyncSpendGuard(oracle)
        assert (await get([gzip.compress(json.dumps(good).encode())], "gzip")).json() == good
        for chunks, coding, cause in (
            (iter(lambda: b" " * 65536, None), None, "is over"),
            ([bomb], "gzip", "is over"),
            ([gzip.compress(bomb)], "gzip, gzip", "more than once"),
            ([b"not gzip"], "gzip", "decompressed"),
            ([gzip.compress(bad.encode())], "gzip", "payto_unseen"),
            *(
                ([bad.encode(as_)], None, "payto_unseen")
                for as_ in ("utf-8-sig", "utf-16", "utf-32")
            ),
        ):
            with pytest.raises(PaymentDenied, match=cause):
                await get(chunks, coding)


async def test_a_guard_that_could_not_guard_is_refused(scene):
    for build, cause in (
        (lambda: SpendGuard(AsyncProbelog(scene.url, key=scene.key)), "needs a Probelog"),
        (lambda: SpendGuard(Probelog(scene.url)), "needs key="),
        (lambda: Probelog(scene.url, key=scene.log_key), "not an Ed25519"),
        (lambda: Probelog("probelog.test"), "must begin with http"),
        (lambda: Policy(min_tier="silver"), "min_tier"),
        (lambda: Policy(max_per_day="$5"), "max_per_day must be an amount"),
        (lambda: Policy(max_payment=float("nan")), "max_payment must be an amount"),
        (lambda: Policy(accept_warn=["seller_delivers"]), "must give prices"),
        (lambda: paying_client("0xsecret", scene.url, scene.key), "^The wallet key must be"),
    ):
        with pytest.raises(ProbelogError, match=cause):
            build()
