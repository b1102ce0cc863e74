"""Check 7 against an operator who lies about the chain, with the real keys (cases 78, 82, 83)."""

from itertools import count

import pytest
from msgspec.structs import replace

from anchoring.exporting import export_log
from api.accountability.statements import Statement, statement_of
from ledger.clock import wall_clock
from ledger.events.catalog import ExampleInput, Offer
from ledger.events.claims import ClaimAccepted, SampleSigned
from ledger.events.other_payments import PaymentAttested, PaymentRouted, ScoreSold
from ledger.events.payments import PaymentAuthorized, PaymentExpired, PaymentSettled
from ledger.events.wallets import Feedback, History, WalletObserved
from probelog.audit.run import Options, audit_log
from projections.rules.networks import BASE, BASE_USDC
from sandbox.chain import identities, usdc
from sandbox.chain.wallet import Wallet
from sandbox.market.economy import BUYER
from tests.api.accountability.scenes import open_scene, sign, signed
from tests.deployments import new_deployment
from tests.markets import open_market, rewritten

ANN, BOB = Wallet("ann"), Wallet("bob")
NEVER = "0x" + "11" * 32


async def checked(deployment):
    copy = deployment.folder.with_suffix(".export")
    await export_log(copy, deployment.ledger, deployment.notary, deployment.projections)
    report = await audit_log(copy, Options(rpc=deployment.settings.chain.rpc_url, replay=False))
    return report["payments"], report.exit_code


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"told{n}" for n in count())


async def changed(market, folders, kind, **changes):
    """The check of the same ledger, with these changes to each event of this kind."""
    forge = lambda event: replace(event, **changes) if isinstance(event, kind) else event  # noqa: E731
    async with rewritten(market, next(folders), forge) as forged:
        return await checked(forged)


async def test_case_82_an_expiry_is_blamed_on_our_wallet_only_if_it_was_short(tmp_path, folders):
    async with open_market(tmp_path / "data") as market:
        await market.stock_cases("never_settles")
        await market.buy()
        await market.reconcile()
        [expiry] = await market.events(PaymentExpired)
        ours = {"fault": "prober", "cause": "empty_wallet"}
        for lie, said in [
            (ours, "blames our wallet"),
            ({"fault": "prober"}, "blames our wallet"),
            ({"fault": "prober", "cause": "canceled", "canceled": True}, "never happened"),
            ({"block_time": expiry.block_time - 5}, "has no block"),
        ]:
            check, exit_code = await changed(market, folders, PaymentExpired, **lie)
            assert (exit_code, said in check.reason) == (1, True), check
        market.economy.rpc.act_as("shallow_state")
        assert (await checked(market.deployment))[1] == 0
        assert (await changed(market, folders, PaymentExpired, **ours))[1] == 1


async def test_a_seller_is_not_blamed_for_a_wallet_that_was_empty(tmp_path, folders):
    async with open_market(tmp_path / "data") as market:
        await market.stock_cases("never_settles")
        await market.buy()
        chain = market.economy.chain
        market.traveller.shift(2)
        usdc.transfer(chain, BUYER, ANN.address, usdc.balance(chain, BUYER.address))
        market.traveller.shift(2)
        await market.reconcile()
        [expiry] = await market.events(PaymentExpired)
        assert (expiry.cause, (await checked(market.deployment))[1]) == ("empty_wallet", 0)

        empty = chain.block_ago(401)
        lies = {
            PaymentAuthorized: {"block_number": empty.number, "block_time": empty.timestamp},
            PaymentExpired: {"fault": None, "cause": None},
        }

        def forge(event):
            return replace(event, **next((v for k, v in lies.items() if isinstance(event, k)), {}))

        async with rewritten(market, next(folders), forge) as forged:
            assert "blames the seller" in (await checked(forged))[0].reason


async def test_case_78_the_times_of_a_purchase_agree_with_the_chain(tmp_path, folders):
    async with open_market(tmp_path / "data") as market:
        await market.stock_cases("honest")
        await market.buy()
        await market.reconcile(4000)
        [real], [paid] = await market.events(PaymentAuthorized), await market.events(PaymentSettled)
        later = market.economy.chain.block_ago(10)
        for lie, said in [
            ({"block_time": real.block_time - 20}, "has no block"),
            ({"block_number": 10**12}, "has no block"),
            ({"observed_at": real.observed_at - 86_400_000}, "seconds from that of its block"),
            ({"valid_before": paid.block_time}, "after the expiry"),
            ({"block_number": later.number, "block_time": later.timestamp}, "long before"),
        ]:
            check, exit_code = await changed(market, folders, PaymentAuthorized, **lie)
            assert (exit_code, said in check.reason) == (1, True), check


