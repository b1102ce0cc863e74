"""Joins the other packages to a deployment, for routes, jobs and commands alike.

There are two ways out: guarded for other people's URLs, and plain for the operator's own.
"""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cache
from importlib import metadata
from urllib.parse import quote
from weakref import WeakKeyDictionary

import httpx
from msgspec.structs import replace

from api.accountability.desk import Desk, prepare_tables
from api.accounts.store import Accounts
from ledger.days import SECOND_MS
from ledger.events.tokens import Network, Token
from ledger.storage.log import Ledger
from probelog.deployment import Deployment
from probers.buying.chains import Chain, kind_of
from probers.chain.errors import NoProvider
from probers.chain.memory import Memory
from probers.chain.reader import ChainReader, open_chain
from probers.chain.settings import RpcSettings, RpcUrls, paying_with, rpc_setting
from probers.fleet.dispatch import Dispatch
from probers.fleet.leases import Leases
from probers.outbound.addresses import Guard
from probers.outbound.client import Outbound
from probers.outbound.politeness import Politeness
from probers.outbound.transport import open_transport, operator_client
from probers.wallets.blockscout import EXPLORER_KEY_VARIABLE, Blockscout
from probers.wallets.contracts import Contracts
from probers.wallets.history import Histories
from probers.wallets.observer import Observer
from probers.wallets.scorer import RecentObservations, Scorer
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.networks import BASE

# Jobs that run side by side in one process share each host's allowance.
_politeness: WeakKeyDictionary[Ledger, Politeness] = WeakKeyDictionary()


def user_agent(deployment: Deployment) -> str:
    """Says who is asking, so that a seller can look us up or ask to be excluded."""
    where = deployment.settings.api.public_url or deployment.ledger.created.origin
    return f"Probelog/{release()} (x402 prober; +{quote(where, safe=':/')})"


@cache
def release() -> str:
    try:
        return metadata.version("probelog")
    except metadata.PackageNotFoundError:
        return "dev"


async def excluded_hosts(deployment: Deployment) -> frozenset[str]:
    async with deployment.projections.current() as view:
        return frozenset(await view.scan(EXCLUSIONS))


@asynccontextmanager
async def open_outbound(
    deployment: Deployment, *, exclusions: bool = True
) -> AsyncIterator[Outbound]:
    """`exclusions=False` is for URLs whose owner asked to be called, such as webhooks."""
    guard = Guard(deployment.settings.network.allow)
    excluded = await excluded_hosts(deployment) if exclusions else frozenset()
    rate = deployment.settings.probing.host_requests_per_second
    politeness = _politeness.setdefault(deployment.ledger, Politeness(rate))
    async with AsyncExitStack() as stack:
        transport = deployment.transport or await stack.enter_async_context(open_transport(guard))
        yield Outbound(transport, guard, user_agent(deployment), politeness, excluded)


def open_operator_client(deployment: Deployment) -> AbstractAsyncContextManager[httpx.AsyncClient]:
    """Unguarded: only for addresses from the settings or the command line."""
    return operator_client(deployment.transport, headers={"User-Agent": user_agent(deployment)})


def memory_of(deployment: Deployment) -> Memory:
    return Memory(deployment.private, deployment.ledger.clock)


def search_for(deployment: Deployment, nonce: str, network: Network = BASE) -> str:
    """Names a search in the memory. Other providers make it a new search."""
    return " ".join((nonce, *deployment.settings.networks.get(network, RpcSettings()).urls))


def open_paying(deployment: Deployment, token: Token) -> AbstractAsyncContextManager[Chain]:
    """The token's chain, through the providers set for it. Raises NoProvider where none is."""
    rpc = deployment.settings.networks.get(token.network, RpcSettings())
    if not rpc.urls:
        raise NoProvider(f"Reading the chain needs {rpc_setting(token.network)} in probelog.toml.")
    settings = paying_with(token, rpc)
    return kind_of(token.network).open(settings, deployment.transport, memory_of(deployment))


def open_base(deployment: Deployment) -> AbstractAsyncContextManager[ChainReader]:
    """A reader that remembers its providers' limits from one run to the next."""
    return open_rpc(deployment, deployment.settings.chain.rpc_url, BASE, memory_of(deployment))


def open_rpc(
    deployment: Deployment, url: RpcUrls | None, network: str, memory: Memory | None = None
) -> AbstractAsyncContextManager[ChainReader]:
    settings = replace(deployment.settings.chain, rpc_url=url)
    return open_chain(settings, deployment.transport, network, memory=memory)


@asynccontextmanager
async def open_scorer(deployment: Deployment) -> AsyncIterator[Scorer]:
    """It needs built projections, and advances none. With no RPC, it degrades."""
    settings, clock = deployment.settings.counterparties, deployment.ledger.clock
    key = os.environ.get(EXPLORER_KEY_VARIABLE)
    observers = {}
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        for network, chain in settings.chains_by_network(deployment.settings.chain.rpc_url).items():
            contracts = histories = None
            if chain.rpc_url:
                reader = await enter(open_rpc(deployment, chain.rpc_url, network))
                contracts = Contracts(reader, chain)
            if chain.explorer_url:
                client = await enter(open_operator_client(deployment))
                explorer = Blockscout(client, chain.explorer_url, chain.usdc, key)
                histories = Histories(explorer, settings.public_funders, clock)
            observers[network] = Observer(contracts, histories, settings.read_deadline_ms)
        recent = await RecentObservations.open(deployment.private, clock)
        scorer = Scorer(deployment.ledger, deployment.projections, recent, observers)
        stack.push_async_callback(scorer.close)
        yield scorer


async def open_accounts(deployment: Deployment) -> Accounts:
    settings = deployment.settings.accounts
    return await Accounts.open(deployment.private, settings, deployment.ledger.clock)


async def open_desk(
    deployment: Deployment, observers: Mapping[str, Observer] | None = None
) -> Desk:
    """Only signatures and agents need a scorer's `observers`."""
    settings, ledger = deployment.settings, deployment.ledger
    return Desk(
        ledger=ledger,
        projections=deployment.projections,
        private=deployment.private,
        limits=settings.keyless,
        public_url=(settings.api.public_url or "").rstrip("/"),
        secret=await prepare_tables(deployment.private),
        observers=observers or {},
    )


async def open_dispatch(deployment: Deployment) -> Dispatch:
    settings, ledger = deployment.settings, deployment.ledger
    lease_ms = settings.probing.lease_seconds * SECOND_MS
    return Dispatch(
        ledger,
        deployment.projections,
        await Leases.open(deployment.private, ledger.clock, lease_ms),
        settings.probing,
        user_agent(deployment),
        settings.network.control_urls,
    )
