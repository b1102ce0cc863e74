"""Plays a catalog file as honest sellers, and counts what default settings buy and rate.

python -m benchmarks.cohort CATALOG.json [DAYS]
"""

import asyncio
import logging
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import structlog

from ledger.events.evaluations import PurchaseEvaluated
from probelog.jobs.buy import rehearse
from probelog.jobs.probe import probe_due
from projections.folds.endpoints import ENDPOINTS
from projections.rules.urls import endpoint_id
from tests.markets import DAY_S, open_market

RECONCILE_AFTER_S = 400


async def main(catalog: Path, days: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_market(Path(folder) / "data", catalog_file=catalog) as market:
            market.economy.take_payments(market.world)
            await market.stock(())
            plan = await rehearse(market.deployment)
            lanes = Counter(r.lane for r in plan.results if r.action == "planned")
            print(f"{len(plan.results)} listings. Planned: {dict(lanes)}. Refused: {plan.refusals}")
            cohort = [endpoint_id(r.url) for r in plan.results if r.lane == "cohort"]
            for day in range(1, days + 1):
                began_s = time.process_time()
                await probe_due(market.deployment)
                bought = await market.buy()
                await market.reconcile(RECONCILE_AFTER_S)
                async with market.deployment.projections.current() as view:
                    members = (await view.get_many(ENDPOINTS, cohort)).values()
                tiers = Counter(member.quality(view.as_of).tier for member in members)
                print(
                    f"Day {day}: {bought.authorized} bought for {bought.spent_today_usdc} USDC in "
                    f"{time.process_time() - began_s:.1f} CPU s. Cohort: {dict(tiers)}",
                    flush=True,
                )
                market.traveller.shift(DAY_S - RECONCILE_AFTER_S)
            latest = {e.url: e.declared.verdict for e in await market.events(PurchaseEvaluated)}
            print(f"Latest L2 of each endpoint bought: {dict(Counter(latest.values()))}")
            settled = (await market.spending()).settled_total
            print(f"Settled in the ledger: {settled}. Outflow on chain: {market.outflow()}.")


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 30))