@pytest.mark.long
async def test_case_83_what_is_said_of_other_wallets_is_on_chain(tmp_path, folders):
    async with open_scene(tmp_path / "data") as scene:
        chain, ledger = scene.chain, scene.deployment.ledger
        ann, bob = ANN.address.lower(), BOB.address.lower()
        usdc.mint(chain, ann, 5_000_000)
        mined = usdc.pay(chain, ANN, bob, 1_000_000)
        plain = usdc.transfer(chain, ANN, bob, 2_000_000)
        agent = identities.register_agent(chain, ANN, "https://ann.example/agent.json")
        identities.give_feedback(chain, BOB, agent, 80)
        contract = identities.deploy_contract_wallet(chain, ANN).lower()
        scene.traveller.shift(7200)
        await scene.score("payee", bob)
        await scene.score("agent", agent)
        body = await signed(scene.client, "/api/v1/payees/verify", ANN, wallet=contract, name="Ann")
        assert (await scene.client.post("/api/v1/payees/verify", json=body)).status_code == 200
        where = (mined.block.number, mined.block.timestamp)
        nonce = f"0x{mined.outcome.logs[0].topics[2].hex()}"
        offer = Offer("exact", BASE, BASE_USDC, "1000000", bob)
        attested = PaymentAttested(BASE, mined.hash, ann, bob, "1000000", *where)
        routed = PaymentRouted(
            "r", "https://a.test/", ann, offer, nonce, 1, 1, 2, mined.hash, *where
        )
        sold = ScoreSold(ann, nonce, bob, BASE, BASE_USDC, "1000000", mined.hash)
        await ledger.append(attested, routed, sold, replace(attested, network="eip155:137"))
        # What changes after a reading does not count against it.
        usdc.transfer(chain, BOB, ann, 1)
        identities.give_feedback(chain, Wallet("cy"), agent, 10)
        scene.traveller.shift(60)
        check, exit_code = await checked(scene.deployment)
        assert (exit_code, check.counts["other_entries"], check.counts["not_checked"]) == (0, 6, 1)

        async def told(event, blobs=()):
            settings = (scene.deployment.folder / "probelog.toml").read_text()
            async with new_deployment(next(folders), settings, clock=wall_clock) as liar:
                seq = (await liar.ledger.append(event, blobs=blobs)).seq
                scene.traveller.shift(2)
                check, exit_code = await checked(liar)
            assert exit_code != 1 or check.seq == seq
            return exit_code, check.reason or ""

        payee, rated = await scene.events(WalletObserved)
        moved = next(m for m in payee.history.movements if m.tx_hash == plain.hash)
        paid = next(m for m in payee.history.movements if m.authorized)

        def history(*movements):
            return replace(payee, history=History(min(m.time for m in movements), 0, movements))

        invented = history(replace(moved, tx_hash=NEVER))
        for lie, said in [
            (invented, "never happened on Base"),
            (history(replace(moved, amount="9000000")), "never happened in"),
            (history(moved, moved), "never happened in"),
            (history(paid, replace(paid, authorized=False)), "never happened in"),
            (history(moved, replace(moved, tx_hash=f"0x{plain.hash[2:].upper()}")), "lower"),
            (replace(payee, history=History(moved.time - 86_400, 90)), "did nothing"),
            (replace(payee, history=History(moved.time + 1, 0, (moved,))), "before the wallet"),
            (history(replace(moved, time=moved.time - 86_400)), "not of the time"),
            (history(replace(moved, authorized=True)), "a plain transfer"),
            (replace(payee, balance="999000000"), "did not hold"),
            (replace(payee, sent=50), "had not sent"),
            (replace(rated, feedback=Feedback(9, 9, "100", 0)), "that feedback"),
            (replace(rated, registration=None, feedback=None, history=None), "the registry"),
            (replace(attested, tx_hash=NEVER), "never happened on Base"),
            (replace(attested, tx_hash=plain.hash, amount="2000000"), "transaction"),
            (replace(routed, nonce=NEVER), "never happened in"),
            (replace(sold, amount="1"), "another payee or amount"),
        ]:
            exit_code, reason = await told(lie)
            assert (exit_code, said in reason) == (1, True), (lie, reason)

        # A facilitator may err, and a wallet's oldest activity may be too old to be listed.
        assert await told(replace(sold, nonce=NEVER)) == (0, "")
        assert await told(replace(payee, history=History(moved.time))) == (0, "")

        forged = Statement("Any", "0x00", "", by_contract=True).blob()
        sample = SampleSigned(bob, 1, forged.digest, "https://a.test/", "GET", ExampleInput())
        assert "did not sign" in (await told(sample, [forged]))[1]

        [claim] = await scene.events(ClaimAccepted)
        said = await statement_of(ledger, claim)
        for changes, signature, reason in [
            ({"wallet": Wallet("idle").address.lower()}, "0x00", "did not sign"),
            ({}, sign(BOB, said.message), "did not sign"),
            ({"wallet": bob, "agent": f"{BASE} {agent}"}, sign(BOB, said.message), "registered"),
        ]:
            blob = Statement(said.message, signature, "Ann").blob()
            exit_code, found = await told(replace(claim, statement=blob.digest, **changes), [blob])
            assert (exit_code, reason in found) == (1, True), found

        # A node that has forgotten those days proves nothing either way.
        scene.traveller.shift(8 * 86_400)
        scene.economy.rpc.act_as("pruned")
        check, exit_code = await checked(scene.deployment)
        assert (exit_code, "not checked in full" in check.notes[0]) == (0, True), check
