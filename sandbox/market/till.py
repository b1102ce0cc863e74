"""What all sellers share: the way to the facilitator, and the calendar of the simulation."""

import asyncio
import time
from contextlib import suppress

import aiohttp

from sandbox.chain.node import DAY_S
from sandbox.terms import Json


class FacilitatorDownError(Exception):
    """The facilitator gave no verdict."""


class Till:
    def __init__(self, session: aiohttp.ClientSession, facilitator_url: str) -> None:
        self._session = session
        self._facilitator_url = facilitator_url
        self._opened_at = time.time()
        self._deferred: dict[asyncio.Task[None], asyncio.Event] = {}

    @property
    def day(self) -> int:
        """Whole days since the economy opened."""
        return int(time.time() - self._opened_at) // DAY_S

    async def ask(self, step: str, payment: Json, offer: Json) -> Json:
        """`step` is `verify` or `settle`."""
        body = {
            "x402Version": payment.get("x402Version"),
            "paymentPayload": payment,
            "paymentRequirements": offer,
        }
        try:
            async with self._session.post(f"{self._facilitator_url}/{step}", json=body) as reply:
                if reply.status not in (200, 400):
                    raise FacilitatorDownError(f"facilitator answered {reply.status} to {step}")
                verdict: Json = await reply.json()
                return verdict
        except (aiohttp.ClientError, TimeoutError) as error:
            raise FacilitatorDownError("facilitator is unreachable") from error

    def defer(self, payment: Json, offer: Json, delay_s: float | None) -> None:
        """Settle after this many real seconds, or at `settle_deferred` if that comes first."""
        released = asyncio.Event()

        async def settle() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(released.wait(), delay_s)
            with suppress(FacilitatorDownError):
                await self.ask("settle", payment, offer)

        task = asyncio.create_task(settle())
        self._deferred[task] = released
        task.add_done_callback(self._deferred.pop)

    async def settle_deferred(self) -> None:
        for released in self._deferred.values():
            released.set()
        await asyncio.gather(*self._deferred)

    async def close(self) -> None:
        for task in self._deferred:
            task.cancel()
        await asyncio.gather(*self._deferred, return_exceptions=True)
