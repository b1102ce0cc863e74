"""Probes one round of leased work, on the main host or a vantage, and stops if the lease does."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import structlog

from ledger.errors import ProbelogError
from probers.fleet.messages import Lease, Work
from probers.liveness.prober import Target
from probers.liveness.sweep import Record, Sweep
from probers.outbound.client import Outbound

RENEWALS_PER_LEASE = 4

log = structlog.get_logger()


async def probe_round(
    work: Work,
    sweep: Sweep,
    outbound: Outbound,
    record: Record,
    *,
    renew: Callable[[], Awaitable[Lease]],
    asked_s: float,
    lease_s: int,
) -> None:
    """A lease is counted from when it was asked for, so it ends here before it ends there."""
    loop = asyncio.get_running_loop()
    outbound.excluded = frozenset(work.excluded)

    async def targets(host: str) -> AsyncIterator[Target]:
        for target in work.targets[host]:
            if host not in outbound.excluded:
                yield target

    async def hosts() -> AsyncIterator[AsyncIterator[Target]]:
        for host in work.targets:
            yield targets(host)

    async def keep(deadline: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(lease_s / RENEWALS_PER_LEASE)
            sent_s = loop.time()
            with suppress(ProbelogError):  # the deadline decides how long to go on trying
                lease = await renew()
                outbound.excluded = frozenset(lease.excluded)
                held = work.targets.keys() <= set(lease.hosts)
                if not deadline.expired():
                    deadline.reschedule(sent_s + lease_s if held else sent_s)

    try:
        async with asyncio.timeout_at(asked_s + lease_s) as deadline:
            keeping = asyncio.create_task(keep(deadline))
            try:
                await sweep.run(hosts(), record)
            finally:
                keeping.cancel()
    except TimeoutError:
        log.warning("probe.lease_lost", hosts=len(work.targets))
