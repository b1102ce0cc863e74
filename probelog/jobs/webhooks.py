"""Fills the outbox from the ledger, and sends what is due."""

from api.webhooks.delivery import deliver, due_webhooks
from api.webhooks.following import queue_entries, unqueued_entries
from probelog.accounts import open_accounts
from probelog.deployment import Deployment
from probelog.desk import open_desk
from probelog.network import open_outbound


async def send_webhooks(deployment: Deployment) -> None:
    accounts = await open_accounts(deployment)
    start, entries = await unqueued_entries(accounts, deployment.ledger)
    if entries:
        await queue_entries(accounts, await open_desk(deployment), start, entries)
    if due := await due_webhooks(accounts):
        async with open_outbound(deployment, exclusions=False) as outbound:
            await deliver(accounts, outbound, due)
