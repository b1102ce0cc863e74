"""Whether the work that is switched on is being done."""

from api.health import Health, JobHealth, ProjectionLag
from ledger.days import MINUTE_MS, SECOND_MS
from ledger.entries import decode_envelope
from probelog.deployment import Deployment
from probelog.service.job import Job, Standing
from probelog.service.schedule import all_jobs
from projections.answers.stamp import iso_or_null
from projections.answers.state import probes_in_last_day
from projections.folds.endpoints import ENDPOINTS
from projections.store.view import NotReady

MAX_LAG_MS = MINUTE_MS
MAX_AS_OF_AGE_MS = 10 * MINUTE_MS
ATOMIC_PER_USDC = 10**6


async def health_of(deployment: Deployment) -> Health:
    ledger = deployment.ledger
    folded, services, probes, overdue = await _projected(deployment)
    size = await ledger.size()
    lag = await _lag(deployment, folded, size)
    if folded and lag.seconds * SECOND_MS > MAX_LAG_MS:
        overdue.append(f"The projections are {lag.entries:,} entries behind the ledger.")
    jobs, spent = {}, 0
    for job in all_jobs():
        enabled, standing = job.enabled(deployment), await _standing(job, deployment)
        late = list(standing.overdue) if enabled else []
        last_success = iso_or_null(standing.last_success_at)
        jobs[job.name] = JobHealth(enabled=enabled, last_success=last_success, overdue=late)
        overdue += late
        spent += standing.spent_today_atomic
    return Health(
        ok=not overdue,
        status="degraded" if overdue else "ok",
        overdue=overdue,
        origin=ledger.created.origin,
        sandbox=ledger.created.sandbox,
        ledger_size=size,
        services=services,
        probes24h=probes,
        spent_today=spent / ATOMIC_PER_USDC,
        projection_lag=lag,
        jobs=jobs,
    )


async def _projected(deployment: Deployment) -> tuple[int, int, int, list[str]]:
    """The entries folded, the listed endpoints, a day's probes, and what is wrong."""
    try:
        async with deployment.projections.view() as view:
            sql = f"SELECT COUNT(*) FROM {view.table(ENDPOINTS)} WHERE listed = 1"
            [(services,)] = await view.select(sql)
            probes = await probes_in_last_day(view)
    except NotReady as error:
        return 0, 0, 0, [str(error)]
    stale = deployment.ledger.clock() - view.as_of > MAX_AS_OF_AGE_MS
    problems = [f"The projections last advanced at {iso_or_null(view.as_of)}."] if stale else []
    return view.size, services, probes, problems


async def _lag(deployment: Deployment, folded: int, size: int) -> ProjectionLag:
    waiting = await deployment.ledger.pick_raw([folded])
    age_ms = deployment.ledger.clock() - decode_envelope(waiting[0]).at if waiting else 0
    return ProjectionLag(entries=max(size - folded, 0), seconds=max(age_ms, 0) / SECOND_MS)


async def _standing(job: Job, deployment: Deployment) -> Standing:
    try:
        return await job.standing(deployment)
    except NotReady:  # already reported, once
        return Standing()
