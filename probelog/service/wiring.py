"""Joins the API to a deployment."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from litestar import Router

from api.app import create_app
from api.context import Context
from api.edge.front import Front
from probelog.deployment import Deployment
from probelog.service.features import open_features
from probelog.service.health import health_of


@asynccontextmanager
async def open_app(
    deployment: Deployment, *, stopping: asyncio.Event | None = None, routers: Sequence[Router] = ()
) -> AsyncIterator[Front]:
    """The ASGI application with its features open. It reads projections, and advances none."""
    context = Context(
        ledger=deployment.ledger,
        notary=deployment.notary,
        projections=deployment.projections,
        private=deployment.private,
        settings=deployment.settings.api,
        health=partial(health_of, deployment),
        stopping=stopping or asyncio.Event(),
    )
    async with open_features(deployment) as provided:
        try:
            yield create_app(context, provided, routers)
        finally:
            context.stopping.set()
