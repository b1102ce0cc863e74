"""A seller's own signed sample request."""

from functools import partial

from msgspec.structs import replace

from anchoring.exporting import export_log
from ledger.events.claims import SampleSigned
from ledger.events.payments import PaymentAuthorized
from probelog.audit.run import Options, audit_log
from probelog.jobs.probe import probe_all
from sandbox import behaviours
from sandbox.chain.wallet import Wallet
from sandbox.market.shop import shop
from sandbox.terms import Terms
from tests.api.accountability.scenes import open_scene, refusal, signed
from tests.api.pages.reading import submit
from tests.api.pages.test_forms import signed_form
from tests.markets import GOODS

ANN, BOB = Wallet("ann"), Wallet("bob")
URL, ROUTE = "https://ann.test/rooms/:room", "/api/v1/samples"
SAMPLE = {"wallet": ANN.address, "url": "https://ann.test/rooms/7?x=1", "body": '{"ticket": "a1"}'}
REFUSED = [
    ({"wallet": BOB.address}, "wallet_not_concerned"),
    ({"url": "https://bob.test/rooms/7"}, "not_found"),
    ({"url": "https://ann.test/rooms/%2e%2e"}, "invalid_request"),
    ({"url": "https://ann.test/rooms/a%2F..%2F..%2Fadmin"}, "invalid_request"),
    ({"url": URL}, "invalid_request"),
    ({"method": "DELETE"}, "invalid_request"),
    ({"body": "{"}, "invalid_request"),
    ({"url": "https://ann.test/rooms/delete"}, "side_effects"),
    ({"url": "https://ann.test/rooms/7?action=withdraw"}, "side_effects"),
    ({"body": '{"jobs": [{"to": ["bob@bob.test"]}]}'}, "side_effects"),
]


def picky(payee):
    """It checks its input before its paywall, and its listing says nothing of that input."""
    made = shop(Terms(URL, method="POST", pay_to=payee.address), GOODS)
    made.gate = partial(behaviours.requires, "ticket")
    return made


async def test_only_the_payee_signs_a_harmless_sample_and_we_then_buy_with_it(
    tmp_path, monkeypatch
):
    async with open_scene(tmp_path) as scene:
        monkeypatch.setenv("PROBELOG_WALLET_KEY", scene.economy.wallet_key)
        client, catch_up = scene.client, scene.deployment.projections.catch_up

        async def post(signer, **changes):
            body = await signed(client, f"{ROUTE}/message", signer, **SAMPLE | changes)
            return refusal(await client.post(ROUTE, json=body))

        await scene.stock([picky(ANN)])
        await catch_up()
        for changes, error in REFUSED:
            asked = await client.get(f"{ROUTE}/message", params=SAMPLE | changes)
            assert asked.json()["error"] == error, changes
        assert await post(BOB) == (401, "invalid_signature")
        assert await post(ANN, body="{}") == (422, "no_challenge")
        scene.economy.mount(scene.world, [picky(BOB)])  # the listing still names Ann
        assert await post(ANN) == (403, "wallet_not_concerned")
        scene.economy.mount(scene.world, [picky(ANN)])

        fields = await signed_form(client, "/sample", ANN, **SAMPLE)
        await submit(client, "/sample", **fields)
        assert "in the ledger already" in (await submit(client, "/sample", **fields)).text
        await probe_all(scene.deployment)
        await scene.buy(URL)
        await scene.reconcile()
        [bought] = await scene.events(PaymentAuthorized)
        assert (bought.source, await scene.outcomes(URL)) == ("sample", ["delivered"])
        sent = scene.world.web.received(URL)[-1]
        assert (sent.url, sent.body) == (SAMPLE["url"], b'{"ticket":"a1"}')

        assert await audit_failures(scene.deployment) == []
        [real] = await scene.events(SampleSigned)
        forged = replace(real, issued=real.issued + 1, example=replace(real.example, body="[]"))
        await scene.deployment.ledger.append(forged)
        assert "does not say what this entry says" in str(await audit_failures(scene.deployment))


async def audit_failures(deployment):
    copy = deployment.folder.with_suffix(".export")
    await export_log(copy, deployment.ledger, deployment.notary, deployment.projections)
    report = await audit_log(str(copy), Options())
    return [check for check in report.checks if check.status == "failed"]
