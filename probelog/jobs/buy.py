"""Buys what is due, or what the operator names, and rehearses the same without a signature."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ledger.days import day_of, to_iso
from ledger.errors import UsageError
from ledger.events.payments import PlanAdopted
from probelog.deployment import Deployment
from probelog.jobs.admission import admit_lost_payments
from probelog.jobs.chain import post_balance, post_stop, preconditions
from probelog.wiring import open_base, open_operator_client, open_outbound
from probers.buying.agenda import (
    Agenda,
    Errand,
    Outlook,
    endpoint_keys,
    follow_plan,
    read_outlook,
    screened,
)
from probers.buying.alarms import across_sellers, empty_wallet
from probers.buying.budget import check_budget
from probers.buying.forecast import Forecast, forecast
from probers.buying.plan import VERSION, Slot, due_at, explain
from probers.buying.purchase import Buyer
from probers.buying.purse import Purse
from probers.buying.quotes import Quote, get_quote
from probers.buying.records import Refusal, adopt_plan, record_refusals
from probers.buying.refusals import Refused, Skipped
from probers.buying.results import Result, Summary, refused_result, result_for
from probers.buying.settings import in_usdc
from probers.buying.shares import Draws, domains_by, installed_suffix_list
from probers.buying.stops import Stopped
from probers.buying.wallet import KEY_VARIABLE, Wallet, wallet_key
from probers.chain.errors import ChainUnreadable
from probers.liveness.controls import Controls
from probers.outbound.client import Outbound
from projections.answers.spending import read_outages, read_spending
from projections.folds.spending import Spending
from projections.rules.urls import host_of


async def buy_due(
    deployment: Deployment, urls: Sequence[str] = (), *, spread: bool = False
) -> Summary:
    """`spread` waits for each endpoint's random moment, for a caller that runs all day.

    Raises Stopped or ChainUnreadable, and tells health, if buying cannot go on.
    """
    if (key := wallet_key()) is None:
        raise UsageError(
            f"Nothing was bought: {KEY_VARIABLE} is not set. Set it to the private key of a "
            "wallet with USDC on Base, or see the plan with --dry-run."
        )
    wallet = Wallet(key)
    await admit_lost_payments(deployment)
    try:
        return await _buy(deployment, wallet, urls, spread=spread)
    except (Stopped, ChainUnreadable) as error:
        await post_stop(deployment, error)
        raise


async def _buy(
    deployment: Deployment, wallet: Wallet, urls: Sequence[str], *, spread: bool
) -> Summary:
    ledger, settings = deployment.ledger, deployment.settings
    async with (
        open_base(deployment) as chain,
        open_outbound(deployment) as outbound,
        open_operator_client(deployment) as services,
    ):
        run = await _begin(deployment, outbound, urls, wallet, passing_only=True)
        if run.spending.paused_at is not None:
            return await _summary(deployment, [], dry_run=False)
        checks = preconditions(deployment, chain)
        purse = Purse(ledger, deployment.projections, chain, wallet.address, checks, run.draws)
        funds = await purse.funds()  # a stop, or a new wallet, is met even when nothing is due
        await post_balance(deployment, wallet.address, funds.balance)
        await post_stop(deployment, None)
        if (adopted := run.outlook.settings) != run.spending.plan:
            await adopt_plan(ledger, adopted, installed_suffix_list(), run.size)

        def is_due(slot: Slot) -> bool:
            secret, now = wallet.schedule_secret, run.outlook.now
            return slot.purchases > 0 and due_at(slot, secret, spread=spread) <= now

        if not urls:
            await follow_plan(run.agenda, run.outlook, is_due)
        refusals = run.agenda.refusals
        news = await record_refusals(ledger, refusals, run.size)
        controls = Controls(services, settings.network.control_urls)
        buyer = Buyer(
            ledger,
            deployment.projections,
            wallet,
            purse,
            outbound,
            services,
            controls,
            settings.buying,
            settings.judge,
        )
        watching = asyncio.create_task(controls.watch())  # a paid request can outlast an outage
        try:
            results = await run.each_errand(partial(run.purchase, buyer))
        finally:
            watching.cancel()
            await asyncio.wait([watching])
    results += [refused_result(r.prospect.url, r.refused) for r in (refusals if urls else news)]
    return await _summary(deployment, results + (run.unreachable if urls else []), dry_run=False)


async def rehearse(deployment: Deployment, urls: Sequence[str] = ()) -> Summary:
    """Each endpoint's window or refusal. Those that could be bought are asked for their terms."""
    wallet = Wallet(key) if (key := wallet_key()) else None
    async with open_outbound(deployment) as outbound:
        run = await _begin(deployment, outbound, urls, wallet, passing_only=False)
        if not urls:
            await follow_plan(run.agenda, run.outlook, lambda slot: slot.lane is not None)
        results = await run.each_errand(run.rehearsal)
    results += [refused_result(r.prospect.url, r.refused) for r in run.agenda.refusals]
    summary = await _summary(deployment, results + run.unreachable, dry_run=True)
    return summary if urls else replace(summary, forecast=await _forecast(deployment, run, wallet))


