"""Work for vantages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from probelog.deployment import Deployment
from probelog.fleet import open_dispatch


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    yield {"dispatch": await open_dispatch(deployment)}
