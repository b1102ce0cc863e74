"""Buying on Solana: what is signed, what is refused, and what became of each payment."""

import asyncio
import base64
import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from solders.hash import Hash
from solders.system_program import TransferParams, transfer
from x402.mechanisms.svm.exact import client as sdk

from ledger.errors import ProbelogError, UsageError
from ledger.events.payments import (
    PaymentAnswered,
    PaymentAuthorized,
    PaymentExpired,
    PaymentRefused,
    PaymentSettled,
)
from probelog import settings
from probelog.commands.counterparties import sanctions
from probelog.operator.doctor import examine
from probers.chain import provider
from probers.chain.errors import ChainUnreadable, NoHistory
from probers.solana import transfers
from probers.solana.chain import SolanaChain
from probers.solana.transfers import Transfer
from sandbox.market.cases import GOODS, case_url
from sandbox.market.shop import shop
from sandbox.solana import cluster, rpc, usdc
from sandbox.solana.market import BUYER, FEE_PAYER, NETWORKS
from sandbox.terms import Terms
from tests.markets import audit_export
from tests.solana_markets import open_solana_market

STRANGER = usdc.keypair("stranger").pubkey()


@pytest.fixture(autouse=True)
def no_waiting_for_nodes(monkeypatch):
    monkeypatch.setattr(provider, "LAG_WAITS_S", ())


def sent_to(seller):
    payments = (json.loads(base64.b64decode(header)) for header in seller.paywall.payments)
    return [rpc.decoded(payment["payload"]["transaction"]) for payment in payments]


def completed(transaction):
    signature = FEE_PAYER.sign_message(b"\x80" + bytes(transaction.message))
    return transaction.populate(transaction.message, [signature, transaction.signatures[1]])


@pytest.mark.parametrize("version", [pytest.param(1, marks=pytest.mark.long), 2])
async def test_each_payment_is_found_on_chain_whatever_the_seller_said(market, version):
    shops = await market.stock_cases(version=version)
    await market.buy("honest")
    await market.buy(*list(shops)[1:])
    await market.economy.settle_deferred()
    assert (await market.reconcile(after_s=1)).pending == len(shops)  # confirmed is not enough
    assert (await market.reconcile(after_s=15)).pending == 4
    assert (await market.reconcile(after_s=70)).pending == 0

    unpaid = {"never_settles", "fails_unsettled", "made_up_receipt", "borrowed_receipt"}
    expired = await market.events(PaymentExpired)
    assert {(e.url, e.fault) for e in expired} == {(market.url(name), None) for name in unpaid}
    settled = await market.events(PaymentSettled)
    assert market.outflow() == (await market.spending()).settled_total == 7000
    assert len({e.tx_hash for e in settled} & set(market.solana.cluster.landed)) == 7
    assert await market.outcomes("no_receipt") == await market.outcomes("honest") == ["delivered"]
    [signed] = await market.events(PaymentAuthorized, "honest")
    assert signed.payer == market.solana.wallet_address != signed.payer.lower()
    assert market.solana.cluster.account(BUYER.pubkey()) is None  # it never had or needed SOL


async def test_an_offer_that_we_must_not_sign_is_refused_by_name(market, tmp_path):
    def selling(name, **changes):
        return shop(replace(market.solana.terms(Terms(case_url(name))), **changes), GOODS)

    fake, paid_by = usdc.keypair("fake mint").pubkey(), {"feePayer": str(FEE_PAYER.pubkey())}
    usdc.issue(market.solana.cluster, fake)
    cases = {
        "none": ({"extra": {}}, "no_fee_payer"),
        "garbled": ({"extra": {"feePayer": "0" * 44}}, "no_fee_payer"),
        "ours": ({"extra": {"feePayer": market.solana.wallet_address}}, "own_fee_payer"),
        "homeless": ({"pay_to": str(STRANGER)}, "no_token_account"),
        "frozen": ({}, "no_token_account"),
        "fake": ({"asset": str(fake), "extra": paid_by | {"name": "USDC"}}, "domain_mismatch"),
        "lowered": ({"asset": str(usdc.MINT).lower()}, "domain_mismatch"),
        "wordy": ({"extra": paid_by | {"memo": "é" * 129}}, "unpayable"),
        "sanctioned": ({}, "payto_blocked"),
        "ourselves": ({"pay_to": market.solana.wallet_address}, "own_wallet"),
    }
    shops = [selling(name, **changes) for name, (changes, _) in cases.items()]
    usdc.freeze(market.solana.cluster, usdc.keypair("frozen.paid.test").pubkey())
    (listed := tmp_path / "list").write_text(str(usdc.keypair("sanctioned.paid.test").pubkey()))
    await sanctions(str(listed), data=market.deployment.folder)
    await market.stock(shops)
    await market.buy(*cases)
    refused = {e.url: e.reason for e in await market.events(PaymentRefused)}
    assert refused == {market.url(name): reason for name, (_, reason) in cases.items()}
    assert not await market.events(PaymentAuthorized)
    assert not any(one.paywall.payments for one in shops)


