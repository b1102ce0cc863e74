"""Wallets and agents with different pasts, made of real transactions in back-dated blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from sandbox.chain import identities, usdc
from sandbox.chain.node import DAY_S, FAUCET, Chain
from sandbox.chain.usdc import ONE_USDC
from sandbox.chain.wallet import Wallet

GAS_MONEY_WEI = 10**15
SMALL_PAYMENT = ONE_USDC // 4


@dataclass(frozen=True)
class Agent:
    id: int
    owner: Wallet


@dataclass(frozen=True)
class Pasts:
    burner: Wallet
    veteran: Wallet
    drained: Wallet
    rich_payee: Wallet
    customers: tuple[Wallet, ...]
    sybil_funder: Wallet
    sybils: tuple[Wallet, ...]
    sybil_payee: Wallet
    reputable_agent: Agent
    disliked_agent: Agent
    unreviewed_agent: Agent
    bare_agent: Agent
    contract_wallet: str
    contract_wallet_owner: Wallet


class _Timeline:
    """Collects steps in any order, and mines them oldest first."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._start = chain.now()
        self._steps: list[tuple[float, Callable[[], object]]] = []

    def when(self, days_ago: float) -> int:
        return self._start - round(days_ago * DAY_S)

    def add(self, days_ago: float, action: Callable[..., object], *arguments: object) -> None:
        self._steps.append((days_ago, partial(action, self._chain, *arguments)))

    def fund(
        self, days_ago: float, wallet: Wallet, amount: int, funder: Wallet | None = None
    ) -> None:
        """Money minted straight to every wallet would give them all one funder."""
        funder = funder or Wallet(f"funder of {wallet.name}")
        self.add(days_ago, usdc.mint, funder.address, amount)
        self.add(days_ago, usdc.transfer, funder, wallet.address, amount)

    def play(self) -> None:
        for days_ago, step in sorted(self._steps, key=itemgetter(0), reverse=True):
            with self._chain.backdated(self.when(days_ago)):
                step()


def write_pasts(chain: Chain) -> Pasts:
    """Call this on a new chain, before anything else reads or writes it."""
    timeline = _Timeline(chain)
    owner = Wallet("contract wallet owner")
    with chain.backdated(timeline.when(300)):
        contract_wallet = identities.deploy_contract_wallet(chain, owner)
    pasts = Pasts(
        burner=Wallet("burner"),
        veteran=Wallet("veteran"),
        drained=Wallet("drained"),
        rich_payee=Wallet("rich payee"),
        customers=tuple(Wallet(f"customer {n}") for n in range(10)),
        sybil_funder=Wallet("sybil funder"),
        sybils=tuple(Wallet(f"sybil {n}") for n in range(5)),
        sybil_payee=Wallet("sybil payee"),
        reputable_agent=_agent(chain, timeline.when(250), "reputable", with_uri=True),
        disliked_agent=_agent(chain, timeline.when(240), "disliked", with_uri=True),
        unreviewed_agent=_agent(chain, timeline.when(230), "unreviewed", with_uri=True),
        bare_agent=_agent(chain, timeline.when(220), "bare", with_uri=False),
        contract_wallet=contract_wallet,
        contract_wallet_owner=owner,
    )
    for story in (_honest_trade, _drain, _sybil_ring, _reviews):
        story(timeline, pasts)
    timeline.fund(1 / 24, pasts.burner, ONE_USDC)
    timeline.play()
    return pasts


def _agent(chain: Chain, when: int, name: str, *, with_uri: bool) -> Agent:
    owner = Wallet(f"{name} agent")
    uri = f"https://{name}-agent.example/agent.json" if with_uri else ""
    with chain.backdated(when):
        return Agent(identities.register_agent(chain, owner, uri), owner)


def _honest_trade(timeline: _Timeline, pasts: Pasts) -> None:
    payee = pasts.rich_payee.address
    for n, customer in enumerate(pasts.customers):
        timeline.fund(190 - n, customer, 20 * ONE_USDC)
        for days_ago in (120 - 5 * n, 30 - 3 * n):
            timeline.add(days_ago, usdc.pay, customer, payee, 2 * ONE_USDC)
    shops = [payee, *(Wallet(f"shop {n}").address for n in range(9))]
    timeline.add(200, Chain.send, FAUCET, pasts.veteran.address, b"", GAS_MONEY_WEI)
    for payer, payments in ((pasts.veteran, 24), (pasts.reputable_agent.owner, 10)):
        timeline.fund(200, payer, 200 * ONE_USDC)
        for n in range(payments):
            timeline.add(2 + 7 * n, usdc.pay, payer, shops[n % len(shops)], SMALL_PAYMENT)


def _drain(timeline: _Timeline, pasts: Pasts) -> None:
    for n, customer in enumerate(pasts.customers[:4]):
        timeline.add(6 - n, usdc.pay, customer, pasts.drained.address, 12 * ONE_USDC)
    timeline.add(1, usdc.transfer, pasts.drained, Wallet("getaway").address, 48 * ONE_USDC)


def _sybil_ring(timeline: _Timeline, pasts: Pasts) -> None:
    for sybil in pasts.sybils:
        timeline.fund(3, sybil, 2 * ONE_USDC, pasts.sybil_funder)
        timeline.add(2, usdc.pay, sybil, pasts.sybil_payee.address, SMALL_PAYMENT)


def _reviews(timeline: _Timeline, pasts: Pasts) -> None:
    ratings = ((pasts.reputable_agent, (95, 90, 100, 85, 80)), (pasts.disliked_agent, (10, 0, 20)))
    for agent, values in ratings:
        for n, value in enumerate(values):
            timeline.add(60 - n, identities.give_feedback, pasts.customers[n], agent.id, value)
