"""Verdicts on real pasts, through the routes. Expected scores are worked from the method."""

import asyncio

from api.accounts.lists import put_entry
from ledger.clock import wall_clock
from ledger.days import DAY_MS, MINUTE_MS
from ledger.events.blocklists import OverrideAdded, OverrideRemoved, SanctionsChanged
from ledger.events.catalog import Offer
from ledger.events.corrections import EvidenceRetracted
from ledger.events.wallets import Subject
from probelog.audit.run import audit_log
from probelog.wiring import open_accounts, open_scorer
from projections.rules.networks import BASE, BASE_USDC
from sandbox.chain import identities, usdc
from sandbox.chain.contracts import IDENTITY_REGISTRY
from sandbox.chain.wallet import Wallet
from tests.api.clients import served
from tests.api.customers import new_customer
from tests.probelog.corrections.evidence import operate
from tests.purchases import bought

URL = "https://seller.test/search"


def summary(answer):
    score = answer.get("trustScore", answer.get("score"))
    return score, answer["recommendation"], *answer.get("reasons", answer["signals"].get("flags"))


async def test_each_past_gets_its_verdict(service, pasts):
    wallet, payee, agent = service.wallet, service.payee, service.agent
    unproven = ("no_verified_payments", "thin_evidence")
    # (5 × identity + 10 × reputation + 25 × health + 40 × payments) / 80
    assert summary(await wallet(pasts.veteran)) == (82, "ALLOW")  # 30, 30, 85, 100
    assert summary(await wallet(pasts.burner)) == (27, "BLOCK", "burner_wallet", *unproven)
    sybil = await wallet(pasts.sybils[0])  # 30, 30, 20, 52, less 20
    assert summary(sybil) == (18, "BLOCK", "burner_wallet", "shared_funder")
    assert sybil["signals"]["sybil"] == {"risk": "high", "flags": ["shared_funder"]}
    reputable = await agent(pasts.reputable_agent)
    assert summary(reputable) == (87, "ALLOW")  # 100, 82, 80, 90
    assert reputable["wallet"] == pasts.reputable_agent.owner.address.lower()
    assert reputable["signals"]["reputation"] == {
        "feedbackCount": 5, "avgScore": 90, "onChainAvgScore": 90,
    }  # fmt: skip
    assert summary(await agent(pasts.disliked_agent)) == (
        46,
        "WARN",
        unproven[0],
    )  # 100, 14, 75, 30
    assert summary(await agent(pasts.unreviewed_agent)) == (48, "WARN", *unproven)
    assert summary(await agent(pasts.bare_agent)) == (46, "WARN", *unproven)
    nobody = await service.get("agents/999/score")
    assert summary(nobody) == (25, "BLOCK", "agent_not_registered", *unproven)
    assert (nobody["wallet"], nobody["degraded"]) == (None, False)

    rich = await payee(pasts.rich_payee)  # .50 × 100 + .25 × 85 + .25 × 85
    assert (*summary(rich), rich["dataDepth"]) == (93, "ALLOW", "rich")
    drained = await payee(pasts.drained)  # .35 × 65 + .35 × 55 + .30 × 5
    assert (*summary(drained), drained["dataDepth"]) == (44, "WARN", "drain_pattern", "moderate")
    assert drained["signals"]["drainPattern"] == {
        "detected": True, "drainRatio": 1, "outgoingCount": 1, "incomingCount": 4, "score": 5,
    }  # fmt: skip
    ring = await payee(pasts.sybil_payee)
    assert summary(ring) == (68, "WARN", "payers_share_funder", "thin_evidence")
    assert ring["signals"]["receiving"] == {
        "l1DeliveryCount": 0, "l1DistinctBuyers": 0,
        "paymentCount": 5, "uniqueDays": 1, "distinctPayers": 1, "score": 59,
    }  # fmt: skip


async def test_a_result_is_reused_and_appended_only_when_changed_or_a_day_old(
    service, economy, pasts, clock
):
    empty = Wallet("empty")
    first, *others = await asyncio.gather(*(service.payee(empty) for _ in range(5)))
    assert others == [first] * 4
    size, requests = await service.ledger.size(), economy.explorer.faults.requests
    assert requests == 2
    clock.advance(5 * MINUTE_MS - 1)
    for spelling in (empty.address.lower(), empty.address.upper()):
        assert await service.get(f"payees/{spelling}/score") == first
    assert economy.explorer.faults.requests == requests

    clock.advance(1)
    again = await service.payee(empty)
    assert again["scoredAt"] == first["cacheExpiresAt"]
    assert (again["trustEventId"], await service.ledger.size()) == (first["trustEventId"], size)

    clock.advance(DAY_MS)
    assert (await service.payee(empty))["trustEventId"] == str(size + 1)
    usdc.pay(economy.chain, pasts.veteran, empty.address, 10_000)
    clock.advance(5 * MINUTE_MS)
    assert (await service.payee(empty))["trustEventId"] == str(size + 3)


