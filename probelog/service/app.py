"""The API on a deployment: what its routes are given, and the worker that serves it."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from types import FrameType

from litestar import Router

from api.app import create_app
from api.context import Context
from api.decision_board import DecisionBoard
from api.edge.front import Front
from api.edge.pacing import Message, Receive, Send, drop_stalled_readers
from api.lookups import Lookups
from api.pages.site import Site
from api.selling.sales import SalesBook
from api.tier_board import TierBoard
from probelog.deployment import Deployment, open_deployment
from probelog.service.health import health_of
from probelog.wiring import (
    open_accounts,
    open_base,
    open_desk,
    open_dispatch,
    open_operator_client,
    open_outbound,
    open_scorer,
)
from probers.chain.errors import ChainUnreadable
from probers.chain.reader import ChainReader
from projections.answers.resources import ResourceIndex


@asynccontextmanager
async def open_features(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    """What routes need beyond their Context. A handler takes one as `scorer: Injected[Scorer]`."""
    settings, ledger, projections = deployment.settings, deployment.ledger, deployment.projections
    witness_keys = [witness.key for witness in settings.witnessing.witnesses]
    site = Site(settings.site, deployment.folder, ledger.created, settings.api, witness_keys)

    def chain() -> AbstractAsyncContextManager[ChainReader]:
        if settings.chain.rpc_url is None:
            raise ChainUnreadable("[chain] rpc_url is not set.")
        return open_base(deployment)

    async with (
        open_outbound(deployment, exclusions=False) as webhook_outbound,
        open_outbound(deployment, exclusions=False) as router_outbound,  # each route reads them
        open_scorer(deployment) as desk_scorer,
        open_scorer(deployment) as scorer,
        _open_till(deployment) as till,
    ):
        yield {
            "accounts": await open_accounts(deployment),
            "resource_index": ResourceIndex(),
            "decision_board": DecisionBoard(ledger, projections, deployment.notary),
            "desk": await open_desk(deployment, desk_scorer.observers),
            "dispatch": await open_dispatch(deployment),
            "error_page": site.error_page,
            "lookups": Lookups(scorer, settings.counterparties.demo_agent_id),
            "router_chain": chain,
            "router_outbound": router_outbound,
            "scorer": scorer,
            "site": site,
            "tier_board": TierBoard(projections),
            "till": till,
            "webhook_outbound": webhook_outbound,
        }


@asynccontextmanager
async def _open_till(deployment: Deployment) -> AsyncIterator[object]:
    """None unless scores are sold. Only then is the x402 SDK loaded."""
    settings = deployment.settings.selling
    if not (settings.pay_to and settings.facilitator_url):
        yield None
        return

    from api.selling.coinbase import coinbase_auth
    from api.selling.facilitator import Facilitator
    from api.selling.till import X402Till

    book = await SalesBook.open(deployment.private, deployment.ledger)
    async with open_operator_client(deployment) as client:
        if auth := coinbase_auth(os.environ, deployment.ledger.clock):
            client.auth = auth
        facilitator = Facilitator(settings.facilitator_url, client)
        yield X402Till(settings.pay_to, facilitator, book)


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


class Worker:
    _app: Front
    _first_request = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if self._first_request:  # Granian opens its socket only after start-up
                self._first_request = False
                drop_stalled_readers(int(scope["server"][1]))
            return await self._app(scope, receive, send)
        await receive()
        phase = "startup"
        try:
            async with (
                open_deployment(self._folder) as deployment,
                open_app(deployment, stopping=_set_on_sigterm()) as self._app,
            ):
                await send({"type": "lifespan.startup.complete"})
                phase = "shutdown"
                await receive()
        except Exception as error:
            return await send({"type": f"lifespan.{phase}.failed", "message": str(error)})
        return await send({"type": "lifespan.shutdown.complete"})


def _set_on_sigterm() -> asyncio.Event:
    """Granian tells the application only once every response has ended, and streams never do."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stopping.set)
        if callable(granians):
            granians(number, frame)

    granians = signal.signal(signal.SIGTERM, handle)
    return stopping