async def forecast_buying(deployment: Deployment) -> Forecast:
    """It asks no seller anything."""
    wallet = Wallet(key) if (key := wallet_key()) else None
    async with open_outbound(deployment) as outbound:
        run = await _begin(deployment, outbound, (), wallet, passing_only=False)
    return await _forecast(deployment, run, wallet)


async def _forecast(deployment: Deployment, run: "_Run", wallet: Wallet | None) -> Forecast:
    address, balance = wallet.address if wallet else next(reversed(run.spending.wallets), ""), None
    if address and deployment.settings.chain.urls:
        with suppress(ChainUnreadable):  # the rest of the forecast needs no balance
            async with open_base(deployment) as chain:
                balance = max(0, await chain.usdc_balance(address) - run.spending.reserved(address))
    return await asyncio.to_thread(forecast, *run.hoped, balance)


class _Run:
    """An agenda, with the state of the ledger that it was made from."""

    def __init__(
        self,
        deployment: Deployment,
        outbound: Outbound,
        agenda: Agenda,
        outlook: Outlook,
        hoped: Outlook,
        draws: Draws,
        spending: Spending,
        own_wallets: Collection[str],
    ) -> None:
        self.agenda, self.size, self.spending = agenda, draws.size, spending
        self.outlook, self.draws = outlook, draws
        self.hoped = hoped  # the outlook if every endpoint not yet probed were to pass
        self._deployment, self._outbound, self._own_wallets = deployment, outbound, own_wallets
        self._settings = deployment.settings.buying
        self._hanging: set[str] = set()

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

    async def purchase(self, buyer: Buyer, errand: Errand) -> Result:
        prospect, host = errand.prospect, host_of(errand.prospect.url)
        try:
            if host in self._hanging:
                raise Skipped("Its host has just kept us waiting. It stays due.")
            funds = await buyer.purse.funds()
            if funds.spending.paused_at is not None:
                raise Skipped("Buying is paused.")
            quote = await self._quote(errand)
            if errand.slot:
                self.agenda.check_price(quote.offer, errand.slot.candidate)
            answered = await buyer.buy(prospect, quote, errand.lane)
        except Skipped as skipped:
            return Result(prospect.url, "skipped", str(skipped))
        except Refused as refused:
            if refused.reason == "no_challenge" and not await buyer.is_online():
                return Result(prospect.url, "skipped", "Our own network is down. It stays due.")
            refusal = Refusal(prospect, refused, live=True)
            await record_refusals(buyer.ledger, [refusal], self.size)
            return refused_result(prospect.url, refused)
        if answered.error == "timeout":
            self._hanging.add(host)
        sent = result_for(prospect.url, "authorized", quote.offer, errand.lane)
        detail = answered.error or f"answered {answered.status}"
        return replace(sent, detail=detail, nonce=answered.nonce, status=answered.status)

    async def rehearsal(self, errand: Errand) -> Result:
        url, slot, now = errand.prospect.url, errand.slot, self.outlook.now
        try:
            offer = (await self._quote(errand)).offer
            if slot:
                self.agenda.check_price(offer, slot.candidate)
            else:
                check_budget(offer, self.spending, self._settings.daily_budget, now)
                self.draws.check(url, offer, self._settings.daily_budget, now, ())
        except Skipped as skipped:
            return Result(url, "skipped", str(skipped))
        except Refused as refused:
            return refused_result(url, refused)
        planned = result_for(url, "planned", offer, errand.lane)
        if slot is None:
            return planned
        opens, closes = to_iso(slot.opens), to_iso(slot.closes)
        return replace(planned, detail=explain(slot, now), opens=opens, closes=closes)

    async def _quote(self, errand: Errand) -> Quote:
        projections, cap = self._deployment.projections, self._settings.max_price
        return await get_quote(self._outbound, projections, errand.prospect, cap, self._own_wallets)


async def _begin(
    deployment: Deployment,
    outbound: Outbound,
    urls: Sequence[str],
    wallet: Wallet | None,
    *,
    passing_only: bool,
) -> _Run:
    async with deployment.projections.view() as view:  # `open_outbound` has just caught up
        spending = await read_spending(view)
        in_use = (wallet.address if wallet else None, deployment.settings.selling.pay_to)
        ours = {*spending.wallets, *(address.lower() for address in in_use if address)}
        keys = await endpoint_keys(view, urls, passing_only=passing_only)
        buying, suffixes = deployment.settings.buying, installed_suffix_list()
        cap, now = buying.max_price, deployment.ledger.clock()
        agenda = await screened(view, keys, cap, ours, outbound.refusal, deployment.ledger)
        adopted = PlanAdopted(
            VERSION, str(buying.daily_budget), str(cap), buying.cohort_per_seller, suffixes.digest
        )
        draws = await Draws.read(view, domains_by(suffixes))
        outlook = hoped = await read_outlook(view, agenda.errands, draws, adopted, now)
        if unprobed := agenda.unprobed:
            hoped = await read_outlook(view, agenda.errands + unprobed, draws, adopted, now)
    return _Run(deployment, outbound, agenda, outlook, hoped, draws, spending, ours)


async def _summary(deployment: Deployment, results: list[Result], *, dry_run: bool) -> Summary:
    async with deployment.projections.current() as view:
        spending, outages = await read_spending(view), await read_outages(view)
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
        alarms=[*filter(None, (empty_wallet(spending), *across_sellers(outages, now)))],
        results=results,
    )