async def test_two_processes_share_a_result_and_append_it_once(service, economy, pasts):
    subject = Subject("payee", BASE, pasts.drained.address.lower())
    async with open_scorer(service.deployment) as one, open_scorer(service.deployment) as other:
        size = await service.ledger.size()
        results = await asyncio.gather(one.score(subject), other.score(subject))
    assert [scored.seq for scored in results] == [size + 1] * 2
    assert await service.ledger.size() == size + 2
    economy.explorer.faults.down = True
    fast = await service.get(f"payees/{subject.id}/verdict-fast")
    assert (fast["status"], fast["recommendation"], fast["score"]) == ("hit", "WARN", 44)
    cold = await service.get(f"payees/{pasts.burner.address}/verdict-fast")
    assert min(fast["handlerMicros"], cold.pop("handlerMicros")) > 0
    assert "no verdict" in cold.pop("note")
    assert cold == dict.fromkeys(("recommendation", "score", "cacheExpiresAt")) | {
        "status": "cache_cold",
        "warmVia": f"/api/v1/payees/{pasts.burner.address.lower()}/score",
    }


async def test_a_listing_gives_zero_at_once_with_no_chain_and_no_projection(start, economy, pasts):
    service = await start(catch_up=False)
    rich, veteran = pasts.rich_payee.address.lower(), pasts.veteran.address.lower()
    assert (await service.payee(pasts.rich_payee))["score"] == 93
    economy.explorer.faults.down = economy.rpc.faults.down = True
    await service.ledger.append(
        OverrideAdded(rich, "Fraud."), SanctionsChanged("ofac", "0" * 64, (veteran,))
    )
    assert summary(await service.payee(pasts.rich_payee)) == (0, "BLOCK", "operator_blacklist")
    listed = await service.wallet(pasts.veteran)
    assert (*summary(listed), listed["degraded"]) == (0, "BLOCK", "sanctioned", False)
    assert (await service.get(f"payees/{veteran}/verdict-fast"))["recommendation"] == "BLOCK"
    await service.ledger.append(
        OverrideRemoved(rich, "Wrong."), SanctionsChanged("ofac", "0" * 64, (), (veteran,))
    )
    assert (await service.payee(pasts.rich_payee))["score"] == 93
    assert (await service.wallet(pasts.veteran))["degraded"]


async def test_an_agent_is_judged_by_its_registered_wallet_and_its_owner(service, economy, pasts):
    agent = pasts.reputable_agent
    right = await service.agent(agent, wallet=agent.owner.address.upper(), chain="Base")
    assert summary(right) == (87, "ALLOW")
    wrong = await service.agent(agent, wallet=pasts.veteran.address)
    assert summary(wrong) == (0, "BLOCK", "wallet_mismatch")
    assert await service.agent(agent) == right
    await service.ledger.append(OverrideAdded(right["wallet"], "Fraud."))
    assert summary(await service.agent(agent)) == (0, "BLOCK", "operator_blacklist")
    history = (await service.get(f"agents/{agent.id}/history"))["history"]
    assert [row["trustScore"] for row in history] == [0, 87]

    sold = pasts.bare_agent
    economy.chain.transact(
        sold.owner, IDENTITY_REGISTRY, "transferFrom(address,address,uint256)",
        sold.owner.address, pasts.burner.address, sold.id,
    )  # fmt: skip
    identities.give_feedback(economy.chain, pasts.veteran, sold.id, 123_450, decimals=2)
    answer = await service.agent(sold)
    assert answer["wallet"] == pasts.burner.address.lower()
    assert answer["signals"]["reputation"] == {
        "feedbackCount": 1, "avgScore": 100, "onChainAvgScore": 1234.5,
    }  # fmt: skip


async def test_a_payee_that_delivers_is_sweeping_until_a_correction_retracts_that(
    service, pasts, clock
):
    offer = Offer("exact", BASE, BASE_USDC, "10000", pasts.drained.address)
    purchase = bought(URL, clock(), offer=offer)
    await service.ledger.append(*purchase)
    signals = (await service.payee(pasts.drained))["signals"]
    assert (signals["drainPattern"]["score"], signals["receiving"]["paymentCount"]) == (85, 5)
    await service.ledger.append(EvidenceRetracted(URL, "c1", purchases=(purchase[0].nonce,)))
    assert (await service.payee(pasts.drained))["signals"]["drainPattern"]["score"] == 5


async def test_dust_self_payments_and_plain_transfers_are_not_payments(service, economy, pasts):
    shop = Wallet("new shop")
    usdc.transfer(economy.chain, pasts.veteran, shop.address, 5_000_000)
    usdc.pay(economy.chain, shop, shop.address, 1_000_000)
    usdc.pay(economy.chain, pasts.customers[0], shop.address, 999)
    usdc.pay(economy.chain, pasts.customers[1], shop.address, 1000)
    receiving = (await service.payee(shop))["signals"]["receiving"]
    assert (receiving["paymentCount"], receiving["distinctPayers"]) == (1, 1)


