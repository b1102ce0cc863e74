"""Whether the work that is switched on is being done.

It follows from the ledger, the settings and the board, never from the environment of the process
that asks, so `status` and every API worker tell the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from api.health import BuyingHealth, Health, JobHealth, ProjectionLag, ServiceHealth, StopHealth
from ledger.days import DAY_MS, MINUTE_MS, SECOND_MS, day_of, to_iso
from ledger.entries import decode_envelope
from ledger.events.tokens import Network
from probelog.deployment import Deployment
from probelog.jobs import Job, Standing
from probelog.jobs.buy_schedule import BUY
from probelog.jobs.chain import CHAIN
from probelog.jobs.schedule import JOBS
from probelog.service.board import (
    Balance,
    ChainState,
    Failure,
    Findings,
    Heartbeat,
    Problem,
    read_notices,
)
from probelog.wiring import release
from probers.buying.stops import Stopped, check_admitted, check_disk
from projections.answers.spending import read_spending
from projections.answers.stamp import iso_or_null
from projections.answers.state import probes_in_last_day
from projections.folds.endpoints import ENDPOINTS
from projections.folds.spending import Spending
from projections.rules.networks import is_test_network, network_name, network_title
from projections.store.view import NotReady

MAX_LAG_MS = MINUTE_MS
MAX_AS_OF_AGE_MS = 10 * MINUTE_MS
FAILING_FOR_MS = 10 * MINUTE_MS
FINDINGS_OUTLIVE_SERVICE_MS = DAY_MS
ATOMIC_PER_USDC = 10**6


@dataclass(frozen=True)
class Posted:
    """The board, without what is too old to be true."""

    running: Sequence[Heartbeat]
    latest: Heartbeat | None
    failures: dict[str, Failure]
    findings: dict[str, Findings]
    chains: dict[Network, ChainState]  # of those that we buy on
    balances: dict[str, Balance]

    @classmethod
    async def read(cls, deployment: Deployment) -> Self:
        beats = sorted((await read_notices(deployment, Heartbeat)).values(), key=lambda b: b.at)
        now, has_rpc = deployment.ledger.clock(), CHAIN.enabled(deployment)
        running = [beat for beat in beats if beat.is_alive(now)]
        findings = {
            job: found
            for job, found in (await read_notices(deployment, Findings)).items()
            if running or now - found.at < FINDINGS_OUTLIVE_SERVICE_MS
        }
        states = await read_notices(deployment, ChainState) if has_rpc else {}
        networks = [chain.network for chain in deployment.settings.paying]
        return cls(
            running,
            (running or beats)[-1] if beats else None,
            await read_notices(deployment, Failure),
            findings,
            {n: states[network_name(n)] for n in networks if network_name(n) in states},
            await read_notices(deployment, Balance),
        )

    def details(self) -> list[str]:
        """What may hold a path or a provider's words, and so is for the operator alone."""
        found: list[tuple[str, Problem]] = [
            (job, problem)
            for job, findings in self.findings.items()
            for problem in (*findings.problems, *findings.warnings)
        ]
        found += [(job, f.problem) for job, f in self.failures.items() if f.since is not None]
        found += [(CHAIN.name, one.stop.problem) for one in self.chains.values() if one.stop]
        return [f"{job}: {problem.detail}" for job, problem in found if problem.detail]


async def health_of(deployment: Deployment) -> Health:
    ledger, posted = deployment.ledger, await Posted.read(deployment)
    folded, services, probes, spending, overdue = await _projected(deployment)
    size = await ledger.size()
    lag = await _lag(deployment, folded, size)
    if folded and lag.seconds * SECOND_MS > MAX_LAG_MS:
        overdue.append(f"The projections are {lag.entries:,} entries behind the ledger.")
    if (last := posted.latest) and not posted.running and not last.ended:
        overdue.append(f"The service has been silent since {to_iso(last.at)}. Start it again.")
    buying = _buying(deployment, posted, spending)
    jobs = {job.name: await _job(job, deployment, posted, buying) for job in JOBS}
    overdue += [sentence for job in jobs.values() for sentence in job.overdue]
    return Health(
        ok=not overdue,
        status="degraded" if overdue else "ok",
        overdue=_each_once(overdue),
        origin=ledger.created.origin,
        sandbox=ledger.created.sandbox,
        version=last.version if last and posted.running else release(),
        service=ServiceHealth(
            running=bool(posted.running), last_seen=iso_or_null(last.at if last else None)
        ),
        ledger_size=size,
        services=services,
        probes24h=probes,
        spent_today=spending.spent_on(day_of(ledger.clock())) / ATOMIC_PER_USDC,
        buying=buying,
        projection_lag=lag,
        jobs=jobs,
    )


def _each_once(sentences: Sequence[str]) -> list[str]:
    """A cause that also stopped buying is given only as the end of that sentence."""
    unique = dict.fromkeys(sentences)
    return [one for one in unique if not any(other.endswith(f" {one}") for other in unique)]


