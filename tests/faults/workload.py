"""What a process does until it is killed. It tells its parent all that it has promised anyone."""

import asyncio
import itertools
import logging
import time

from anchoring.sealing import seal_days
from ledger.blobs import Blob
from ledger.days import DAY_MS
from probelog.deployment import open_deployment
from probelog.jobs.anchor import anchor_days
from probelog.logs import configure_logs
from tests.deployments import listed, probed

PHASES = ("appending", "projecting", "sealing", "anchoring")
PAUSE_S = 0.03


def work(folder, now, name, parent):
    configure_logs(logging.ERROR)
    asyncio.run(_work(folder, now, name, parent.send))


async def _work(folder, now, name, tell):
    numbers = itertools.count()
    async with open_deployment(folder, clock=lambda: now.value) as deployment:
        ledger = deployment.ledger

        async def append():
            url = f"https://{name}.test/{next(numbers)}"
            events = (listed(url, now.value), probed(url, now.value))
            appended = await ledger.append(*events, blobs=[blob := Blob.of_text(url)])
            tell(("acknowledged", appended.seq, url, blob.digest))

        async def append_many():
            for _ in range(3):
                await asyncio.gather(*(append() for _ in range(3)))

        async def seal():
            now.value += DAY_MS
            await seal_days(ledger, deployment.notary)

        async def serve():
            while True:
                await append()
                tell(("signed", await deployment.notary.checkpoint()))
                await asyncio.sleep(PAUSE_S)

        steps = (
            append_many,
            deployment.projections.catch_up,
            seal,
            lambda: anchor_days(deployment),
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(serve())
            for phase, step in itertools.cycle(zip(PHASES, steps, strict=True)):
                tell(("began", phase, time.monotonic()))
                await step()