async def test_wallets_that_a_named_exchange_funded_are_not_one_owners(start, pasts):
    service = await start(f'public_funders = ["{pasts.sybil_funder.address}"]')
    assert (await service.wallet(pasts.sybils[0]))["signals"]["sybil"]["risk"] == "low"
    assert (await service.payee(pasts.sybil_payee))["signals"]["receiving"]["distinctPayers"] == 5


async def test_a_private_list_changes_one_customers_answers_and_not_the_ledger(
    service, economy, pasts
):
    accounts = await open_accounts(service.deployment)
    allowed = (pasts.burner, pasts.drained, pasts.sybils[0])
    for wallet, name in ((pasts.rich_payee, "block"), *((w, "allow") for w in allowed)):
        await put_entry(accounts, service.customer.account_id, wallet.address, name)
    await service.ledger.append(OverrideAdded(pasts.drained.address.lower(), "Fraud."))
    blocked, burner = await service.payee(pasts.rich_payee), await service.wallet(pasts.burner)
    assert (*summary(blocked), blocked["manualOverride"]) == (0, "BLOCK", "your_block_list", True)
    assert summary(burner)[:3] == (70, "ALLOW", "your_allow_list")
    assert burner["signals"]["manual"] == {"list": "whitelist"}
    economy.explorer.faults.down = True
    for wallet in allowed[1:]:  # one is listed, and the other cannot be read
        answer = await service.wallet(wallet)
        assert (answer["recommendation"], answer["manualOverride"]) == ("BLOCK", False)

    service.client.headers.update((await new_customer(service.deployment)).headers)
    theirs = await service.payee(pasts.rich_payee)
    assert (theirs["score"], theirs["trustEventId"]) == (93, blocked["trustEventId"])
    stored = b"".join(raw for _, raw in await service.ledger.read_raw()).decode()
    for private in (service.customer.key, service.customer.account_id, "your_", "127.0.0.1"):
        assert private not in stored


async def test_keyless_readers_see_a_listing_come_and_go_with_no_new_verdict(service, pasts, clock):
    async def shown():
        score = (await service.get("agents/0/passport"))["score"]
        record = await service.client.get("/api/v1/agents/0/validation-record")
        return score["trustScore"], score["recommendation"], score["unlisted"], record.status_code

    wallet = (await service.agent(pasts.reputable_agent))["wallet"]
    added, removed = OverrideAdded(wallet, "A reason."), OverrideRemoved(wallet, "A mistake.")
    await service.ledger.append(added)
    assert await shown() == (0, "BLOCK", False, 409)
    await service.agent(pasts.reputable_agent)
    assert await shown() == (0, "BLOCK", False, 200)
    await service.ledger.append(removed)
    assert await shown() == (87, "ALLOW", True, 409)
    page = (await service.client.get("/agent/0")).text
    assert ("taken off a list" in page, "It is on the operator" in page) == (True, False)

    clock.advance(5 * MINUTE_MS)  # a listed wallet is not read
    await service.ledger.append(added)
    await service.agent(pasts.reputable_agent)
    await service.ledger.append(removed)
    assert await shown() == (None, "BLOCK", True, 409)
    assert "No longer listed" in (await service.client.get("/agent/0")).text


async def test_a_correction_previews_and_moves_a_payees_verdict(service, pasts, clock, capsys):
    clock.now = wall_clock()  # the command reads the real clock
    offer = Offer("exact", BASE, BASE_USDC, "10000", pasts.drained.address)
    await service.ledger.append(*bought(URL, clock(), offer=offer))
    before = await service.payee(pasts.drained)
    retract = ("correct", "--retract", "--url", URL, "--reason", "Ours.")

    _, preview = await operate(service.deployment, capsys, *retract)
    assert f"{before['payee']} (gets a new verdict)\n  score: {before['score']} -> " in preview
    assert "Accuracy of endpoint decisions\n  resolvedDecisions: 1 -> 0" in preview

    _, done = await operate(service.deployment, capsys, *retract, "--yes", "--json")
    clock.now, size = wall_clock(), await service.ledger.size()
    after = await service.payee(pasts.drained)
    assert after["trustEventId"] == str(size - 1)  # the correction appended it
    assert done["payees"][0]["after"]["score"] == after["score"] != before["score"]
    assert (await service.get("accuracy"))["endpointDecisions"]["resolvedDecisions"] == 0
    async with served(service.deployment) as url:
        assert (await audit_log(url))["replay"].status == "passed"


async def test_answers_are_identical_after_a_rebuild(service, pasts, clock):
    async def answers():
        return [
            await service.wallet(pasts.veteran),
            await service.payee(pasts.drained),
            await service.agent(pasts.disliked_agent),
            await service.get(f"agents/{pasts.disliked_agent.id}/history"),
        ]

    offer = Offer("exact", BASE, BASE_USDC, "10000", pasts.drained.address)
    await service.ledger.append(*bought(URL, clock(), offer=offer))
    before, size = await answers(), await service.ledger.size()
    await service.deployment.projections.rebuild()
    assert (await answers(), await service.ledger.size()) == (before, size)
