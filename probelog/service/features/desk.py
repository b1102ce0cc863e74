"""Claims, disputes and outcome reports."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from probelog.counterparties import open_scorer
from probelog.deployment import Deployment
from probelog.desk import open_desk


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    async with open_scorer(deployment) as scorer:
        yield {"desk": await open_desk(deployment, scorer.observers)}
