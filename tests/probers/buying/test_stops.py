"""Buying stops while a payment could not be resolved or recorded, and resumes by itself."""

import os
import shutil
from dataclasses import replace

import pytest
from aiohttp import web

from ledger.events.blocklists import SanctionsChanged
from ledger.events.payments import PaymentAnswered, PaymentAuthorized
from probelog.service.health import health_of
from probers.buying.evm import EvmChain
from probers.buying.stops import MIB, ClockSkewed, DiskShort, SanctionsUnread, Unresolvable
from probers.chain.errors import ChainUnreadable
from sandbox.chain.providers import PROVIDERS
from sandbox.market import conduct
from sandbox.market.cases import GOODS
from tests.markets import DAY_S, honest_shop, open_market


async def stop_of(market):
    """The cause that health gives, which must then be degraded."""
    await market.deployment.projections.catch_up()
    health = await health_of(market.deployment)
    if stopped := health.buying.stopped:
        assert f"Buying has stopped. {stopped.reason}" in health.overdue
    return stopped and stopped.cause


def jump_our_clock(market, seconds):
    market.economy.chain.lag_s += seconds
    market.traveller.shift(seconds)


@pytest.fixture
def leave_free(monkeypatch):
    usage = shutil.disk_usage(".")
    return lambda mib: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=mib * MIB)
    )


async def test_case_74_a_clock_that_is_a_day_out_signs_nothing_until_it_is_right(tmp_path):
    async with open_market(tmp_path / "data", 'daily_budget_usdc = "0.002"') as market:
        await market.stock([honest_shop("a")])
        await market.buy("a")
        for jump_s, way in ((DAY_S, "ahead"), (-120, "behind")):
            jump_our_clock(market, jump_s)
            with pytest.raises(ClockSkewed, match=way):
                await market.buy("a")
            assert await stop_of(market) == "clock"
            jump_our_clock(market, -jump_s)
        assert (await market.buy("a")).authorized == 1
        assert (await stop_of(market), market.outflow()) == (None, 2000)


async def test_a_jump_in_mid_run_stops_it_and_the_misdated_ledger_frees_no_budget(tmp_path):
    async with open_market(tmp_path / "data", "concurrency = 1") as market:

        async def during_a_jump(sale):
            answer = await conduct.delivers(GOODS)(sale)
            jump_our_clock(market, DAY_S)
            return answer

        await market.stock([honest_shop("a", during_a_jump), honest_shop("b")])
        with pytest.raises(ClockSkewed, match="ahead"):
            await market.buy("a", "b")
        assert [answer.status for answer in await market.events(PaymentAnswered)] == [200]
        jump_our_clock(market, -DAY_S)
        with pytest.raises(ClockSkewed, match="another day's budget"):
            await market.buy("b")
        market.traveller.shift(DAY_S)
        assert (await market.buy("b")).authorized == 1


async def test_a_signature_made_during_a_brief_jump_never_leaves(market, monkeypatch):
    sign, shop = EvmChain.sign, honest_shop("a")

    async def sign_a_day_ahead(*arguments):
        jump_our_clock(market, DAY_S)
        payment = await sign(*arguments)
        jump_our_clock(market, -DAY_S)
        return payment

    await market.stock([shop])
    monkeypatch.setattr(EvmChain, "sign", sign_a_day_ahead)
    with pytest.raises(ClockSkewed, match="ahead"):
        await market.buy()
    assert not shop.paywall.payments
    assert not await market.events(PaymentAuthorized)


async def test_case_95_no_room_no_payment_even_in_mid_run(tmp_path, leave_free):
    async with open_market(tmp_path / "data", "concurrency = 1") as market:

        async def as_the_disk_fills(sale):
            leave_free(100)
            return await conduct.delivers(GOODS)(sale)

        await market.stock([honest_shop("a", as_the_disk_fills), honest_shop("b")])
        for _ in range(2):
            with pytest.raises(DiskShort, match="100 MiB free"):
                await market.buy("a", "b")
        assert (await stop_of(market), market.outflow()) == ("disk", 1000)
        assert len(await market.events(PaymentAnswered)) == 1
        leave_free(1000)
        assert (await market.buy("b")).authorized == 1
        assert await stop_of(market) is None


