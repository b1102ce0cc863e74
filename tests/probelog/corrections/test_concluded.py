"""What follows from a correction is in its commit, in the public log, and in the audit."""

import pytest
from msgspec.structs import replace

from ledger.events.corrections import CorrectionConcluded, Scope
from ledger.events.wallets import History, Subject, WalletObserved
from probelog.audit.run import audit_log
from probelog.operator.correcting import apply_correction, plan_correction
from probelog.operator.correction_effects import KnockOn
from probelog.wiring import open_scorer
from tests.api.clients import api_client, served
from tests.deployments import OFFER
from tests.purchases import bought

URL, OTHER = "https://seller.test/", "https://other.test/"
PAYEE = Subject("payee", OFFER.network, OFFER.pay_to)


async def judge_payee(deployment, clock, balance="0"):
    await deployment.projections.catch_up()
    async with open_scorer(deployment) as scorer:
        await scorer._issue(WalletObserved(PAYEE, clock(), balance=balance, history=History()))


@pytest.fixture
async def plan(deployment, clock):
    anothers = bought(OTHER, clock(), offer=replace(OFFER, pay_to="0x" + "12" * 20))
    await deployment.ledger.append(*bought(URL, clock()), *anothers)
    await judge_payee(deployment, clock)
    return await plan_correction(deployment, "retract", "Ours.", scope=Scope(url=URL))


async def replayed(deployment):
    await deployment.projections.catch_up()
    async with served(deployment) as url:
        return (await audit_log(url))["replay"]


async def test_a_crash_just_after_the_commit_leaves_everything(deployment, plan, monkeypatch):
    size, append_if = await deployment.ledger.size(), deployment.ledger.append_if

    async def crashing(*arguments, **options):
        await append_if(*arguments, **options)
        raise RuntimeError("crash")

    monkeypatch.setattr(deployment.ledger, "append_if", crashing)
    with pytest.raises(RuntimeError, match="crash"):
        await apply_correction(deployment, plan)
    types = [entry.event.type_name() async for entry in deployment.ledger.entries(size)]
    assert types[-3:] == ["correction.concluded", "wallet.observed", "verdict.issued.v2"]
    async with api_client(deployment) as client:
        [logged] = (await client.get("/api/v1/corrections")).json()["corrections"]
        page = (await client.get("/corrections")).text
    assert ([one["payee"] for one in logged["payees"]], logged["payeeCount"]) == ([PAYEE.id], 1)
    flags = [logged["payees"][0][when]["flags"] for when in ("before", "after")]
    assert ["delivers_to_us" in text for text in flags] == [True, False]
    assert logged["endpointDecisions"] == {
        "before": {"resolvedDecisions": 2},
        "after": {"resolvedDecisions": 1},
    }
    assert ("Graded decisions" in page, "Payee " in page) == (True, True)
    check = await replayed(deployment)
    assert (check.status, check.counts["correction_conclusions"]) == ("passed", 1), check.reason


@pytest.mark.parametrize("arrives", ["purchase", "verdict"])
async def test_evidence_just_before_the_commit_is_taken_in(
    deployment, clock, plan, monkeypatch, arrives
):
    append_if = deployment.ledger.append_if

    async def overtaken(*arguments, **options):
        monkeypatch.undo()
        if arrives == "purchase":
            await deployment.ledger.append(*bought(OTHER, clock()))
        else:
            clock.advance(2 * 86_400_000)
            await judge_payee(deployment, clock, balance="5000000")
        return await append_if(*arguments, **options)

    monkeypatch.setattr(deployment.ledger, "append_if", overtaken)
    await apply_correction(deployment, plan)
    check = await replayed(deployment)
    assert check.status == "passed", check.reason


LIES = {
    "no accuracy": (lambda c, *rest: [replace(c, accuracy=()), *rest], "to accuracy"),
    "no payee": (lambda c, *_: [replace(c, payees=())], "to payees"),
    "no verdict": (lambda c, *_: [c], "new verdict"),
    "another correction's": (lambda c, *_: [replace(c, correction="7")], "no correction"),
}


@pytest.mark.parametrize(("lie", "cause"), LIES.values(), ids=LIES)
async def test_a_misstated_conclusion_fails_the_audit(deployment, plan, monkeypatch, lie, cause):
    events = KnockOn.events
    monkeypatch.setattr(KnockOn, "events", lambda *arguments: lie(*events(*arguments)))
    await apply_correction(deployment, plan)
    check = await replayed(deployment)
    assert (check.status, cause in check.reason) == ("failed", True), check.reason


async def test_a_correction_with_no_conclusion_fails_the_audit(deployment, plan, monkeypatch):
    events = KnockOn.events
    monkeypatch.setattr(
        KnockOn,
        "events",
        lambda *a: [e for e in events(*a) if not isinstance(e, CorrectionConcluded)],
    )
    await apply_correction(deployment, plan)
    async with api_client(deployment) as client:
        [shown] = (await client.get("/api/v1/corrections")).json()["corrections"]
    assert (shown["payees"], shown["endpointDecisions"]) == (None, None)
    assert "never stated what followed" in (await replayed(deployment)).reason
