"""Buys what is due, or what the operator names, and rehearses the same without a signature."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

import httpx
from msgspec.structs import replace

from ledger.days import day_of, to_iso
from ledger.errors import UsageError
from ledger.events.payments import PlanAdopted
from ledger.events.tokens import Network, worth
from probelog.deployment import Deployment
from probelog.jobs.admission import admit_lost_payments
from probelog.jobs.purses import Purses, means_of, open_purses
from probelog.wiring import open_operator_client, open_outbound, open_paying
from probers.buying.agenda import (
    Agenda,
    Errand,
    Outlook,
    endpoint_keys,
    follow_plan,
    read_outlook,
    screened,
)
from probers.buying.alarms import across_sellers, empty_wallets
from probers.buying.budget import check_budget
from probers.buying.chains import kind_of, wallet_for
from probers.buying.forecast import Forecast, forecast
from probers.buying.offers import Means
from probers.buying.plan import VERSION, Slot, due_at, explain
from probers.buying.purchase import Buyer
from probers.buying.quotes import Quote, get_quote
from probers.buying.records import Refusal, adopt_plan, record_refusals
from probers.buying.refusals import Refused, Skipped
from probers.buying.results import Result, Summary, refused_result, result_for
from probers.buying.settings import in_usdc
from probers.buying.shares import Draws, domains_by, installed_suffix_list
from probers.buying.wallet import Wallet
from probers.chain.errors import ChainUnreadable
from probers.liveness.controls import Controls
from probers.outbound.client import Outbound
from projections.answers.spending import read_outages, read_spending
from projections.folds.spending import Spending
from projections.rules.networks import is_test_network, network_title
from projections.rules.urls import host_of


async def buy_due(
    deployment: Deployment, urls: Sequence[str] = (), *, spread: bool = False
) -> Summary:
    """`spread` waits for each endpoint's random moment, for a caller that runs all day.

    Raises Stopped or ChainUnreadable, and tells health, if buying can go on on no chain.
    """
    if not (wallets := _wallets(deployment)):
        network = deployment.settings.paying[0].network
        raise UsageError(
            f"Nothing was bought: {kind_of(network).key_variable} is not set. Set it to the "
            f"private key of a wallet with USDC on {network_title(network)}, or see the plan "
            "with --dry-run."
        )
    await admit_lost_payments(deployment)
    if (await deployment.spending()).paused_at is not None:
        return await _summary(deployment, [], dry_run=False)
    secret, results = next(iter(wallets.values())).schedule_secret, []
    async with (
        open_purses(deployment, wallets) as purses,  # a stop is met even when nothing is due
        open_outbound(deployment) as outbound,
        open_operator_client(deployment) as services,
    ):
        runs = await _begin(deployment, outbound, urls, purses.means, passing_only=True)
        if (adopted := _plan(deployment)) != runs[0].spending.plan:
            await adopt_plan(deployment.ledger, adopted, installed_suffix_list(), runs[0].size)

        def is_due(slot: Slot) -> bool:
            return slot.purchases > 0 and due_at(slot, secret, spread=spread) <= runs[0].outlook.now

        controls = Controls(services, deployment.settings.network.control_urls)
        watching = asyncio.create_task(controls.watch())  # a paid request can outlast an outage
        try:
            for run in runs:
                if not urls:
                    await follow_plan(run.agenda, run.outlook, is_due)
                news = await record_refusals(deployment.ledger, run.agenda.refusals, run.size)
                results += await run.each_errand(partial(run.purchase, purses, services, controls))
                results += run.refused + run.unreachable if urls else _as_results(news)
        finally:
            watching.cancel()
            await asyncio.wait([watching])
    return await _summary(deployment, results, dry_run=False, stops=purses.alarms)


async def rehearse(deployment: Deployment, urls: Sequence[str] = ()) -> Summary:
    """Each endpoint's window or refusal. Those that could be bought are asked for their terms."""
    results = []
    async with open_outbound(deployment) as outbound:
        runs = await _begin(deployment, outbound, urls, means_of(deployment), passing_only=False)
        for run in runs:
            if not urls:
                await follow_plan(run.agenda, run.outlook, lambda slot: slot.lane is not None)
            results += await run.each_errand(run.rehearsal) + run.refused + run.unreachable
    summary = await _summary(deployment, results, dry_run=True)
    return summary if urls else replace(summary, forecast=await _forecasts(deployment, runs))


async def forecast_buying(deployment: Deployment) -> Forecast:
    """It asks no seller anything."""
    async with open_outbound(deployment) as outbound:
        runs = await _begin(deployment, outbound, (), means_of(deployment), passing_only=False)
    return await _forecasts(deployment, runs)


