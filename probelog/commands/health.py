"""Commands that say whether all is well."""

from collections.abc import Sequence
from contextlib import suppress

from api.health import BuyingHealth, Health, JobHealth, ServiceHealth
from ledger.errors import StorageError
from probelog.deployment import Deployment, open_deployment
from probelog.jobs.chain import CHAIN
from probelog.operator.doctor import Finding, examine
from probelog.service.health import Posted, health_of
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def status(*, data: Data = DEFAULT_DATA, json: Json = False) -> int:
    """Report health, as /healthz does. It exits with 1 while that is degraded."""
    async with open_deployment(data) as deployment:
        with suppress(StorageError):  # health names damage, or a full disk
            await _stand_in_for_the_service(deployment)
        health, posted = await health_of(deployment), await Posted.read(deployment)
    report(health, _health_text(health, posted.details()), json=json)
    return 0 if health.ok else 1


async def _stand_in_for_the_service(deployment: Deployment) -> None:
    """Folds what is new and, if no service does, looks at a chain that this ledger has used."""
    spending = await deployment.spending()
    posted = await Posted.read(deployment)
    if not posted.running and CHAIN.enabled(deployment) and (spending.wallets or posted.chains):
        await CHAIN.run(deployment)


def _health_text(health: Health, details: list[str]) -> str:
    lines = [
        f"{health.origin}{' (simulated data)' if health.sandbox else ''}: {health.status}",
        f"Probelog {health.version}. {_service(health.service)}",
        f"{health.ledger_size:,} entries, {health.services:,} listed endpoints, "
        f"{health.probes24h:,} probes in 24 hours, {health.spent_today:g} USDC spent today",
        *_buying(health.buying, health.overdue),
        *(f"  {name:<12}{_state(job)}" for name, job in health.jobs.items()),
        *(f"Overdue: {sentence}" for sentence in health.overdue),
        *(f"Warning: {sentence}" for job in health.jobs.values() for sentence in job.warnings),
        *(f"Detail from {detail}" for detail in details),
    ]
    return "\n".join(lines)


def _service(service: ServiceHealth) -> str:
    if service.running:
        return "The service is running."
    seen = f" It was last seen at {service.last_seen}." if service.last_seen else ""
    return f"The service is not running, or runs no jobs.{seen}"


def _buying(buying: BuyingHealth, overdue: Sequence[str]) -> list[str]:
    lines = []
    if buying.paused:
        lines.append("Buying is paused. `probelog buy --resume` starts it again.")
    if (stop := buying.stopped) and not any(stop.reason in late for late in overdue):
        lines.append(f"Buying has stopped. {stop.reason}")
    if buying.test_spent_today is not None:
        lines.append(f"On test networks, {buying.test_spent_today:g} test USDC was spent today.")
    if buying.wallet and buying.balance is not None:
        held = f"{buying.balance:,.6f}".rstrip("0").rstrip(".")
        lines.append(f"The wallet {buying.wallet} held {held} USDC at {buying.balance_at}.")
    elif buying.wallet:
        lines.append(f"The balance of the wallet {buying.wallet} is not known.")
    return lines


def _state(job: JobHealth) -> str:
    if not job.enabled:
        return "switched off"
    # Some jobs leave no trace of a success, so "never" would be a false alarm.
    state = f"last success {job.last_success}" if job.last_success else "switched on"
    failure = "failing, last at" if job.failing else "last failure"
    return f"{state}, {failure} {job.last_failure}" if job.last_failure else state


async def doctor(*, data: Data = DEFAULT_DATA, json: Json = False) -> int:
    """Try each configured service and this machine, and say what to fix.

    It exits with 1 if something that is switched on cannot work. It appends and pays nothing,
    and needs no wallet key.
    """
    async with open_deployment(data) as deployment:
        await deployment.projections.catch_up()
        findings = await examine(deployment)
    failed = list(dict.fromkeys(found.check for found in findings if found.state == "fail"))
    verdict = (
        f"Cannot work: {', '.join(failed)}." if failed else "All that is switched on can work."
    )
    text = "\n".join([*map(_finding_line, findings), "", verdict])
    report({"ok": not failed, "checks": findings}, text, json=json)
    return 1 if failed else 0


def _finding_line(found: Finding) -> str:
    state = found.state.upper() if found.state == "fail" else found.state
    target = f"{found.target}: " if found.target else ""
    return f"{state:<5} {found.check:<12} {target}{found.finding} {found.fix}".rstrip()
