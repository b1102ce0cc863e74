"""A deployment whose only network is the sandbox's sellers."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from ledger.events.catalog import EndpointListed
from ledger.events.probes import EndpointProbed
from probelog.deployment import Deployment
from probers.catalog.listings import read_listing
from projections.folds.endpoints import ENDPOINTS
from projections.rules.l0 import published_l0
from projections.rules.urls import endpoint_id
from sandbox.behaviours import paywall
from sandbox.terms import Terms
from sandbox.web import Seller, Web, open_web
from tests.deployments import new_deployment


def seller(url, handler=None, **listed):
    terms = Terms(url, **listed)
    return Seller(url, handler or paywall(terms), terms.listing())


@dataclass
class Watched:
    deployment: Deployment
    web: Web

    async def add(self, *sellers):
        """Serves them, and lists them as catalog sync would."""
        listings = [(self.web.mount(s).url, read_listing(s.url, s.listing)) for s in sellers]
        events = [EndpointListed(url, "catalog", 0, f.listing, f.raw.digest) for url, f in listings]
        await self.deployment.ledger.append(*events)

    async def probes(self):
        return [e.event async for e in self.deployment.ledger.entries(types=[EndpointProbed])]

    async def published(self, url):
        """The L0 verdict and the liveness."""
        async with self.deployment.projections.current() as view:
            endpoint = await view.get(ENDPOINTS, endpoint_id(url))
            return published_l0(endpoint.probes).verdict, endpoint.liveness(view.as_of)


@asynccontextmanager
async def watching(folder, clock, *sellers, probing="host_requests_per_second = 10000"):
    async with open_web() as web:
        settings = f'[network]\ncontrol_urls = ["{web.control_url}"]\n[probing]\n{probing}\n'
        async with new_deployment(folder, settings, clock=clock, transport=web.transport) as opened:
            watched = Watched(opened, web)
            if sellers:
                await watched.add(*sellers)
            yield watched
