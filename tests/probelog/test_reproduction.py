"""Verdicts, accuracy rates and corrected scores follow from the entries alone, with no blob."""

import time
from contextlib import AsyncExitStack
from urllib.parse import quote

import pytest
import time_machine

from ledger.events.outcomes import AddressLabelled, OutcomeConfirmed, OutcomeReported
from ledger.events.verdicts import VerdictIssued
from probelog.audit.run import Options, audit_log
from probelog.demo.simulation import simulated
from probelog.demo.story import command
from probelog.operator.benchmark import load_labels, score_labels
from sandbox.chain import usdc
from sandbox.chain.wallet import Wallet
from sandbox.market.cast import TRUETICK
from tests.api.accountability.scenes import redact_everything
from tests.api.clients import api_client, served
from tests.api.customers import new_customer, without_limits

DAYS = 9  # the demo follows its verdicts for a week
# They count the redactions, which are entries too.
MOVED_BY_REDACTION = {"ledgerSize", "signed_payload", "signature", "cosignatures"}


async def add_to_the_story(deployment, stage, client):
    """Enough for every rate to be a number, an attestation, and a correction of a payee."""
    pasts = stage.economy.pasts
    strangers = [Wallet(f"stranger {n}") for n in range(12)]
    for n, wallet in enumerate((*strangers, *pasts.sybils)):
        verdict = (await client.get(f"/api/v1/wallets/{wallet.address}/score")).json()
        outcome = {"outcomeType": "confirmed_fraud" if n % 3 else "confirmed_legitimate"}
        await client.post(f"/api/v1/events/{verdict['trustEventId']}/outcome", json=outcome)
    for n in range(10):  # a payment a time, so that each verdict differs from the last
        paid = usdc.pay(stage.economy.chain, pasts.veteran, pasts.rich_payee.address, 10_000)
        body = {"wallet": pasts.veteran.address, "txHash": paid.hash}
        (await client.post("/api/v1/payments/x402", json=body)).raise_for_status()
        verdict = (await client.get(f"/api/v1/wallets/{pasts.veteran.address}/score")).json()
        outcome = {"outcomeType": "confirmed_legitimate" if n else "chargeback_dispute"}
        await client.post(f"/api/v1/events/{verdict['trustEventId']}/outcome", json=outcome)
    reports = [entry async for entry in deployment.ledger.entries(types=[OutcomeReported])]
    confirmed = [OutcomeConfirmed(one.event.verdict, one.seq, "Checked.") for one in reports]
    await deployment.ledger.append(*confirmed)
    labels = [AddressLabelled(wallet.address.lower(), "bad") for wallet in strangers]
    await load_labels(deployment, labels)
    await score_labels(deployment, "payee")
    await client.get(f"/api/v1/payees/{TRUETICK.address}/score")
    retract = ("--retract", "--url", stage.shops["right_price"].url, "--evidence", "purchases")
    since = ("--from", (await client.get("/api/digests")).json()[DAYS - 3]["day"])
    done = await command(deployment, "correct", *retract, *since, "--reason", "Ours.", "--yes")
    assert [payee["payee"] for payee in done["payees"]] == [TRUETICK.address.lower()]


async def answers(deployment, client):
    """Each subject's verdict as its customer gets it, and all that keyless readers get."""
    verdicts = [entry.event async for entry in deployment.ledger.entries(types=[VerdictIssued])]
    paths = [f"/api/v1/{v.subject.kind}s/{v.subject.id}/score" for v in verdicts]
    for agent in {v.subject.id for v in verdicts if v.subject.kind == "agent"}:
        paths += [f"/api/v1/agents/{agent}/{part}" for part in ("history", "validation-record")]
    services = (await client.get("/api/services")).json()
    paths += [f"/score/{quote(one['id'], safe='')}" for one in services if one["n_probes"]]
    paths += [f"/api/v1/{name}" for name in ("accuracy", "corrections", "endpoints")]
    paths += ["/api/services", "/api/transparency/operator-overrides"]
    return {p: (await client.get(p)).raise_for_status().json() for p in dict.fromkeys(paths)}


def unstamped(node):
    if isinstance(node, dict):
        return {k: unstamped(v) for k, v in node.items() if k not in MOVED_BY_REDACTION}
    return [unstamped(item) for item in node] if isinstance(node, list) else node


async def audited(deployment):
    async with served(deployment) as url:
        report = await audit_log(url, Options(key=deployment.ledger.created.log_key))
    assert (report.ok, report["replay"].status) == (True, "passed"), report.text
    varying = ("entries", "answers", "scorecards", "_not_checked")  # by chance, or by redaction
    return {name: n for name, n in report["replay"].counts.items() if not name.endswith(varying)}


@pytest.mark.long
async def test_a_rebuild_and_an_audit_give_the_same_also_with_every_blob_redacted(tmp_path):
    async with simulated(tmp_path, DAYS, None, "http://127.0.0.1") as (demo, stage):
        deployment, ledger = without_limits(demo), demo.ledger
        async with api_client(deployment) as client, AsyncExitStack() as stack:
            client.headers.update((await new_customer(deployment)).headers)
            await add_to_the_story(deployment, stage, client)
            stack.enter_context(time_machine.travel(time.time(), tick=False))
            await answers(deployment, client)  # renews the verdicts that are over a day old
            before, size = await answers(deployment, client), await ledger.size()
            accuracy = before["/api/v1/accuracy"]
            assert 0 < accuracy["allowAdverseRate"] < 1
            assert 0 < accuracy["blockFalsePositiveRate"] < 1
            assert accuracy["detectedOnly"]["resolvedVerdicts"] > 0
            assert accuracy["operatorBenchmark"]["detectionRate"] is not None
            assert before["/api/v1/corrections"]["count"] == 2

            replayed = await audited(deployment)
            types = await ledger.count_types(0, size)
            assert replayed["verdicts"] == types["verdict.issued.v2"]
            await deployment.projections.rebuild()
            assert await answers(deployment, client) == before

            await redact_everything(deployment)
            assert not await ledger.database.fetch("SELECT 1 FROM blobs WHERE content IS NOT NULL")
            assert unstamped(await answers(deployment, client)) == unstamped(before)
            await deployment.projections.rebuild()
            assert unstamped(await answers(deployment, client)) == unstamped(before)
            assert await audited(deployment) == replayed
