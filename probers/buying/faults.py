"""Whether a paid request failed through our own fault, as far as that shows without the chain."""

import asyncio

import httpx

from ledger.clock import Clock
from ledger.days import SECOND_MS
from ledger.events.base import Fault
from probers.chain.shapes import Block
from probers.liveness.controls import Controls
from probers.outbound.client import Fetched
from probers.outbound.failures import CONNECTION_FAILURES

MIN_SLEEP_S = 5


class Attribution:
    """Made at the moment of signing."""

    def __init__(self, clock: Clock, controls: Controls, head: Block, validity_s: int) -> None:
        self._clock, self._controls, self._validity_s = clock, controls, validity_s
        self._wall_s, self._loop_s = clock() / SECOND_MS, asyncio.get_running_loop().time()
        self._behind_s = max(0, head.time - self._wall_s)  # that much has expired already

    async def fault(self, fetched: Fetched) -> Fault | None:
        awake_s = asyncio.get_running_loop().time() - self._loop_s
        # The loop's clock stands still while the machine is suspended.
        slept_s = max(0, self._clock() / SECOND_MS - self._wall_s - awake_s)
        ours_s = self._behind_s + slept_s + awake_s - fetched.latency_us / 1e6
        if _declined(fetched.status) and ours_s > self._validity_s / 2:
            return "prober"
        if fetched.error in CONNECTION_FAILURES:
            await self._controls.check()
            if slept_s > MIN_SLEEP_S or self._controls.failed_since(self._loop_s):
                return "prober"
        return fetched.fault


def _declined(status: int | None) -> bool:
    """Some sellers pass on their facilitator's refusal as an error of their own."""
    return status == httpx.codes.PAYMENT_REQUIRED or httpx.codes.is_server_error(status or 0)