async def test_a_listed_payee_that_is_no_address_does_not_fail_our_audit(market):
    payees = ["0x" + "ab" * 20, str(STRANGER).lower(), "z" * 44, "2" * 32]
    terms = [market.solana.terms(Terms(case_url(f"odd{n}"))) for n in range(len(payees))]
    await market.stock(
        shop(replace(t, pay_to=p), GOODS) for t, p in zip(terms, payees, strict=True)
    )
    assert (await market.buy()).refusals.get("unpayable", 0) >= 3
    found = await audit_export(market.deployment)
    assert [check.reason for check in found.checks if check.status == "failed"] == []


async def test_a_receipt_that_cannot_be_read_holds_up_no_payment(market, monkeypatch):
    """The cluster's oldest transactions have neither a time nor effects."""
    await market.stock_cases("made_up_receipt", "honest")
    await market.buy("made_up_receipt")
    await market.buy("honest")
    methods, ancient = market.solana.rpc._methods, {"slot": 1, "blockTime": None, "meta": None}
    known = methods["getTransaction"]
    monkeypatch.setitem(methods, "getTransaction", lambda *a, **k: known(*a, **k) or ancient)
    resolved = await market.reconcile()
    assert (resolved.settled, resolved.expired) == (1, 1)


async def test_a_seller_that_rotates_its_payee_takes_two_payments_at_once(market):
    await market.stock_cases("rotating_payto")
    await asyncio.gather(market.buy("rotating_payto"), market.buy("rotating_payto"))
    await market.reconcile()
    assert set(await market.outcomes("rotating_payto")) == {"delivered"}


async def test_a_sellers_memo_is_paid_and_its_blockhash_is_not_used(market):
    memos = ["0b6f3c0e-8a56-4f0b-9d55-0d3f6f1c2a77", "x" * 256, "請求 😀"]
    extras = [{"memo": memo, "recentBlockhash": str(Hash.default())} for memo in memos]
    shops = [market.shop(f"memo{n}", extra=extra) for n, extra in enumerate(extras)]
    await market.stock(shops)
    await market.buy(*(one.url for one in shops))
    assert [sent_to(one)[0].message.instructions[3].data.decode() for one in shops] == memos
    assert market.outflow() == 3000


async def test_two_payments_are_never_one_transaction(market, monkeypatch):
    slot, prices = market.solana.cluster.slot(), [8, 8, 7]
    monkeypatch.setattr(market.solana.cluster, "slot", lambda: slot)
    monkeypatch.setattr(transfers, "secrets", SimpleNamespace(randbelow=lambda _: prices.pop()))
    await market.stock([market.shop("fixed", extra={"memo": "same"})])
    for _ in range(3):
        await market.buy("fixed")
    assert len(await market.events(PaymentAuthorized)) == 2
    assert market.outflow() == 2000


def test_nothing_is_signed_but_the_transfer_that_was_asked_for(monkeypatch):
    parties = (BUYER.pubkey(), STRANGER, FEE_PAYER.pubkey(), usdc.MINT)
    asked = Transfer(NETWORKS[2], *parties, 6, 1000, None, str(Hash.default()))
    assert asked.sign(BUYER, "http://127.0.0.1:9").verify_with_results() == [False, True]
    monkeypatch.setattr(sdk, "derive_ata", lambda *_: str(usdc.token_account(BUYER.pubkey())))
    with pytest.raises(ProbelogError, match="another transaction"):
        asked.sign(BUYER, "http://127.0.0.1:9")


async def test_no_signature_is_stored_even_if_the_seller_echoes_it(market):
    async def echoes(sale):
        encoded = sale.payment["payload"]["transaction"]
        ours = str(rpc.decoded(encoded).signatures[1])
        headers = sale.receipt_header({"success": True, "transaction": ours})
        return web.json_response({"got": encoded, "signed": ours}, headers=headers)

    await market.stock([seller := market.shop("echo", echoes)])
    await market.buy("echo")
    [answered], [sent] = await market.events(PaymentAnswered), sent_to(seller)
    body = json.loads((await market.deployment.ledger.blob(answered.body)).content)
    assert answered.claimed_tx is None
    assert str(sent.signatures[1])[:24] not in body["signed"]
    assert bytes(sent.signatures[1])[8:24] not in base64.b64decode(body["got"])


async def test_a_payment_that_lands_in_its_last_block_is_not_called_expired(market):
    shops = await market.stock_cases("never_settles")
    await market.buy("never_settles")
    [signed], chain = await market.events(PaymentAuthorized), market.solana.cluster
    slot = chain.slot()
    while cluster.height_of(slot) <= signed.last_valid_height:
        slot += 1
    market.traveller.move_to((cluster.FIRST_SLOT_AT_MS + slot * 400) / 1000 + 0.01)
    chain.send(completed(sent_to(shops["never_settles"])[0]))
    assert (await market.reconcile(after_s=12.5)).expired == 0
    await market.reconcile()
    assert [e.block_number for e in await market.events(PaymentSettled)] == [slot]


