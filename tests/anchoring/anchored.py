"""A simulated deployment beside the sandbox's calendars and Bitcoin."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from anchoring.exporting import export_log
from ledger.days import DAY_MS, HOUR_MS
from probelog.deployment import create_deployment, open_deployment
from probelog.jobs.anchor import anchor_days
from sandbox.bitcoin import open_bitcoin
from sandbox.calendar import open_calendar
from tests.deployments import ORIGIN, FakeClock
from tests.postgres import with_storage


class Site(SimpleNamespace):
    async def anchor(self):
        return await anchor_days(self.deployment)

    async def next_day(self):
        self.clock.advance(DAY_MS)
        return await self.anchor()

    def mine(self):
        return self.bitcoin.mine((self.clock() + HOUR_MS) // 1000)

    async def export(self, folder):
        opened = self.deployment
        return await export_log(
            folder, opened.ledger, opened.notary, opened.projections, private=opened.private
        )


@asynccontextmanager
async def open_site(folder, *, simulated=True, **anchoring):
    clock = FakeClock()
    async with open_bitcoin() as chain, open_calendar(chain) as one, open_calendar(chain, 1) as two:
        anchoring = {"calendars": [one.url, two.url], "bitcoin": chain.url, **anchoring}
        lines = [f"{key} = {json.dumps(value)}" for key, value in anchoring.items() if value]
        settings = with_storage("\n".join(["[anchoring]", *lines]))
        await create_deployment(folder, ORIGIN, settings, sandbox=simulated, clock=clock)
        async with open_deployment(folder, clock=clock) as opened:
            yield Site(
                deployment=opened,
                ledger=opened.ledger,
                clock=clock,
                bitcoin=chain,
                calendars=[one, two],
            )
