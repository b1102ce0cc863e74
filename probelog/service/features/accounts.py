"""Customers' accounts, for keyed routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from probelog.accounts import open_accounts
from probelog.deployment import Deployment


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    yield {"accounts": await open_accounts(deployment)}
