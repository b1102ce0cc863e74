"""Runs each job over and over, apart from the others, and keeps the projections level."""

import asyncio
import secrets
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path

import structlog
from msgspec.structs import replace

from ledger.days import MINUTE_MS
from ledger.errors import ProbelogError
from probelog.deployment import Deployment, open_deployment
from probelog.jobs import Job
from probelog.jobs.schedule import JOBS
from probelog.service.board import (
    Failure,
    Heartbeat,
    Problem,
    post,
    publishable,
    read_notices,
    take_down,
)
from probelog.wiring import release

HEARTBEAT_S = 10
AS_OF_REFRESH_MS = MINUTE_MS  # evidence ages out even while nothing is appended

PROJECTING = Job(
    "projections",
    run=lambda deployment: deployment.projections.catch_up(max_age_ms=AS_OF_REFRESH_MS),
    poll_s=0.1,
)

log = structlog.get_logger()


def run_projector(folder: Path) -> None:
    """A process of its own, since behind a sweep's requests the projections would stand still."""
    _run_until_terminated(folder, [PROJECTING])


def run_scheduler(folder: Path) -> None:
    _run_until_terminated(folder, JOBS)


def _run_until_terminated(folder: Path, jobs: Sequence[Job]) -> None:
    async def until_terminated() -> None:
        async with open_deployment(folder) as deployment:
            deployment.projections.leave_to_others = PROJECTING not in jobs
            running = asyncio.create_task(run_jobs(deployment, jobs))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, _cancel_once, running)
            await asyncio.wait([running])
            if not running.cancelled():
                running.result()

    asyncio.run(until_terminated())


def _cancel_once(task: asyncio.Task[None]) -> None:
    if not task.cancelling():  # a second time would interrupt the jobs' cleaning up
        task.cancel()


async def run_jobs(deployment: Deployment, jobs: Iterable[Job]) -> None:
    """Until it is cancelled."""
    enabled = [job for job in jobs if job.enabled(deployment)]
    async with asyncio.TaskGroup() as group:
        if scheduled := [job.name for job in enabled if job is not PROJECTING]:
            group.create_task(_beat(deployment, scheduled))
        for job in enabled:
            group.create_task(_repeat(deployment, job))


async def _beat(deployment: Deployment, jobs: Sequence[str]) -> None:
    """Tells health that this service is alive, and at last that it ended and did not die."""
    name, clock = secrets.token_hex(8), deployment.ledger.clock
    for other, beat in (await read_notices(deployment, Heartbeat)).items():
        if not beat.is_alive(clock()):
            await take_down(deployment, Heartbeat, other)
    try:
        while True:
            await post(deployment, name, Heartbeat(clock(), release(), jobs))
            await asyncio.sleep(HEARTBEAT_S)
    finally:
        await post(deployment, name, Heartbeat(clock(), release(), jobs, ended=True))


async def _repeat(deployment: Deployment, job: Job) -> None:
    structlog.contextvars.bind_contextvars(job=job.name)
    pause_s, failure = job.poll_s, (await read_notices(deployment, Failure)).get(job.name)
    while True:
        try:
            await _run_alone(deployment, job)
            pause_s = job.poll_s
            if failure and failure.since is not None:
                await post(deployment, job.name, failure := replace(failure, since=None))
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            pause_s = min(2 * pause_s, max(job.poll_s, job.max_pause_s))
            trace = None if isinstance(error, ProbelogError) else error
            log.error("job.failed", reason=str(error), retry_in_s=pause_s, exc_info=trace)
            now, problem = deployment.ledger.clock(), Problem("It failed.", str(error))
            failure = Failure(now, publishable(problem), (failure and failure.since) or now)
            await post(deployment, job.name, failure)
        await asyncio.sleep(pause_s)


async def _run_alone(deployment: Deployment, job: Job) -> None:
    """Whichever process holds the job's lock does what is due. The others then find nothing."""
    async with deployment.ledger.database.exclusive(f"scheduled-{job.name}"):
        # In a task of its own, so that a cancellation inside the job is not taken for shutdown.
        await asyncio.ensure_future(job.run(deployment))
