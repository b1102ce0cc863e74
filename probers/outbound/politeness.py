"""How hard one host may be asked. Waiting for one host holds up no other."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

REQUESTS_AT_ONCE = 2
REQUESTS_PER_SECOND = 10


@dataclass(slots=True)
class _Host:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(REQUESTS_AT_ONCE))
    next_start_s: float = 0
    users: int = 0


class Politeness:
    def __init__(self, requests_per_second: int = REQUESTS_PER_SECOND) -> None:
        self._interval_s = 1 / requests_per_second
        self._hosts: dict[str, _Host] = {}

    @asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        host = self._hosts.get(name) or self._hosts.setdefault(name, _Host())
        host.users += 1
        try:
            async with host.slots:
                while (wait_s := host.next_start_s - loop.time()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(wait_s)
                host.next_start_s = loop.time() + self._interval_s
                yield
        finally:
            host.users -= 1
            if not host.users:
                loop.call_at(host.next_start_s, self._forget, name, host.next_start_s)

    def _forget(self, name: str, next_start_s: float) -> None:
        host = self._hosts.get(name)
        if host and not host.users and host.next_start_s == next_start_s:
            del self._hosts[name]