def _buying(deployment: Deployment, posted: Posted, spending: Spending) -> BuyingHealth:
    """A running service knows whether it has a key. Without one, an enrolled wallet says so."""
    networks = [chain.network for chain in deployment.settings.paying]
    first = next(filter(spending.wallet_on, networks), networks[0])
    wallet = spending.wallet_on(first)
    balance = posted.balances.get(f"{first} {wallet}")
    stops = {network: _stop(deployment, posted, spending, network) for network in networks}
    enabled = _runs(BUY, posted) if posted.running else wallet is not None
    tested = spending.spent_on(day_of(deployment.ledger.clock()), test=True)
    return BuyingHealth(
        enabled=enabled,
        paused=spending.paused_at is not None,
        stopped=stops[first] if enabled and all(stops.values()) else None,
        test_spent_today=tested / ATOMIC_PER_USDC if any(map(is_test_network, networks)) else None,
        stopped_on={network: stop for network, stop in stops.items() if enabled and stop},
        wallet=wallet,
        balance=balance.amount / ATOMIC_PER_USDC if balance else None,
        balance_at=iso_or_null(balance.at if balance else None),
        daily_budget=deployment.settings.buying.daily_budget / ATOMIC_PER_USDC,
    )


def _stop(
    deployment: Deployment, posted: Posted, spending: Spending, network: Network
) -> StopHealth | None:
    try:
        check_disk(deployment.folder, deployment.settings.buying)  # a full one takes no notice
        check_admitted(spending, network, deployment.ledger.clock())
    except Stopped as stopped:
        return StopHealth(cause=stopped.cause, reason=str(stopped))
    stop = posted.chains[network].stop if network in posted.chains else None
    return StopHealth(cause=stop.cause, reason=stop.problem.sentence) if stop else None


def _runs(job: Job, posted: Posted) -> bool:
    return any(job.name in beat.jobs for beat in posted.running)


async def _job(job: Job, deployment: Deployment, posted: Posted, buying: BuyingHealth) -> JobHealth:
    if job is BUY:
        enabled = buying.enabled
    else:
        enabled = _runs(job, posted) if posted.running else job.enabled(deployment)
    standing, found = await _standing(job, deployment), posted.findings.get(job.name, Findings(0))
    late = [*standing.overdue, *(problem.sentence for problem in found.problems)]
    if job is BUY and not buying.paused:
        late += _stop_sentences(buying)
    if job is CHAIN:
        late += [
            c.stop.problem.sentence for c in posted.chains.values() if c.stop and not c.readable
        ]
    failure = posted.failures.get(job.name)
    since = failure.since if failure and posted.running else None
    if not late and since and deployment.ledger.clock() - since > FAILING_FOR_MS:
        late.append(f"The job {job.name} has failed since {to_iso(since)}. See the log.")
    return JobHealth(
        enabled=enabled,
        last_success=iso_or_null(standing.last_success_at),
        last_failure=iso_or_null(failure.at if failure else None),
        failing=since is not None,
        overdue=late if enabled else [],
        warnings=[warning.sentence for warning in found.warnings if enabled],
    )


def _stop_sentences(buying: BuyingHealth) -> list[str]:
    """Every new ledger waits for its first sanctions list, and that job says when it is late."""
    sentences = (
        f"Buying has stopped. {stop.reason}"
        if buying.stopped
        else f"Buying has stopped on {network_title(network)}. {stop.reason}"
        for network, stop in buying.stopped_on.items()
        if stop.cause != "sanctions"
    )
    return list(dict.fromkeys(sentences))


async def _projected(deployment: Deployment) -> tuple[int, int, int, Spending, list[str]]:
    """The entries folded, the listed endpoints, a day's probes, our money, and what is wrong."""
    try:
        async with deployment.projections.view() as view:
            sql = f"SELECT COUNT(*) FROM {view.table(ENDPOINTS)} WHERE listed = 1"
            [(services,)] = await view.select(sql)
            probes, spending = await probes_in_last_day(view), await read_spending(view)
    except NotReady as error:
        return 0, 0, 0, Spending(), [str(error)]
    stale = deployment.ledger.clock() - view.as_of > MAX_AS_OF_AGE_MS
    problems = [f"The projections last advanced at {iso_or_null(view.as_of)}."] if stale else []
    return view.size, services, probes, spending, problems


async def _lag(deployment: Deployment, folded: int, size: int) -> ProjectionLag:
    waiting = await deployment.ledger.pick_raw([folded])
    age_ms = deployment.ledger.clock() - decode_envelope(waiting[0]).at if waiting else 0
    return ProjectionLag(entries=max(size - folded, 0), seconds=max(age_ms, 0) / SECOND_MS)


async def _standing(job: Job, deployment: Deployment) -> Standing:
    try:
        return await job.standing(deployment)
    except NotReady:  # already reported, once
        return Standing()
