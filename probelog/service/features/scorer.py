"""Routes take `scorer: Injected[Scorer]`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from probelog.counterparties import open_scorer
from probelog.deployment import Deployment


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    demo_agent_id = deployment.settings.counterparties.demo_agent_id
    async with open_scorer(deployment) as scorer:
        yield {"scorer": scorer, "demo_agent_id": demo_agent_id}
