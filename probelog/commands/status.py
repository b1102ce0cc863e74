from api.health import Health
from probelog.deployment import open_deployment
from probelog.service.health import health_of
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def status(*, data: Data = DEFAULT_DATA, json: Json = False) -> int:
    """Report health, as /healthz does. It exits with 1 while work is overdue."""
    async with open_deployment(data) as deployment:
        await deployment.projections.catch_up()
        health = await health_of(deployment)
    report(health, _described(health), json=json)
    return 0 if health.ok else 1


def _described(health: Health) -> str:
    lines = [
        f"{health.origin}{' (simulated data)' if health.sandbox else ''}: {health.status}",
        f"{health.ledger_size:,} entries, {health.services:,} listed endpoints, "
        f"{health.probes24h:,} probes in 24 hours, {health.spent_today:g} USDC spent today",
    ]
    for name, job in health.jobs.items():
        # Some jobs leave no trace of a success, so "never" would be a false alarm.
        state = f"last success {job.last_success}" if job.last_success else "switched on"
        lines.append(f"  {name:<12}{state if job.enabled else 'switched off'}")
    return "\n".join([*lines, *(f"Overdue: {sentence}" for sentence in health.overdue)])
