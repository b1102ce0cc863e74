"""Reconciliation. It goes on while buying is paused or the wallet key is gone."""

from probelog.deployment import Deployment
from probelog.service.job import Job, Standing, on_first_run
from probers.buying.alarms import unresolved_payments
from projections.answers.spending import read_spending


async def _standing(deployment: Deployment) -> Standing:
    async with deployment.projections.view() as view:
        spending = await read_spending(view)
    late = unresolved_payments(spending, deployment.ledger.clock())
    return Standing(spending.settled_at, [late] if late else [])


RECONCILE = Job(
    "reconcile",
    on_first_run("probelog.jobs.reconcile:reconcile_payments"),
    poll_s=10,
    enabled=lambda deployment: deployment.settings.chain.rpc_url is not None,
    standing=_standing,
)
