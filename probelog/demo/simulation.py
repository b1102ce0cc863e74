"""Lives through the last days with the real jobs, on a clock that jumps from day to day."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from unittest.mock import patch

import time_machine

from ledger.clock import wall_clock
from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from probelog.demo.stage import Stage, open_stage
from probelog.demo.story import Story
from probelog.deployment import Deployment, create_deployment, open_deployment
from probelog.jobs.anchor import anchor_days
from probelog.jobs.buy import buy_due
from probelog.jobs.catalog import sync_catalogs
from probelog.jobs.probe import probe_due
from probelog.jobs.reconcile import reconcile_payments
from probelog.jobs.witness import witness_checkpoint
from probelog.terminal import progress_bar
from projections.rules.windows import SHORT_WINDOW_MS

ORIGIN = "demo.probelog.test/log"
WORK_BEGINS_MS = 6 * HOUR_MS
DAILY_SLIP_MS = MINUTE_MS  # keeps a whole interval between one day's probes and the next's
RETRIES_AFTER_MS = 30 * MINUTE_MS
MAX_ROUNDS = 5  # of buying in a day, a short window apart, while some endpoint is in haste


@asynccontextmanager
async def simulated(
    folder: Path, days: int, catalog: Path | None, url: str, provider: str = "archive"
) -> AsyncIterator[tuple[Deployment, Stage]]:
    """Gives a deployment whose days up to yesterday are sealed, back on the real clock."""
    first_day = (wall_clock() // DAY_MS - days) * DAY_MS
    async with AsyncExitStack() as stack:
        with (
            progress_bar("Days") as progress,
            time_machine.travel((first_day + HOUR_MS) / SECOND_MS) as clock,
        ):
            stage = await stack.enter_async_context(open_stage(catalog, provider))
            settings = stage.settings(url) + stage.chains_settings
            created = await create_deployment(folder, ORIGIN, settings, sandbox=True)
            for witness in stage.world.witnesses:
                witness.trust(created.log_key)
            # Also keeps a real key in the operator's environment out of the demo.
            stack.enter_context(patch.dict(os.environ, stage.keys))
            deployment = await stack.enter_async_context(
                open_deployment(folder, transport=stage.world.transport)
            )
            story = Story(deployment, stage, days)
            for day in range(days):
                progress(day, days)
                begins = first_day + day * (DAY_MS + DAILY_SLIP_MS) + WORK_BEGINS_MS
                clock.move_to(begins / SECOND_MS)
                await _morning(deployment, stage, day)
                await story.before_buying(day)
                for tick in range(MAX_ROUNDS):
                    clock.move_to((begins + tick * SHORT_WINDOW_MS) / SECOND_MS)
                    bought = await buy_due(deployment)
                    clock.shift(RETRIES_AFTER_MS / SECOND_MS)
                    await reconcile_payments(deployment)
                    if tick == 0:
                        await probe_due(deployment)
                    if all(result.lane != "haste" for result in bought.results):
                        break
                await story.after_buying(day)
        await sync_catalogs(deployment)  # or the service would begin with its sync overdue
        await _anchor(deployment, stage)
        yield deployment, stage


async def _morning(deployment: Deployment, stage: Stage, day: int) -> None:
    if day:
        stage.world.begin_day()
        await _anchor(deployment, stage)
    await sync_catalogs(deployment)
    await probe_due(deployment)


async def _anchor(deployment: Deployment, stage: Stage) -> None:
    await anchor_days(deployment)
    stage.world.mine()
    await anchor_days(deployment)
    await witness_checkpoint(deployment)
