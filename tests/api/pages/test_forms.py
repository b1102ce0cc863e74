"""Payee and agent pages, and the forms as a browser without JavaScript sends them."""

import asyncio
import re
import time
from html import unescape

from msgspec.structs import replace

from ledger.days import DAY_MS, HOUR_MS, SECOND_MS
from sandbox.chain.wallet import Wallet
from tests.api.accountability.scenes import open_scene, redact_everything, sign
from tests.api.clients import api_client
from tests.api.pages.reading import Page, submit, visit
from tests.deployments import OFFER, listed
from tests.purchases import bought

ANN, BOB = Wallet("ann"), Wallet("bob")
URL = "https://ann.test/x"
DISPUTE = {"url": URL, "wallet": ANN.address, "reason": "It works.", "action": "sign"}


async def signed_form(client, path, signer, **fields):
    """The second step's fields, with a pasted signature."""
    asked = await client.post(path, data=fields)
    message = unescape(re.search('id="message"[^>]*>(.*?)</pre>', asked.text, re.DOTALL)[1])
    return Page(asked).fields | {"signature": sign(signer, message)}


async def thrice(client, path, fields):
    """Two at once, and then a reload."""
    both = await asyncio.gather(*(submit(client, path, **fields) for _ in range(2)))
    return [*both, await submit(client, path, **fields)]


async def test_a_claim_takes_two_steps_and_a_refusal_keeps_what_was_typed(client):
    typed = {"wallet": ANN.address, "name": "Ann & Co", "url": "javascript:x"}
    refused = await submit(client, "/claim", 400, **typed)
    assert "give an http or https URL" in refused.text
    assert refused.fields.items() >= typed.items()

    typed["url"] = "https://ann.test"
    forged = await client.post("/claim", data=await signed_form(client, "/claim", BOB, **typed))
    assert (forged.is_client_error, Page(forged).fields["name"]) == (True, "Ann & Co")
    assert "No claim has been made" in (await visit(client, "/leaderboard/payees")).text

    await submit(client, "/claim", **await signed_form(client, "/claim", ANN, **typed))
    assert "https://ann.test" in (await visit(client, "/payee", wallet=ANN.address)).links
    assert "Ann & Co" in (await visit(client, "/leaderboard/payees", q="ANN")).text
    assert "No claim matches" in (await visit(client, "/leaderboard/payees", q="bob")).text


async def test_a_private_dispute_stays_out_of_the_ledger_and_of_caches(client, deployment):
    size, typed = await deployment.ledger.size(), {"reason": "Ça va mal.", "contact": "a@b.test"}
    assert "Ça va mal." in (await submit(client, "/dispute", 400, **typed)).text
    filed = await submit(client, "/dispute", wallet=ANN.address, action="send", **typed)
    [status] = [link for link in filed.links if link.startswith("/dispute/")]
    response = await client.get(status)
    assert ("Ça va mal." in response.text, "a@b.test" in response.text) == (True, False)
    assert response.headers["cache-control"] == "no-store"
    assert await deployment.ledger.size() == size


async def test_signup_shows_a_working_key_that_no_cache_keeps(client):
    response = await client.post("/signup", data={"name": "", "email": ""})
    headers = {"authorization": "Bearer " + re.search('id="key"[^>]*>([^<]+)', response.text)[1]}
    assert (await client.get("/api/v1/watchlist", headers=headers)).status_code == 200
    assert response.headers["cache-control"] == "no-store"


async def test_pages_show_the_last_complete_verdict_while_the_chain_is_down(tmp_path):
    async with open_scene(tmp_path, pasts=True) as scene:
        client, pasts = scene.client, scene.economy.pasts
        payee, agent = pasts.rich_payee, pasts.reputable_agent
        for signer, subject in ((payee, {}), (agent.owner, {"agentId": agent.id})):
            fields = {"wallet": signer.address, "name": "Named", **subject}
            await submit(client, "/claim", **await signed_form(client, "/claim", signer, **fields))
        paths = [f"/payee/{payee.address}", f"/agent/{agent.id}"]
        paths += ["/leaderboard/payees", "/leaderboard/agents"]
        for down in (False, True):
            scene.economy.explorer.faults.down = down
            await scene.score("payee", payee.address)
            await scene.score("agent", agent.id)
            for path in paths:
                text = (await visit(client, path)).text
                assert ("ALLOW" in text, "BLOCK" in text) == (True, False), path


async def test_a_payee_paid_too_little_to_count_is_not_said_to_be_unpaid(tmp_path):
    async with open_scene(tmp_path) as scene:
        ledger, offer = scene.deployment.ledger, replace(OFFER, pay_to=ANN.address, amount="500")
        for settled in (True, True, False):
            await ledger.append(
                *bought(URL, int(time.time()) * SECOND_MS, offer=offer, settled=settled)
            )
        await scene.score("payee", ANN.address)
        text = (await visit(scene.client, f"/payee/{ANN.address}")).text
    assert "Our payments too small to count 2 Payments that count 0" in text
    assert "Payments received" not in text


