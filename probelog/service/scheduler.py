"""Runs each job over and over, apart from the others, and keeps the projections level."""

import asyncio
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path

import structlog

from ledger.days import MINUTE_MS
from ledger.errors import ProbelogError
from probelog.deployment import Deployment, open_deployment
from probelog.service.job import Job
from probelog.service.schedule import all_jobs

MAX_BACKOFF_S = 300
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
    _run_until_terminated(folder, all_jobs())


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
    async with asyncio.TaskGroup() as group:
        for job in jobs:
            if job.enabled(deployment):
                group.create_task(_repeat(deployment, job))


async def _repeat(deployment: Deployment, job: Job) -> None:
    structlog.contextvars.bind_contextvars(job=job.name)
    pause_s = job.poll_s
    while True:
        try:
            await _run_alone(deployment, job)
            pause_s = job.poll_s
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            pause_s = min(2 * pause_s, max(job.poll_s, MAX_BACKOFF_S))
            trace = None if isinstance(error, ProbelogError) else error
            log.error("job.failed", reason=str(error), retry_in_s=pause_s, exc_info=trace)
        await asyncio.sleep(pause_s)


async def _run_alone(deployment: Deployment, job: Job) -> None:
    """Whichever process holds the job's lock does what is due. The others then find nothing."""
    async with deployment.ledger.database.exclusive(f"scheduled-{job.name}"):
        # In a task of its own, so that a cancellation inside the job is not taken for shutdown.
        await asyncio.ensure_future(job.run(deployment))
