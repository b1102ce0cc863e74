"""The money path on each kind of provider that the sandbox can play."""

from dataclasses import replace

import pytest
from eth_hash.auto import keccak

from ledger.events.payments import PaymentAuthorized, PaymentExpired, PaymentSettled, PaymentUsed
from probelog.jobs.reconcile import reconcile_payments
from probelog.wiring import open_base
from probers.chain.errors import ChainUnreadable, NoLogs
from probers.chain.nonces import Authorization, find_use, payments_of
from probers.chain.settlements import settlements_in
from probers.chain.survey import check_resolvable, survey
from projections.rules.networks import BASE_USDC
from sandbox.chain import usdc
from sandbox.chain.node import calldata
from sandbox.chain.providers import PROVIDERS
from sandbox.chain.wallet import address_bytes
from sandbox.market.economy import BUYER
from sandbox.terms import address_of
from tests.api.clients import api_client
from tests.markets import audit_payments, open_market
from tests.probers.chain.hurrying import hurried_market

BLIND = replace(PROVIDERS["no_logs"], state_kept_blocks=128)
OUTCOMES = {
    "honest": "delivered",
    "no_receipt": "delivered",
    "strangers_receipt": "delivered",
    "made_up_receipt": "delivered_unsettled",
}


def cancel(chain, nonce):
    kind = keccak(b"CancelAuthorization(address authorizer,bytes32 nonce)")
    message = keccak(kind + bytes(12) + address_bytes(BUYER.address) + nonce)
    domain = chain.call(BASE_USDC, calldata("DOMAIN_SEPARATOR()")).output
    signature = BUYER.sign_digest(keccak(b"\x19\x01" + domain + message))
    function = "cancelAuthorization(address,bytes32,uint8,bytes32,bytes32)"
    chain.transact(usdc.RELAYER, BASE_USDC, function, BUYER.address, nonce, *signature)


@pytest.mark.long
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_each_payment_ends_settled_or_expired_and_the_audit_says_what_it_saw(
    tmp_path, provider
):
    async with hurried_market(tmp_path / "data", provider, confirmations=12) as market:
        await market.stock_cases(*OUTCOMES)
        assert (await market.buy()).authorized == 4
        done = await market.reconcile()
        assert (done.settled, done.expired, done.pending, done.untraced) == (3, 1, 0, 0)
        assert {name: (await market.outcomes(name))[0] for name in OUTCOMES} == OUTCOMES
        assert (await market.spending()).settled_total == market.outflow()
        check, exit_code = await audit_payments(market.deployment)
    blind = provider in ("no_logs", "recent_logs")
    assert (check.status, exit_code) == (("not_checked", 3) if blind else ("passed", 0)), check


async def test_the_usual_purchase_needs_no_logs_and_waits_24_seconds(tmp_path):
    async with open_market(tmp_path / "data", confirmations=12) as market:
        await market.stock_cases("honest")
        await market.buy()
        assert (await market.reconcile(10)).pending == 1
        assert (await market.reconcile(15)).settled == 1
        assert "eth_getLogs" not in market.economy.rpc.calls


async def test_a_used_nonce_counts_at_once_and_its_transaction_is_filled_in_later(tmp_path):
    async with hurried_market(tmp_path / "data", BLIND) as market:
        rpc, deployment = market.economy.rpc, market.deployment
        await market.stock_cases("no_receipt")
        await market.buy()
        done = await market.reconcile()
        assert (done.settled, done.untraced) == (1, 1)
        [purchase] = await market.purchases("no_receipt")
        assert (purchase.outcome, purchase.tx_hash) == ("delivered", None)
        assert (await market.spending()).settled_total == market.outflow() > 0
        assert (await audit_payments(deployment))[1] == 3
        async with api_client(deployment) as client:
            page = await client.get(f"/ledger/{purchase.seq}")
        assert "Settled; its transaction was not found" in page.text

        rpc.act_as("archive")
        assert (await audit_payments(deployment))[0].counts["settled"] == 1
        rpc.calls.clear()
        assert (await market.reconcile(10)).traced == 0 == rpc.calls.total()
        assert (await market.reconcile(600)).traced == 1
        [purchase], [settled] = (
            await market.purchases("no_receipt"),
            await market.events(PaymentSettled),
        )
        assert (purchase.outcome, purchase.tx_hash) == ("delivered", settled.tx_hash)
        assert (await market.spending()).settled_total == market.outflow()
        assert (await audit_payments(deployment))[1] == 0


