"""Customers' accounts, for keyed routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from probelog.accounts import open_accounts
from probelog.deployment import Deployment
from probelog.network import open_outbound


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    async with open_outbound(deployment, exclusions=False) as outbound:
        yield {"accounts": await open_accounts(deployment), "webhook_outbound": outbound}