async def _forecasts(deployment: Deployment, runs: Sequence["_Run"]) -> Forecast:
    """That of the first budget, with the test budget's inside it if there are two."""
    first, *tests = [await _forecast(deployment, run) for run in runs]
    return replace(first, on_test_networks=tests[0]) if tests else first


async def _forecast(deployment: Deployment, run: "_Run") -> Forecast:
    wallets, balances = _wallets(deployment), dict[str, int]()
    for token in run.means.tokens:
        wallet = wallets.get(token.network)
        if address := wallet.address if wallet else run.spending.wallet_on(token.network):
            with suppress(ChainUnreadable):  # the rest of the forecast needs no balance
                async with open_paying(deployment, token) as chain:
                    free = await chain.balance(address) - run.spending.reserved(
                        token.network, address
                    )
                balances[token.network] = worth(max(0, free), token.decimals)
    return await asyncio.to_thread(forecast, *run.hoped, balances, test=run.draws.test)


def _wallets(deployment: Deployment) -> dict[Network, Wallet]:
    networks = (chain.network for chain in deployment.settings.paying)
    return {network: wallet for network in networks if (wallet := wallet_for(network))}


def _plan(deployment: Deployment) -> PlanAdopted:
    buying, tokens = deployment.settings.buying, tuple(means_of(deployment).tokens)
    tested = any(is_test_network(token.network) for token in tokens)
    return PlanAdopted(
        VERSION,
        str(buying.daily_budget),
        str(buying.max_price),
        buying.cohort_per_seller,
        installed_suffix_list().digest,
        tokens,
        str(buying.test_budget if tested else 0),
    )


def _as_results(refusals: Sequence[Refusal]) -> list[Result]:
    return [refused_result(one.prospect.url, one.refused) for one in refusals]


class _Run:
    """The agenda of one budget, real or test, with the ledger's state that it was made from."""

    def __init__(
        self,
        deployment: Deployment,
        outbound: Outbound,
        means: Means,
        agenda: Agenda,
        outlook: Outlook,
        hoped: Outlook,
        draws: Draws,
        spending: Spending,
        own_wallets: Collection[str],
    ) -> None:
        self.agenda, self.size, self.spending = agenda, draws.size, spending
        self.means, self.outlook, self.draws = means, outlook, draws
        self.hoped = hoped  # the outlook if every endpoint not yet probed were to pass
        self._deployment, self._outbound, self._own_wallets = deployment, outbound, own_wallets
        self._settings = deployment.settings.buying
        self._hanging: set[str] = set()

    @property
    def refused(self) -> list[Result]:
        return _as_results(self.agenda.refusals)

    @property
    def unreachable(self) -> list[Result]:
        return [Result(prospect.url, "skipped", why) for prospect, why in self.agenda.unreachable]

    async def each_errand(self, do: Callable[[Errand], Awaitable[Result]]) -> list[Result]:
        """One at a time for each host, so that no signature ages in a queue.

        After a failure of ours nothing new begins, and what is under way is still recorded.
        """
        slots, errands = asyncio.Semaphore(self._settings.concurrency), self.agenda.errands
        hosts = defaultdict[str, asyncio.Lock](asyncio.Lock)
        failures: list[Exception] = []

        async def in_turn(errand: Errand) -> Result | None:
            async with hosts[host_of(errand.prospect.url)], slots:
                try:
                    return None if failures else await do(errand)
                except Exception as error:
                    failures.append(error)
                    return None

        results = await asyncio.gather(*map(in_turn, errands))
        if failures:
            raise failures[0]
        return [result for result in results if result]

    async def purchase(
        self, purses: Purses, services: httpx.AsyncClient, controls: Controls, errand: Errand
    ) -> Result:
        deployment, prospect = self._deployment, errand.prospect
        ledger, host = deployment.ledger, host_of(prospect.url)
        try:
            if host in self._hanging:
                raise Skipped("Its host has just kept us waiting. It stays due.")
            async with purses.on(errand.offer.network) as purse:
                if (await purse.funds()).spending.paused_at is not None:
                    raise Skipped("Buying is paused.")
            quote = await self._quote(errand)
            if errand.slot:
                self.agenda.check_price(quote, errand.slot.candidate)
            async with purses.on(quote.offer.network) as purse:
                buyer = Buyer(
                    ledger,
                    deployment.projections,
                    purse,
                    self.draws,
                    self._outbound,
                    services,
                    controls,
                    self._settings,
                    deployment.settings.judge,
                )
                answered = await buyer.buy(prospect, quote, errand.lane)
        except Skipped as skipped:
            return Result(prospect.url, "skipped", str(skipped))
        except Refused as refused:
            if refused.reason == "no_challenge":
                await controls.check()
                if not controls.online:
                    return Result(prospect.url, "skipped", "Our own network is down. It stays due.")
            await record_refusals(ledger, [Refusal(prospect, refused, live=True)], self.size)
            return refused_result(prospect.url, refused)
        if answered.error == "timeout":
            self._hanging.add(host)
        sent = result_for(prospect.url, "authorized", quote, errand.lane)
        detail = answered.error or f"answered {answered.status}"
        return replace(sent, detail=detail, nonce=answered.nonce, status=answered.status)

    async def rehearsal(self, errand: Errand) -> Result:
        url, slot, now = errand.prospect.url, errand.slot, self.outlook.now
        try:
            quote = await self._quote(errand)
            if slot:
                self.agenda.check_price(quote, slot.candidate)
            else:
                budget = self._settings.budget_on(quote.offer.network)
                check_budget(quote.offer, quote.price, self.spending, budget, now)
                self.draws.check(url, quote.offer, quote.price, budget, now, ())
        except Skipped as skipped:
            return Result(url, "skipped", str(skipped))
        except Refused as refused:
            return refused_result(url, refused)
        planned = result_for(url, "planned", quote, errand.lane)
        if slot is None:
            return planned
        opens, closes = to_iso(slot.opens), to_iso(slot.closes)
        return replace(planned, detail=explain(slot, now), opens=opens, closes=closes)

    async def _quote(self, errand: Errand) -> Quote:
        projections, ours = self._deployment.projections, self._own_wallets
        return await get_quote(self._outbound, projections, errand.prospect, self.means, ours)