@pytest.mark.parametrize("provider", ["no_logs", BLIND], ids=["with state", "blind"])
async def test_a_nonce_that_we_canceled_blames_nobody_once_it_can_be_seen(tmp_path, provider):
    async with hurried_market(tmp_path / "data", provider) as market:
        await market.stock_cases("never_settles")
        await market.buy()
        [signed] = await market.events(PaymentAuthorized)
        cancel(market.economy.chain, bytes.fromhex(signed.nonce[2:]))
        await market.reconcile()
        market.economy.rpc.act_as("archive")
        if provider is BLIND:
            assert len(await market.events(PaymentUsed)) == 1
            assert "canceled" in (await audit_payments(market.deployment))[0].reason
            await reconcile_payments(market.deployment, trace_all=True)
        assert [e.canceled for e in await market.events(PaymentExpired)] == [True]
        assert await market.outcomes("never_settles") == ["inconclusive"]
        assert (await market.spending()).settled_total == 0
        assert (await audit_payments(market.deployment))[1] == 0


@pytest.mark.parametrize("provider", ["no_logs", "shallow_state", BLIND])
async def test_a_wallet_that_was_short_for_a_while_blames_nobody(tmp_path, provider):
    async with hurried_market(tmp_path / "data", provider, funds=1000) as market:
        await market.stock_cases("never_settles")
        await market.buy()
        usdc.transfer(market.economy.chain, BUYER, address_of("treasury"), 1000)
        market.traveller.shift(20)
        usdc.mint(market.economy.chain, BUYER.address, 5000)
        await market.reconcile(1000)
        assert await market.outcomes("never_settles") == ["inconclusive"]


async def test_what_one_provider_cannot_answer_the_next_does(tmp_path):
    async with hurried_market(tmp_path / "data", ["archive", BLIND, "shallow_state"]) as market:
        market.rpcs[0].faults.down = True
        await market.stock_cases("no_receipt")
        await market.buy()
        done = await market.reconcile()
        assert (done.settled, done.untraced) == (1, 0)
        assert (await audit_payments(market.deployment))[1] == 0
        async with open_base(market.deployment) as chain:
            down, blind, shallow = await survey(chain)
            await check_resolvable(chain)
            for rpc in market.rpcs:
                rpc.failing_methods = {"eth_call"}
            with pytest.raises(ChainUnreadable, match="RPC 2 refused eth_call"):
                await check_resolvable(chain)
    assert "RPC 1 answered eth_chainId with HTTP 503" in down.summary
    assert (blind.problem, blind.log_blocks, blind.state_s) == (None, 0, 0)
    assert (shallow.log_blocks, shallow.logs_s) == (10_000, 30 * 86_400)


@pytest.mark.parametrize(("provider", "limit"), [("range_5", 5), ("range_1000", 1000)])
async def test_a_providers_range_is_remembered_from_one_run_to_the_next(tmp_path, provider, limit):
    async with open_market(tmp_path / "data", provider=provider) as market:
        for expected in (10_000, limit):
            async with open_base(market.deployment) as chain:
                assert await chain.log_blocks() == expected
                assert (await survey(chain))[0].log_blocks == limit


@pytest.mark.parametrize("provider", ["no_logs", "shallow_state"])
async def test_a_payment_is_found_minutes_below_the_block_of_its_signing(tmp_path, provider):
    async with hurried_market(tmp_path / "data", provider) as market:
        mined = usdc.pay(market.economy.chain, BUYER, address_of("x"), 1)
        market.traveller.shift(500)  # 2,500 blocks, as after a deep reorganisation
        async with open_base(market.deployment) as chain:
            [paid], head = settlements_in(await chain.receipt(mined.hash)), await chain.head()
            signed = Authorization(paid.payer, paid.nonce, head.time, head.time + 60, head.number)
            assert (await find_use(chain, signed, head)).tx_hash == mined.hash


@pytest.mark.parametrize("batches", [True, False])
async def test_a_node_that_lags_hides_no_payment_near_the_head(tmp_path, batches):
    uneven = replace(PROVIDERS["uneven"], batches=batches)
    async with hurried_market(tmp_path / "data", uneven) as market:
        first, paid = market.economy.chain.head().number, []
        for amount in range(1, 6):
            paid.append(usdc.pay(market.economy.chain, BUYER, address_of("x"), amount).hash)
            async with open_base(market.deployment) as chain:
                assert [p.tx_hash async for p in payments_of(chain, BUYER.address, first)] == paid
        market.economy.rpc.act_as("no_logs")
        with pytest.raises(NoLogs):
            async with open_base(market.deployment) as chain:
                await anext(payments_of(chain, BUYER.address, first))
