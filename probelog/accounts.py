"""A deployment's customers."""

from api.accounts.store import Accounts
from probelog.deployment import Deployment


async def open_accounts(deployment: Deployment) -> Accounts:
    settings = deployment.settings.accounts
    return await Accounts.open(deployment.private, settings, deployment.ledger.clock)
