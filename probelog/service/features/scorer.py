"""Routes take `scorer: Injected[Scorer]` or, on a customer's behalf, `lookups`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from api.counterparties.lookups import Lookups
from probelog.counterparties import open_scorer
from probelog.deployment import Deployment


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    demo_agent_id = deployment.settings.counterparties.demo_agent_id
    async with open_scorer(deployment) as scorer:
        yield {"scorer": scorer, "lookups": Lookups(scorer, demo_agent_id)}