async def _begin(
    deployment: Deployment,
    outbound: Outbound,
    urls: Sequence[str],
    means: Means,
    *,
    passing_only: bool,
) -> list[_Run]:
    """A run for each budget in use, the real one first. No errand can move to the other."""
    ledger, adopted, runs = deployment.ledger, _plan(deployment), []
    ours: set[str] = {wallet.address for wallet in _wallets(deployment).values()}
    if till := deployment.settings.selling.pay_to:
        ours.add(till.lower())
    async with deployment.projections.view() as view:  # `open_outbound` has just caught up
        spending, now = await read_spending(view), ledger.clock()
        ours.update(spending.wallets)
        keys = await endpoint_keys(view, urls, passing_only=passing_only)
        whole = await screened(view, keys, means, ours, outbound.refusal, ledger)
        budgets = sorted({is_test_network(token.network) for token in means.tokens})
        agendas = [whole, whole.take_tests()] if budgets[1:] else [whole]
        for test, agenda in zip(budgets, agendas, strict=True):
            tokens = [token for token in means.tokens if is_test_network(token.network) == test]
            part = means._replace(tokens=tokens)
            draws = await Draws.read(view, domains_by(installed_suffix_list()), test=test)
            outlook = hoped = await read_outlook(view, agenda.errands, part, draws, adopted, now)
            if unprobed := agenda.unprobed:
                errands = agenda.errands + unprobed
                hoped = await read_outlook(view, errands, part, draws, adopted, now)
            runs.append(
                _Run(deployment, outbound, part, agenda, outlook, hoped, draws, spending, ours)
            )
    return runs


async def _summary(
    deployment: Deployment, results: list[Result], *, dry_run: bool, stops: Sequence[str] = ()
) -> Summary:
    async with deployment.projections.current() as view:
        spending, outages = await read_spending(view), await read_outages(view)
    tested = any(is_test_network(chain.network) for chain in deployment.settings.paying)
    now = deployment.ledger.clock()
    actions = Counter(result.action for result in results)
    return Summary(
        dry_run=dry_run,
        paused=spending.paused_at is not None,
        planned=actions["planned"],
        authorized=actions["authorized"],
        refused=actions["refused"],
        refusals=dict(Counter(r.reason for r in results if r.reason).most_common()),
        spent_today_usdc=in_usdc(spending.spent_on(day_of(now))),
        daily_budget_usdc=in_usdc(deployment.settings.buying.daily_budget),
        alarms=[*stops, *empty_wallets(spending), *across_sellers(outages, now)],
        results=results,
        test_spent_today_usdc=in_usdc(spending.spent_on(day_of(now), test=True))
        if tested
        else None,
        test_budget_usdc=in_usdc(deployment.settings.buying.test_budget) if tested else None,
    )
