"""When `buy.py` runs, and its health. It is on while a wallet key is set."""

from probelog.deployment import Deployment
from probelog.jobs import Job, Standing, on_first_run
from probers.buying.alarms import across_sellers, empty_wallets, nothing_settles
from probers.buying.chains import key_for
from projections.answers.spending import read_outages, read_spending

_run = on_first_run("probelog.jobs.buy:buy_due", spread=True)


async def _standing(deployment: Deployment) -> Standing:
    async with deployment.projections.view() as view:
        spending, outages = await read_spending(view), await read_outages(view)
    now = deployment.ledger.clock()
    alarms = (
        *(empty_wallets(spending) if spending.paused_at is None else ()),
        *across_sellers(outages, now),
        nothing_settles(spending, await deployment.began_at(), now),
    )
    return Standing(spending.settled_at, [*filter(None, alarms)])


def _has_key(deployment: Deployment) -> bool:
    return any(key_for(chain.network) for chain in deployment.settings.paying)


BUY = Job("buy", _run, poll_s=120, enabled=_has_key, standing=_standing)
