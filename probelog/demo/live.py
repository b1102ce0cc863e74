"""Keeps the sandbox going in real time, and serves a deployment from inside this process."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from granian.constants import Interfaces
from granian.server.embed import Server

from probelog.demo.stage import Stage
from probelog.deployment import Deployment
from probelog.service.supervisor import DEFAULT_HOST, accepts
from probelog.service.wiring import open_app

BLOCK_INTERVAL_S = 5


async def until_stopped(stage: Stage) -> None:
    """Mines a Bitcoin block whenever a calendar waits for one, until Ctrl-C or SIGTERM."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    confirmed = 0
    while not stop.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), BLOCK_INTERVAL_S)
        if (accepted := sum(len(one.digests) for one in stage.world.calendars)) > confirmed:
            confirmed = accepted
            stage.world.mine()


@asynccontextmanager
async def serving(deployment: Deployment, port: int) -> AsyncIterator[str]:
    """Not `probelog serve`, whose worker processes would lack the sandbox's transport."""
    await deployment.projections.catch_up(max_age_ms=1)
    stopping = asyncio.Event()
    async with open_app(deployment, stopping=stopping) as app:
        server = Server(
            app,
            DEFAULT_HOST,
            port,
            interface=Interfaces.ASGINL,
            websockets=False,
            log_enabled=False,
        )
        running = asyncio.create_task(server.serve())
        try:
            while not accepts(DEFAULT_HOST, port):
                if (await asyncio.wait([running], timeout=0.02))[0]:
                    running.result()
            yield f"http://{DEFAULT_HOST}:{port}"
        finally:
            stopping.set()
            server.stop()  # type: ignore[no-untyped-call]
            await running
