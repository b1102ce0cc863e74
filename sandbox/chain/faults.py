"""Switches that make a hosted API fail in the usual ways."""

import asyncio
import time
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler


@dataclass
class Faults:
    down: bool = False
    delay_s: float = 0
    max_per_second: int | None = None  # 0 refuses every request.
    requests: int = 0
    _window_ends: float = field(default=0, repr=False)
    _in_window: int = field(default=0, repr=False)

    def application(self) -> web.Application:
        """An application whose routes all obey these switches."""

        @web.middleware
        async def obey(request: web.Request, handler: Handler) -> web.StreamResponse:
            self.requests += 1
            if self.delay_s:
                await asyncio.sleep(self.delay_s)
            if self.down:
                return web.Response(status=503, text="Service Unavailable")
            headers, allowed = self._count()
            if allowed:
                response = await handler(request)
            else:
                response = web.json_response({"message": "Too Many Requests"}, status=429)
            response.headers.update(headers)
            return response

        return web.Application(middlewares=[obey])

    def _count(self) -> tuple[dict[str, str], bool]:
        """Blockscout's rate-limit headers, whose reset is in milliseconds, and the decision."""
        if self.max_per_second is None:
            return {}, True
        now = time.monotonic()
        if now >= self._window_ends:
            self._window_ends, self._in_window = now + 1, 0
        self._in_window += 1
        headers = {
            "x-ratelimit-limit": str(self.max_per_second),
            "x-ratelimit-remaining": str(max(0, self.max_per_second - self._in_window)),
            "x-ratelimit-reset": str(round((self._window_ends - now) * 1000)),
        }
        return headers, self._in_window <= self.max_per_second
