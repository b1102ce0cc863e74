"""Open sales. They are resolved even after selling is switched off."""

from api.selling.sales import open_sales
from ledger.days import HOUR_MS, SECOND_MS
from probelog.deployment import Deployment
from probelog.service.job import Job, Standing, on_first_run


async def _run(deployment: Deployment) -> None:
    if deployment.settings.chain.rpc_url and await open_sales(deployment.private):
        await on_first_run("probelog.jobs.sales:reconcile_sales")(deployment)


async def _standing(deployment: Deployment) -> Standing:
    before = deployment.ledger.clock() - HOUR_MS
    sales = await open_sales(deployment.private)
    if late := sum(sale.valid_before * SECOND_MS < before for sale in sales):
        return Standing(overdue=[f"Open sales past their expiry: {late}. Check [chain] rpc_url."])
    return Standing()


SALES = Job(
    "sales",
    _run,
    poll_s=30,
    enabled=lambda deployment: deployment.settings.selling.facilitator_url is not None,
    standing=_standing,
)