async def test_a_repeated_dispute_gives_its_link_again_to_its_sender_alone(
    client, deployment, clock
):
    await deployment.ledger.append(listed(URL, offers=(replace(OFFER, pay_to=ANN.address),)))
    fields = await signed_form(client, "/dispute", ANN, **DISPUTE, contact="ann@ann.test")
    size, pages = await deployment.ledger.size(), await thrice(client, "/dispute", fields)
    [link] = {link for page in pages for link in page.links if "token=" in link}
    assert all(link in page.links for page in pages)
    assert (await client.get(link)).status_code == 200

    own = (await signed_form(client, "/dispute", ANN, **DISPUTE))["ticket"]
    for ticket in ("", own, own):
        replayed = await submit(client, "/dispute", **fields | {"ticket": ticket, "contact": "x"})
        assert "already published" in replayed.text
        assert link not in replayed.links
    assert await deployment.private.fetch("SELECT contact FROM dispute_contacts") == [
        ("ann@ann.test",)
    ]
    clock.advance(2 * HOUR_MS)
    assert link in (await submit(client, "/dispute", **fields)).links
    assert await deployment.ledger.size() == size + 1
    assert f"/dispute/{size}" in (await visit(client, f"/payee/{ANN.address}")).links


async def test_an_erased_dispute_gives_no_link_to_one_who_kept_its_signature(client, deployment):
    await deployment.ledger.append(listed(URL, offers=(replace(OFFER, pay_to=ANN.address),)))
    fields = await signed_form(client, "/dispute", ANN, **DISPUTE)
    await submit(client, "/dispute", **fields)
    await redact_everything(deployment)
    await submit(client, "/dispute", 409, **fields | {"ticket": "a stranger's"})


async def test_a_repeated_claim_is_one_claim_and_its_badge_has_the_name(client, deployment, clock):
    fields = await signed_form(client, "/claim", ANN, wallet=ANN.address, name="Ann <&> Co")
    size, pages = await deployment.ledger.size(), await thrice(client, "/claim", fields)
    clock.advance(HOUR_MS)
    for page in (*pages, await submit(client, "/claim", **fields)):
        assert f"Your claim is in the ledger as #{size}." in page.text
    assert await deployment.ledger.size() == size + 1
    image, target = re.search(r"\[!\[Probelog\]\((.*?)\)\]\((.*?)\)", page.text).groups()
    assert "Ann &lt;&amp;&gt; Co" in (await client.get(image)).text
    assert f'<a href="{target}"><img src="{image}"' in (await visit(client, target)).text


async def test_a_repeated_private_dispute_is_filed_once(client, deployment):
    fields = {"wallet": ANN.address, "reason": "No.", "action": "send"}
    pages = await thrice(client, "/dispute", fields)
    [status] = {link for page in pages for link in page.links if link.startswith("/dispute/")}
    assert status not in (await submit(client, "/dispute", **fields | {"reason": "Nor."})).links
    async with api_client(deployment, peer="127.0.0.2") as stranger:
        assert status not in (await submit(stranger, "/dispute", **fields)).links


async def test_a_repeated_signup_shows_the_same_key_for_a_day(client, deployment, clock):
    fields, others = [(await visit(client, "/signup", ticket="chosen")).fields for _ in range(2)]
    pages = [*await thrice(client, "/signup", fields), await submit(client, "/signup", **others)]
    keys = [re.search(r"plk_\w+", page.text)[0] for page in pages]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert await deployment.private.fetch("SELECT COUNT(*) FROM accounts") == [(2,)]
    clock.advance(DAY_MS + 1)
    assert "already made key_" in (await submit(client, "/signup", 409, **fields)).text


async def test_a_repeated_submission_is_one(client):
    pages = await thrice(client, "/submit", {"url": URL})
    assert len({link for page in pages for link in page.links if "/submit/" in link}) == 1


async def test_a_form_refuses_before_signing_whatever_it_can(client, deployment, clock):
    await deployment.ledger.append(listed(URL, offers=(replace(OFFER, pay_to=ANN.address),)))
    await submit(client, "/dispute", 403, **DISPUTE | {"wallet": BOB.address})
    await submit(client, "/dispute", 404, **DISPUTE | {"url": ""})
    await submit(client, "/dispute", 400, **DISPUTE, contact="x" * 201)
    await submit(client, "/claim", 400, agentId="7", name="No RPC tells whose it is")
    claim = {"wallet": ANN.address, "name": "Ann"}
    for path, fields in (("/claim", claim), ("/dispute", DISPUTE)):
        for _ in range(5):
            clock.advance(SECOND_MS)
            await submit(client, path, **await signed_form(client, path, ANN, **fields))
        await submit(client, path, 429, **fields)
