"""Fills the outbox from the ledger, and sends what is due."""

from api.webhooks.delistings import queue_delistings
from api.webhooks.delivery import deliver, due_webhooks
from probelog.accounts import open_accounts
from probelog.deployment import Deployment
from probelog.network import open_outbound


async def send_webhooks(deployment: Deployment) -> None:
    accounts = await open_accounts(deployment)
    await queue_delistings(accounts, deployment.ledger, deployment.projections)
    if due := await due_webhooks(accounts):
        async with open_outbound(deployment, exclusions=False) as outbound:
            await deliver(accounts, outbound, due)
