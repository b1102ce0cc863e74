"""The main host's share of probing, where there are vantages. It takes work as they do."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import structlog

from ledger.errors import StorageError
from ledger.events.probes import EndpointProbed
from probelog.deployment import Deployment
from probelog.fleet import open_dispatch
from probelog.network import open_operator_client, open_outbound
from probers.fleet.leases import EVERY_HOST, Holder
from probers.fleet.rounds import RENEWALS_PER_LEASE, probe_round
from probers.liveness.controls import Controls
from probers.liveness.prober import Observation, Prober
from probers.liveness.sweep import Sweep

log = structlog.get_logger()


async def probe_share(
    deployment: Deployment, recorded: Callable[[list[EndpointProbed]], None]
) -> None:
    """Round after round, until nothing of its share is due and free."""
    settings, dispatch = deployment.settings.probing, await open_dispatch(deployment)
    holder = _new_holder(deployment)

    async def record(observations: Sequence[Observation]) -> None:
        while observations and (refused := await dispatch.record(holder.vantage, observations)):
            observations = [one for n, one in enumerate(observations) if n not in refused]
        recorded([one.event for one in observations])

    async with open_outbound(deployment) as outbound, open_operator_client(deployment) as own:
        controls = Controls(own, deployment.settings.network.control_urls)
        prober = Prober(outbound, holder.vantage, deployment.ledger.clock)
        try:
            while True:
                await controls.check()
                if not controls.online:
                    log.warning(
                        "probe.offline", reason="No control URL answers, so no work is taken."
                    )
                    return
                asked_s = asyncio.get_running_loop().time()
                if not (work := await dispatch.take(holder)).targets:
                    return
                await probe_round(
                    work,
                    Sweep(prober, controls, settings.concurrency),
                    outbound,
                    record,
                    renew=lambda: dispatch.renew(holder),
                    asked_s=asked_s,
                    lease_s=settings.lease_seconds,
                )
        finally:
            with suppress(StorageError):  # the leases then run out
                await dispatch.leases.release(holder)


@asynccontextmanager
async def holding_every_host(deployment: Deployment) -> AsyncIterator[None]:
    """For a sweep that shares nothing: no vantage is given work until it ends."""
    leases, holder = (await open_dispatch(deployment)).leases, _new_holder(deployment)

    async def keep() -> None:
        while True:
            await asyncio.sleep(deployment.settings.probing.lease_seconds / RENEWALS_PER_LEASE)
            with suppress(StorageError):
                if not await leases.renew(holder):
                    await leases.claim(holder, [EVERY_HOST])

    await leases.claim(holder, [EVERY_HOST])
    keeping = asyncio.create_task(keep())
    try:
        yield
    finally:
        keeping.cancel()
        with suppress(StorageError):
            await leases.release(holder)


def _new_holder(deployment: Deployment) -> Holder:
    return Holder(deployment.settings.probing.vantage, secrets.token_hex(8))
