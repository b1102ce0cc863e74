"""Looks at each chain for health: whether it answers, the balance, and whether we may buy."""

import asyncio

from ledger.events.tokens import Address, Network, Token, worth
from probelog.deployment import Deployment
from probelog.jobs import Job, has_rpc
from probelog.service.board import Balance, ChainState, Problem, Stop, post, publishable
from probelog.wiring import open_paying
from probers.buying.chains import Chain, key_for
from probers.buying.stops import Preconditions, Stopped
from probers.chain.errors import ChainUnreadable
from probers.chain.settings import rpc_setting
from projections.rules.networks import network_name


async def watch_chains(deployment: Deployment) -> None:
    """Posts what it finds, a failure too. It appends nothing, and needs no key."""
    chains = deployment.settings.paying
    await asyncio.gather(*(_watch(deployment, chain.money) for chain in chains))


async def _watch(deployment: Deployment, token: Token) -> None:
    spending = await deployment.spending()
    try:
        async with open_paying(deployment, token) as chain:
            head = await chain.head()
            if wallet := spending.wallet_on(token.network):
                await post_balance(deployment, token, wallet, await chain.balance(wallet))
            if wallet or key_for(token.network):
                await preconditions(deployment, chain).check(spending, head)
    except (Stopped, ChainUnreadable) as error:
        await post_stop(deployment, token.network, error)
    else:
        await post_stop(deployment, token.network, None)


def preconditions(deployment: Deployment, chain: Chain) -> Preconditions:
    settings = deployment.settings
    needs_sanctions = settings.counterparties.sanctions_url is not None
    return Preconditions(
        deployment.ledger,
        chain,
        deployment.folder,
        settings.buying,
        needs_sanctions=needs_sanctions,
    )


async def post_balance(deployment: Deployment, token: Token, wallet: Address, atomic: int) -> None:
    balance = Balance(deployment.ledger.clock(), worth(atomic, token.decimals))
    await post(deployment, f"{token.network} {wallet}", balance)


async def post_stop(
    deployment: Deployment, network: Network, error: Stopped | ChainUnreadable | None
) -> None:
    """None says that nothing stops buying there."""
    stop = None
    if isinstance(error, Stopped):
        stop = Stop(error.cause, publishable(Problem(str(error), str(error.__cause__ or ""))))
    elif error:
        advice = f"Check {rpc_setting(network)}; `probelog doctor` says more."
        stop = Stop(
            "chain", publishable(Problem(f"The chain cannot be read. {advice}", str(error)))
        )
    state = ChainState(deployment.ledger.clock(), not isinstance(error, ChainUnreadable), stop)
    await post(deployment, network_name(network), state)


CHAIN = Job("chain", watch_chains, poll_s=60, enabled=has_rpc)