async def test_nothing_is_signed_before_the_first_sanctions_list_is_loaded(tmp_path):
    settings = '[counterparties]\nsanctions_url = "https://ofac.test/SDN.XML"'
    async with open_market(tmp_path / "data", settings) as market:
        await market.stock([honest_shop("a")])
        with pytest.raises(SanctionsUnread):
            await market.buy("a")
        assert not await market.events(PaymentAuthorized)
        await market.deployment.ledger.append(
            SanctionsChanged("ofac", "00" * 32, ("0x" + "a1" * 20,), ())
        )
        assert (await market.buy("a")).authorized == 1


async def test_a_provider_that_could_resolve_nothing_gets_no_signature(market):
    await market.stock([honest_shop("a")])
    await market.buy()
    rpc = market.economy.rpc
    rpc.act_as(replace(PROVIDERS["archive"], blocks_kept_s=1))  # it has only the head
    market.traveller.shift(30)
    with pytest.raises(Unresolvable, match="No provider"):
        await market.buy("a")
    assert (await stop_of(market), market.outflow()) == ("chain", 1000)
    rpc.act_as("no_logs")
    assert (await market.buy("a")).authorized == 1
    assert await stop_of(market) is None


async def test_a_payment_unreadable_ten_minutes_past_its_expiry_stops_buying(market, monkeypatch):
    await market.stock([honest_shop("a")])
    await market.buy()
    [signed] = await market.events(PaymentAuthorized)
    rpc, dispatch = market.economy.rpc, market.economy.rpc._dispatch

    def fails_on_that_nonce(method, params):
        if signed.nonce[2:] in str(params):
            raise web.HTTPServiceUnavailable
        return dispatch(method, params)

    with monkeypatch.context() as patched:
        patched.setattr(rpc, "_dispatch", fails_on_that_nonce)
        market.traveller.move_to(signed.valid_before + 570)
        assert (await market.buy("a")).authorized == 1
        market.traveller.shift(60)
        with pytest.raises(Unresolvable, match="A payment expired"):
            await market.buy("a")
        assert await stop_of(market) == "chain"
    assert (await market.buy("a")).authorized == 1
    assert await stop_of(market) is None
    rpc.faults.down = True
    with pytest.raises(ChainUnreadable):
        await market.buy("a")
    assert await stop_of(market) == "chain"


@pytest.mark.parametrize("provider", ["archive", "shallow_state"])
async def test_no_seller_can_stop_buying_by_leaving_a_payment_hard_to_resolve(tmp_path, provider):
    def naming(transaction, settles):
        return conduct.claims_transaction(GOODS, lambda: transaction, settles=settles)

    tries = {
        "silent": conduct.gives_no_receipt(GOODS),
        "unsettled": conduct.never_settles(GOODS),
        "unknown": naming("0x" + "77" * 32, True),
        "unknown-unsettled": naming("0x" + "77" * 32, False),
        "malformed": naming("0x" + "z" * 5000, True),
    }
    async with open_market(tmp_path / "data", provider=provider) as market:
        await market.stock([honest_shop("honest"), *map(honest_shop, tries, tries.values())])
        for name in tries:
            assert (await market.buy(name)).authorized == 1
            market.traveller.shift(2000)
            assert (await market.buy("honest")).authorized == 1
            assert await stop_of(market) is None
            assert (await market.reconcile(10)).pending == 0


async def test_no_seller_can_fill_the_disk_with_large_answers(market, leave_free):
    bulk = conduct.delivers(GOODS | {"padding": os.urandom(100_000).hex()})
    await market.stock([honest_shop("bulk", bulk), honest_shop("small")])
    await market.buy("bulk")
    leave_free(2000)
    await market.buy("bulk")
    await market.buy("small")
    await market.reconcile()
    assert [bool(e.body) for e in await market.events(PaymentAnswered)] == [True, False, True]
    assert await market.outcomes("bulk") == ["delivered"] * 2