async def test_a_transaction_that_failed_for_our_empty_wallet_blames_no_seller(market):
    shops = await market.stock_cases("never_settles")
    await market.buy("never_settles")
    chain = market.solana.cluster
    usdc.give_sol(chain, BUYER.pubkey())
    usdc.mint(chain, STRANGER, 0)
    usdc.transfer(chain, BUYER, STRANGER, market.solana.balance())
    assert chain.send(completed(sent_to(shops["never_settles"])[0])).error
    usdc.mint(chain, BUYER.pubkey(), 10**6)
    await market.reconcile()
    [expired] = await market.events(PaymentExpired)
    assert (expired.fault, expired.cause) == ("prober", "empty_wallet")


async def test_dust_hides_no_payment_and_is_not_fetched(market, monkeypatch):
    monkeypatch.setattr(rpc.Rpc._signatures, "__defaults__", (7,))  # the size of a page
    await market.stock_cases("no_receipt")
    await market.buy("no_receipt")
    chain = market.solana.cluster
    usdc.mint(chain, usdc.ISSUER.pubkey(), 100)
    sol = TransferParams(from_pubkey=usdc.ISSUER.pubkey(), to_pubkey=BUYER.pubkey(), lamports=10**6)
    for _ in range(30):
        usdc.transfer(chain, usdc.ISSUER, BUYER.pubkey(), 1)
        usdc.transact(chain, usdc.ISSUER, transfer(sol))
    usdc.mint(chain, BUYER.pubkey(), 1)  # this names both, so it has to be read
    assert (await market.reconcile()).settled == 1
    assert market.solana.rpc.calls["getTransaction"] == 2


@pytest.mark.parametrize("fault", ["lags", "pruned", "gap"])
async def test_a_node_that_could_not_know_expires_nothing(tmp_path, fault):
    async with open_solana_market(tmp_path / "data", nodes=2) as market:
        first, spare = market.rpcs
        await market.stock_cases("settles_later")
        await market.buy("settles_later")
        market.traveller.shift(20)
        await market.economy.settle_deferred()
        slot, spare.faults.down = market.solana.cluster.slot(), True
        if fault == "lags":
            first.behind_slots = 1010
            assert (await market.reconcile()).pending == 1
            first.faults.down = True
        else:
            first.first_slot = slot + 5 if fault == "pruned" else 0
            first.gap = range(slot - 5, slot + 5)
            with pytest.raises(NoHistory):
                await market.reconcile()
        spare.faults.down = False
        assert (await market.reconcile(after_s=0)).settled == 1
        assert not await market.events(PaymentExpired)


async def test_nothing_is_signed_through_a_node_that_lags_or_is_on_another_cluster(market):
    async def doctor():
        found = await examine(market.deployment, skip=("forecast", "calendar", "rpc"))
        return [f for f in found if f.check == "rpc solana" or f.target == "Solana"]

    await market.stock_cases("honest")
    node, wallet = await doctor()
    assert (node.state, wallet.state) == ("ok", "ok")
    assert wallet.finding.startswith(f"{market.solana.wallet_address} holds 1")
    for switch, value, words in [
        ("behind_slots", 100, "seconds behind"),
        ("genesis", rpc.DEVNET, "serves Solana.devnet, not Solana"),
    ]:
        setattr(market.solana.rpc, switch, value)
        with pytest.raises(ChainUnreadable, match=f"(?i){words}"):
            await market.buy("honest")
        assert (await doctor())[0].state == "fail"
    assert not await market.events(PaymentAuthorized)


def test_a_key_is_read_in_both_usual_forms_and_never_shown():
    for key in (str(BUYER), json.dumps(list(bytes(BUYER)))):
        assert SolanaChain.wallet(key).address == str(BUYER.pubkey())
    for key in (str(BUYER)[:-3], str(BUYER.pubkey()), "[1, 2", "0x" + "ab" * 32):
        with pytest.raises(UsageError, match="PROBELOG_SOLANA_KEY") as raised:
            SolanaChain.wallet(key)
        assert key not in str(raised.value)


def test_the_preset_loads_and_a_false_mint_or_a_missing_extra_is_named(tmp_path, monkeypatch):
    def load(table):
        (tmp_path / settings.FILE_NAME).write_text(table)
        return settings.load_settings(tmp_path).chains[0]

    template = Path(settings.__file__).with_suffix(".template").read_text()
    preset = re.search(r'# \[\[chains]]\n# network = "solana"\n(# .*\n)+', template)[0]
    preset = preset.replace("# ", "").replace('""', '"http://127.0.0.1:9"')
    assert (load(preset).network, load(preset).token) == (NETWORKS[2], str(usdc.MINT))
    with pytest.raises(UsageError, match="is not USDC"):
        load(preset.replace(str(usdc.MINT), str(STRANGER)))
    monkeypatch.setattr(settings, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match=r"\.\[solana]"):
        load(preset)
