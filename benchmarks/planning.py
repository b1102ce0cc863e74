"""Runs the planner alone: two months of a catalog file with and without farmers, then its speed.

python -m benchmarks.planning [CATALOG.json]
"""

import asyncio
import json
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from probelog.interpreter import collect_less_often
from probelog.jobs.buy import _begin
from probelog.jobs.purses import means_of
from probelog.wiring import open_outbound
from probers.buying.agenda import follow_plan
from probers.buying.forecast import simulate
from probers.buying.inputs import _side_effect
from probers.buying.seats import seats_for
from tests.deployments import OFFER, listed, new_deployment, probed
from tests.plans import FARMS, MIDNIGHT, SETTINGS, from_catalog

BUDGET = int(SETTINGS.daily_budget)


def months(catalog: Path) -> None:
    honest = from_catalog(json.loads(catalog.read_bytes()))
    hosts = {one.host for one in honest}
    print(f"{len(hosts):,} hosts can be bought. Honest hosts bought/rated at the end of each day:")
    for name, farm in {"no farmer": [], **FARMS}.items():
        seats = seats_for(honest + farm, SETTINGS)
        days = list(islice(simulate(seats, [], SETTINGS, BUDGET, MIDNIGHT), 60))
        counts = {
            n: f"{len(days[n - 1].bought & hosts)}/{len(hosts.intersection(days[n - 1].rated))}"
            for n in (5, 30, 45, 60)
        }
        fewest = min(len(hosts.intersection(day.rated)) for day in days[29:])
        draws = [draw for day in days[:30] for draw in day.draws]
        farmed = sum(d.amount for d in draws if d.host not in hosts) / sum(d.amount for d in draws)
        print(f"{name:<14} {counts} Fewest rated from day 30: {fewest}. Farmed: {farmed:.1%}")


async def speed() -> None:
    """From the ledger to the day's errands. One host has a fifth of them, the others 16 each."""
    with TemporaryDirectory() as folder:
        async with new_deployment(Path(folder)) as deployment:
            for size in range(1000, 160_001, 1000):
                now = deployment.ledger.clock()
                events = [event for n in range(size - 1000, size) for event in _endpoint(n, now)]
                await deployment.ledger.append(*events)
                if size in (40_000, 80_000, 160_000):
                    _side_effect.cache_clear()
                    first, again = [await _planning_s(deployment) for _ in range(2)]
                    print(f"{size:,} endpoints: {first:.1f} CPU s, and {again:.1f} the next time")


def _endpoint(n: int, now: int):
    host = n // 20 if n % 5 else 0
    url = f"https://h{host}.test/price/{n}"
    offers = (replace(OFFER, amount=str(500 * (1 + n * n % 97)), pay_to=f"0x{host + 1:040}"),)
    probe = probed(url, now, ())
    probe = replace(probe, l0=replace(probe.l0, offers=offers))
    return listed(url, now, offers=offers, description=f"Spot price data for token {n}"), probe


async def _planning_s(deployment) -> float:
    async with open_outbound(deployment) as outbound:
        began = time.process_time()
        [run] = await _begin(deployment, outbound, (), means_of(deployment), passing_only=True)
        await follow_plan(run.agenda, run.outlook, lambda slot: slot.purchases > 0)
        return time.process_time() - began


if __name__ == "__main__":
    if sys.argv[1:]:
        months(Path(sys.argv[1]))
    collect_less_often()  # as the command does
    asyncio.run(speed())
