"""Sealing and anchoring. Each step that a day takes has a time by which it is overdue."""

from ledger.days import DAY_MS, HOUR_MS, day_end, day_of
from probelog.deployment import Deployment
from probelog.service.job import Job, Standing, on_first_run
from projections.folds.digests import DIGESTS, SealedDay

SEAL_WITHIN_MS = HOUR_MS  # of the day's end
SUBMIT_WITHIN_MS = 3 * HOUR_MS  # of the day's end
CONFIRM_WITHIN_MS = DAY_MS  # of its submission; calendars usually take some hours
VERIFY_WITHIN_MS = 2 * DAY_MS  # of its submission


async def _standing(deployment: Deployment) -> Standing:
    settings, ledger = deployment.settings.anchoring, deployment.ledger
    async with deployment.projections.view() as view:
        days = list((await view.scan(DIGESTS)).values())
    now, first, overdue = ledger.clock(), await ledger.entry(0), []
    open_day = day_of(day_end(days[-1].seal.day) if days else first.at if first else now)
    if now - day_end(open_day) > SEAL_WITHIN_MS:
        overdue.append(f"No day has been sealed from {open_day} on.")
    for status, switched_on, within_ms, problem in (
        ("unsubmitted", settings.calendars, SUBMIT_WITHIN_MS, "No calendar has accepted"),
        ("pending", settings.calendars, CONFIRM_WITHIN_MS, "No Bitcoin block confirms"),
        ("attested", settings.bitcoin, VERIFY_WITHIN_MS, "No block header has been checked for"),
    ):
        late = [d for d in days if d.status == status and now - _waiting_since(d) > within_ms]
        if switched_on and late:
            others = f" and {len(late) - 1} more" if late[1:] else ""
            overdue.append(f"{problem} the day {late[0].seal.day}{others}.")
    done_at = [at for d in days for at in (d.sealed_at, *(a.submitted_at for a in d.anchors))]
    return Standing(max(done_at, default=None), overdue)


def _waiting_since(day: SealedDay) -> int:
    return min((anchor.submitted_at for anchor in day.anchors), default=day_end(day.seal.day))


ANCHOR = Job(
    "anchor", on_first_run("probelog.jobs.anchor:anchor_days"), poll_s=300, standing=_standing
)
