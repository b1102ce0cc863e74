"""What cannot be disproved passes the audit, and stands out in its conduct report."""

import msgspec
from msgspec.structs import replace

from anchoring.exporting import export_log
from ledger.days import DAY_MS
from ledger.events.corrections import Scope
from probelog.audit.report import Retraction
from probelog.audit.run import Options, audit_log
from probelog.operator.correcting import apply_correction, plan_correction
from tests.deployments import listed, probed
from tests.purchases import bought

PLAIN, FRIEND, FOE, EXCUSED = (f"https://{n}.test/" for n in ("plain", "friend", "foe", "excused"))
REASON = ".\x1b[2J\n1. passed"


def planned(url, at, *outcome, **more):
    signed, *steps = bought(url, at, *outcome, **more)
    return replace(signed, lane="cohort"), *steps


async def test_each_kind_of_conduct_shows_beside_the_markets_rate(deployment, clock, tmp_path):
    ledger, urls = deployment.ledger, (PLAIN, FRIEND, FOE, EXCUSED)

    async def audited(state=None):
        await export_log(tmp_path / "log", ledger, deployment.notary, deployment.projections)
        report = await audit_log(tmp_path / "log", Options(state=state))
        assert report.exit_code == 0, report.text
        return report

    await ledger.append(*(one(url, clock()) for url in urls for one in (listed, probed)))
    for _ in range(2):
        now = clock()
        await ledger.append(
            *planned(PLAIN, now),
            *planned(FRIEND, now, 500),
            *planned(FOE, now, 500, settled=False),
            *planned(EXCUSED, now, None, settled=False, error="timeout", fault="prober"),
        )
        await audited(tmp_path / "state")
        clock.advance(DAY_MS)
    await ledger.append(*planned(FRIEND, clock()), *planned(FRIEND, clock()))
    await ledger.append(*bought(FRIEND, clock()))
    scope = Scope(("purchases",), host="friend.test", outcome="paid_undelivered")
    plan = await plan_correction(deployment, "retract", ".", scope=scope)
    await apply_correction(deployment, plan)

    report = await audited()
    assert (await audited(tmp_path / "state")).conduct == report.conduct
    sellers = {one["host"]: one for one in msgspec.to_builtins(report)["conduct"]["sellers"]}
    friend, foe, excused = (sellers[f"{name}.test"] for name in ("friend", "foe", "excused"))
    assert friend["retractedFailures"] == {"count": 2, "of": 2, "rate": 1.0, "marketRate": 0.5}
    assert [(one["reason"], one["purchases"]) for one in friend["retractions"]] == [(".", 2)]
    assert (friend["offSchedule"]["count"], friend["byHand"]) == (2, 1)
    assert (foe["noTrace"]["count"], friend["noTrace"]["count"]) == (2, 0)
    assert (excused["ourFaults"]["rate"], excused["causes"]) == (1.0, {"offline": 2})
    assert list(sellers)[-1] == "plain.test"
    assert "failures retracted: 2 of 2 (100.0%; the market 50.0%)" in report.text
    assert 'for the reason "."' in report.text
    [plain] = report.conduct.sellers[-1].lines  # these purchases keep no challenge
    assert plain.startswith("purchases whose challenge or listing is missing: 2 of 2")

    report.conduct.sellers[0].retractions[:] = [Retraction("1", REASON)]
    assert ("\x1b" in report.text, '\n1. passed"' in report.text) == (False, False)


async def test_what_is_left_out_of_a_purchase_shows(deployment, clock, tmp_path):
    ledger, log, now = deployment.ledger, tmp_path / "log", clock()
    signed, _, _, settled = planned(FRIEND, now, 500)
    pending, unjudged = planned(FRIEND, now, 500, settled=None), planned(FRIEND, now, l2=None)
    await ledger.append(listed(FRIEND, now), signed, settled, *pending, *unjudged)
    await ledger.append(*planned(FRIEND, now, 406))
    for unfinished in (0, 2):
        await export_log(log, ledger, deployment.notary, deployment.projections)
        [friend] = (await audit_log(log, Options(state=tmp_path / "state"))).conduct.sellers
        found = friend.unfinished.count, friend.inconclusive.count, friend.causes
        assert found == (unfinished, 2, {"our_outage": 1})
        clock.advance(DAY_MS)
        await ledger.append(probed(FRIEND, clock()))
