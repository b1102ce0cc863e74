"""Real data folders on a clock that tests move, and the real command in a process of its own."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

from ledger.clock import wall_clock
from ledger.days import DAY_MS, HOUR_MS
from ledger.events.catalog import EndpointListed, Listing, Offer
from ledger.events.probes import EndpointProbed, L0Result, Sample
from probelog.deployment import create_deployment, open_deployment
from probers.liveness.verdicts import not_passed
from projections.rules.networks import BASE, BASE_USDC
from tests.commands import run_command
from tests.postgres import with_storage

ORIGIN = "probelog.test/log"
OFFER = Offer("exact", BASE, BASE_USDC, "10000", "0x" + "ab" * 20)


class FakeClock:
    """Starts at 01:00 UTC some days ago, so that a real process can carry on with the ledger."""

    def __init__(self, days_ago=5):
        self.now = (wall_clock() // DAY_MS - days_ago) * DAY_MS + HOUR_MS

    def __call__(self):
        return self.now

    def advance(self, ms):
        self.now += ms


@asynccontextmanager
async def new_deployment(folder, settings="", *, clock=wall_clock, transport=None):
    await create_deployment(folder, ORIGIN, with_storage(settings), clock=clock)
    async with open_deployment(folder, clock=clock, transport=transport) as deployment:
        yield deployment


def listed(url, at=0, source="catalog", **listing):
    listing = {"fingerprint": "0", "method": "GET", "offers": (OFFER,), **listing}
    return EndpointListed(url, source, at, Listing(**listing), "0" * 64)


def probed(url, at, latencies_ms=(100, 200, 300), verdict="pass", reason=None):
    """A latency of None is a failed sample."""
    samples = tuple(
        Sample(error="timeout", fault="seller") if ms is None else Sample(402, ms * 1000)
        for ms in latencies_ms
    )
    reason = reason or {"fail": "no_402", "unverified": "blocked"}.get(verdict)
    fault = not_passed(reason).fault if reason else None
    l0 = L0Result(verdict, reason, fault, offers=(OFFER,) if verdict == "pass" else ())
    return EndpointProbed(url, at, "main", l0, samples)


class Finished(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


async def probelog(*arguments, cwd=None, env=None):
    """Runs the command without blocking servers that live in the test's loop.

    With `env` it starts a new Python, since some variables are read only at the start.
    """
    words = [*map(str, arguments)]
    command = [sys.executable, "-m", "probelog", *words]
    if env is None:
        done = await asyncio.to_thread(run_command, words, cwd)
    else:
        done = await asyncio.to_thread(
            subprocess.run, command, capture_output=True, text=True, cwd=cwd, env=env, timeout=240
        )
    assert "Traceback" not in done.stderr, done.stderr
    return Finished(command, done.returncode, done.stdout, done.stderr)
