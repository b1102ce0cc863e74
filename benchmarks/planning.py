"""Runs the planner alone: two months of a catalog file with and without farmers, then its speed.

python -m benchmarks.planning [CATALOG.json]
"""

import json
import sys
import time
from itertools import islice
from pathlib import Path

from probers.buying.forecast import simulate
from probers.buying.plan import plan
from probers.buying.seats import seats_for
from tests.plans import FARMS, MIDNIGHT, SETTINGS, candidate, from_catalog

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


def speed() -> None:
    """One host has a fifth of the endpoints, and the others 20 each."""
    for size in (20_000, 40_000, 80_000, 160_000):
        candidates = [
            candidate(f"h{n // 20 if n % 5 else 0}.com", 1000 * (1 + n * n % 97), f"/{n}")
            for n in range(size)
        ]
        began = time.process_time()
        plan(seats_for(candidates, SETTINGS), [], SETTINGS, BUDGET, MIDNIGHT)
        took = time.process_time() - began
        print(f"{size:,} endpoints: {took:.2f} CPU s, {took / size * 1e6:.1f} µs each")


if __name__ == "__main__":
    if sys.argv[1:]:
        months(Path(sys.argv[1]))
    speed()
