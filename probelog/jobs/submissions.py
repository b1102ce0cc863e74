"""Lists what was submitted, and reads each such source again once a day."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import structlog

from api.accountability.submissions import conclude, waiting_submissions
from ledger.days import DAY_MS
from ledger.events.catalog import SUBMITTED
from probelog.deployment import Deployment
from probelog.wiring import open_desk, open_outbound
from probers.catalog.listings import listed_url
from probers.catalog.pages import Incomplete
from probers.catalog.submitted import Reading, read_source, sources_of
from probers.catalog.sync import Sync
from probers.outbound.client import Outbound
from projections.folds.sources import SOURCES, Source
from projections.rules.urls import host_of

MAX_PER_RUN = 10  # of submissions, and of sources that are due
INTERVAL_MS = DAY_MS
PATIENCE_MS = 7 * DAY_MS  # after this long without an answer, an endpoint counts as missed

log = structlog.get_logger()


async def sync_submitted(deployment: Deployment) -> int:
    """Gives how many sources it read. What is due follows from the ledger."""
    desk, now = await open_desk(deployment), deployment.ledger.clock()
    waiting = await waiting_submissions(desk, MAX_PER_RUN)
    async with deployment.projections.current() as view:
        found = await view.scan(SOURCES, after=SUBMITTED, before=SUBMITTED + "~")
    known = {name.removeprefix(SUBMITTED): source for name, source in found.items()}
    due = [url for url, source in known.items() if _is_due(source, now)][:MAX_PER_RUN]
    if not (urls := list(dict.fromkeys([*(s for url in waiting for s in sources_of(url)), *due]))):
        return 0
    async with open_outbound(deployment) as outbound:
        read = await asyncio.gather(*(_read(outbound, url) for url in urls))
    readings = dict(zip(urls, read, strict=True))
    for url, reading in readings.items():
        if reading.items or url in known:  # nothing is appended before a first challenge
            await _sync(deployment, url, reading, known.get(url))
    for url in waiting:
        some = [readings[source] for source in sources_of(url)]
        listed = dict.fromkeys(listed_url(item) for reading in some for item in reading.items)
        telling = [reading for reading in some if reading.items] or some
        await conclude(desk, url, list(listed), [p for one in telling for p in one.problems])
    return len(urls)


def _is_due(source: Source, now: int) -> bool:
    """One that has nothing left to list or to miss is read only if it is submitted again."""
    last = source.latest
    return now - last.observed_at >= INTERVAL_MS and bool(last.seen or last.missed or last.problem)


async def _read(outbound: Outbound, url: str) -> Reading:
    """A stranger's document that breaks our reading must not hold up the queue."""
    try:
        return await read_source(outbound, url)
    except Exception:
        log.exception("submission not read", host=host_of(url))
        return Reading(problems=[f"{url}: reading it failed on our side."], unsure=True)


async def _sync(deployment: Deployment, url: str, reading: Reading, before: Source | None) -> None:
    completed_at = before.completed_at if before else None
    patient = completed_at is not None and deployment.ledger.clock() - completed_at < PATIENCE_MS

    async def pages() -> AsyncIterator[list[Any]]:
        yield reading.items
        if reading.unsure and patient:
            raise Incomplete("a request to it failed")

    sync = Sync(deployment.ledger, deployment.projections, SUBMITTED + url, host_of(url))
    await sync.run(pages())
