"""The audit and a restore, against the wallet's history on Solana."""

import sys

import pytest
from msgspec.structs import replace

from ledger.events.admissions import PaymentAdmitted
from ledger.events.payments import (
    PaymentAuthorized,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentSettled,
)
from probers.buying.stops import LedgerIncomplete
from sandbox.solana import cluster, rpc, usdc
from sandbox.solana.market import BUYER
from tests.markets import audit_payments, rewritten
from tests.probelog.test_admitting import backed_up, restored
from tests.solana_markets import MADE_UP_TRANSACTION, open_solana_market


@pytest.fixture
async def bought(market):
    await market.stock_cases("honest", "no_receipt", "never_settles")
    await market.buy("honest", "no_receipt", "never_settles")
    await market.reconcile()
    return market


@pytest.mark.parametrize(
    "some",
    [slice(2), pytest.param(slice(2, None), marks=pytest.mark.long)],
    ids=["left out or invented", "the rest"],
)
async def test_each_lie_about_a_solana_payment_fails_the_audit(bought, tmp_path, some):
    chain, kept = bought.solana.cluster, usdc.ISSUER.pubkey()
    usdc.give_sol(chain, BUYER.pubkey())
    usdc.mint(chain, kept, 0)
    assert not usdc.transfer(chain, BUYER, kept, 5000).error  # a withdrawal is no payment
    bought.traveller.shift(20)
    await bought.buy("honest")
    await bought.reconcile()
    check, exit_code = await audit_payments(bought.deployment)
    counted = [
        check.counts[name] for name in ("settled", "used_on_chain", "expired", "not_checked")
    ]
    assert (check.status, exit_code, counted) == ("passed", 0, [3, 3, 1, 0])

    [paid], [unpaid] = (
        await bought.events(PaymentSettled, "no_receipt"),
        await bought.events(PaymentExpired),
    )
    [signed] = await bought.events(PaymentAuthorized, "never_settles")
    where = (paid.block_number, paid.block_time)

    def settled_in(tx_id):
        return {
            unpaid: PaymentSettled(
                unpaid.url, unpaid.nonce, unpaid.observed_at, tx_id, *where, "1000"
            )
        }

    early = cluster.block_by(signed.block_number + 100)
    hidden = PaymentExpiredV2(
        paid.url, paid.nonce, paid.observed_at, unpaid.block_number, unpaid.block_time
    )
    lies = [
        (
            dict.fromkeys(await bought.events(PaymentAuthorized | PaymentSettled, "no_receipt")),
            "has no payment.authorized",
        ),
        (settled_in(MADE_UP_TRANSACTION), "never happened on Solana"),
        (settled_in(paid.tx_hash), "never happened on Solana"),
        ({paid: hidden}, "was used on Solana"),
        ({paid: replace(paid, amount="999")}, "not the amount"),
        ({paid: replace(paid, tx_hash=paid.tx_hash.swapcase())}, "its transaction is not"),
        (
            {unpaid: replace(unpaid, block_number=early, block_time=cluster.time_of(early))},
            "could still land",
        ),
        ({unpaid: replace(unpaid, fault="prober", cause="empty_wallet")}, "blames our wallet"),
        (
            {signed: replace(signed, last_valid_height=signed.last_valid_height - 99)},
            "its blockhash",
        ),
    ]
    for n, (changes, words) in enumerate(lies[some]):
        async with rewritten(
            bought, tmp_path / f"lie{n}", lambda e, by=changes: by.get(e, e)
        ) as forged:
            check, exit_code = await audit_payments(forged)
        assert (check.status, exit_code) == ("failed", 1), words
        assert words in str(check)


@pytest.mark.long
async def test_a_node_that_cannot_tell_accuses_nobody(bought, monkeypatch):
    node, base = bought.solana.rpc, (bought.economy.rpc_url,)
    node.first_slot = bought.solana.cluster.slot() - 100
    assert (await audit_payments(bought.deployment))[1] == 3
    node.first_slot, node.genesis = 0, rpc.DEVNET
    check, exit_code = await audit_payments(bought.deployment)
    assert exit_code == 3
    assert "never used" in str(check)

    node.genesis = rpc.MAINNET
    monkeypatch.setitem(sys.modules, "probelog.audit.solana_payments", None)  # as with no extra
    check, _ = await audit_payments(bought.deployment, rpc=base)
    assert "Payments on Solana: not checked" in str(check)
    check, exit_code = await audit_payments(bought.deployment)
    assert exit_code == 3
    assert ".[solana]" in str(check)


@pytest.mark.parametrize(
    "copy_knows_the_wallet", [pytest.param(True, marks=pytest.mark.long), False]
)
async def test_a_restore_owns_up_to_the_solana_payments_that_it_lacks(
    tmp_path, copy_knows_the_wallet
):
    async with open_solana_market(tmp_path / "data", direct=True) as market:
        await market.stock_cases("honest", "settles_later")
        if copy_knows_the_wallet:
            await market.buy("honest")
        await backed_up(market)
        await market.buy("honest", "settles_later")
        async with restored(market, after_s=20) as after:
            assert len(await after.events(PaymentAdmitted)) == 1
            with pytest.raises(LedgerIncomplete):
                await after.buy("honest")
            await after.economy.settle_deferred()
            await after.reconcile(after_s=500)
            assert (await after.buy("honest")).authorized == 1
            await after.reconcile()
            check, exit_code = await audit_payments(after.deployment)
            assert (check.status, check.counts["admitted"], exit_code) == ("passed", 2, 0)
            assert (await after.spending()).settled_total == after.outflow()
