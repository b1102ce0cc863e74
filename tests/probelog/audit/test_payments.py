"""Check 7, on ledgers that were rewritten by someone who holds the log's key."""

import pytest
from msgspec.structs import replace

from ledger.events.admissions import PaymentAdmitted
from ledger.events.payments import (
    PaymentAuthorized,
    PaymentExpired,
    PaymentSettled,
    PurchaseEvent,
    WalletEnrolled,
)
from sandbox.chain import usdc
from sandbox.market.cases import case_url
from sandbox.market.economy import BUYER
from sandbox.terms import address_of
from tests.markets import audit_payments, open_market, rewritten

CHEAT, UNPAID = case_url("settles_then_500"), case_url("never_settles")


def omits_a_payment(event, _):
    return None if isinstance(event, PurchaseEvent) and event.url == CHEAT else event


def omits_the_wallet(event, _):
    return None if isinstance(event, WalletEnrolled) else event


def claims_a_payment(event, real):
    unpaid = isinstance(event, PaymentExpired)
    return replace(real, url=event.url, nonce=event.nonce) if unpaid else event


def denies_a_payment(event, real):
    denied = PaymentExpired(CHEAT, real.nonce, real.observed_at, real.block_number, 2**32)
    return denied if event == real else event


def understates_a_payment(event, real):
    return replace(real, amount="1") if event == real else event


def names_another_payee(event, real):
    if isinstance(event, PaymentAuthorized) and event.nonce == real.nonce:
        return replace(event, offer=replace(event.offer, pay_to=address_of("innocent")))
    return event


FORGERIES = {
    omits_a_payment: "has no payment.authorized with its nonce",
    omits_the_wallet: "never enrolled",
    claims_a_payment: "never happened",
    denies_a_payment: "expired an authorization that was used",
    understates_a_payment: "not the amount, payee",
    names_another_payee: "not the amount, payee",
}


@pytest.fixture
async def market(tmp_path):
    async with open_market(tmp_path / "data") as market:
        usdc.pay(market.economy.chain, BUYER, address_of("before the enrolment"), 7)
        market.traveller.shift(10)
        await market.stock_cases("honest", "settles_then_500", "never_settles")
        await market.buy()
        await market.reconcile()
        yield market


async def test_a_true_ledger_passes_and_every_forged_one_fails(market, tmp_path):
    check, exit_code = await audit_payments(market.deployment)
    assert (check.status, exit_code) == ("passed", 0)
    assert [check.counts[name] for name in ("settled", "expired", "used_on_chain")] == [2, 1, 2]
    [real] = await market.events(PaymentSettled, "settles_then_500")
    for forge, problem in FORGERIES.items():
        folder = tmp_path / forge.__name__
        async with rewritten(market, folder, lambda event, f=forge: f(event, real)) as forged:
            check, exit_code = await audit_payments(forged)
        assert (check.status, exit_code) == ("failed", 1)
        assert problem in check.reason


async def test_a_real_payment_may_be_pending_only_until_later_ones_are_resolved(market, tmp_path):
    [real] = await market.events(PaymentSettled, "settles_then_500")

    async def audited(name):
        async with rewritten(market, tmp_path / name, lambda e: None if e == real else e) as forged:
            return (await audit_payments(forged))[0]

    check = await audited("early")
    assert (check.status, check.counts["pending"]) == ("passed", 1)
    market.traveller.shift(4000)
    await market.buy("honest")
    await market.reconcile()
    check = await audited("late")
    assert check.status == "failed"
    assert "left pending" in check.reason


async def test_an_unreachable_chain_is_not_called_tampering(market):
    market.economy.rpc.faults.down = True
    check, exit_code = await audit_payments(market.deployment)
    assert (check.status, exit_code) == ("not_checked", 3)


async def test_case_93_a_true_admission_is_named_and_a_false_one_fails(market, tmp_path):
    [real] = await market.events(PaymentSettled, "settles_then_500")
    [signed] = await market.events(PaymentAuthorized, "settles_then_500")
    [unpaid] = await market.events(PaymentExpired)
    bare = PaymentAdmitted(signed.payer, real.nonce, signed.offer.pay_to, real.amount)
    where = {name: getattr(real, name) for name in ("tx_hash", "block_number", "block_time")}
    whole = replace(bare, **where)
    for number, (admission, said, exit_code) in enumerate([
        (whole, real.tx_hash, 0),
        (bare, real.tx_hash, 0),
        (replace(whole, amount="1"), "not the amount", 1),
        (replace(bare, pay_to=address_of("innocent").lower()), "not the amount", 1),
        (replace(whole, tx_hash="0x" + "11" * 32), "the one that used its nonce", 1),
        (replace(bare, nonce=unpaid.nonce), "authorized or admitted before", 1),
    ]):  # fmt: skip
        folder = tmp_path / str(number)
        async with rewritten(market, folder, lambda e: omits_a_payment(e, real)) as restored:
            await restored.ledger.append(admission)
            check, found = await audit_payments(restored)
        assert (found, said in str(check)) == (exit_code, True), check

    await market.deployment.ledger.append(replace(bare, nonce="0x" + "22" * 32))
    assert "never happened" in (await audit_payments(market.deployment))[0].reason


async def test_a_provider_without_logs_still_fails_a_false_settlement(market, tmp_path):
    [real] = await market.events(PaymentSettled, "settles_then_500")
    market.economy.rpc.failing_methods = {"eth_getLogs"}
    for forge, exit_code in ((omits_a_payment, 3), (claims_a_payment, 1), (denies_a_payment, 1)):
        folder = tmp_path / forge.__name__
        async with rewritten(market, folder, lambda event, f=forge: f(event, real)) as forged:
            assert (await audit_payments(forged))[1] == exit_code


async def test_logs_that_lack_a_known_payment_prove_nothing(market):
    market.economy.rpc._methods["eth_getLogs"] = lambda _: []
    check, exit_code = await audit_payments(market.deployment)
    assert (exit_code, "not whole" in check.reason) == (3, True)
