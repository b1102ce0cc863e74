"""Health and metrics."""

from collections.abc import Iterator
from typing import Literal

from litestar import Response, Router, get
from litestar.openapi import ResponseSpec
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from api.context import Context, Injected
from api.health import Health
from ledger.days import SECOND_MS, from_iso
from projections.answers.stamp import Part


class Status(Part, frozen=True):
    status: Literal["ok", "degraded"]
    overdue: list[str]


@get("/healthz")
async def get_health(context: Injected[Context]) -> Health:
    """Today's figures, projection lag and each job's last success. It is 200 even when not `ok`."""
    return await context.health()


@get(
    ["/health", "/api/health"],
    responses={503: ResponseSpec(Status, generate_examples=False, description="Work is overdue.")},
)
async def get_status(context: Injected[Context]) -> Response[Status]:
    """200 while no work that is switched on is overdue."""
    health = await context.health()
    status = Status(status=health.status, overdue=health.overdue)
    return Response(status, status_code=200 if health.ok else 503)


@get("/metrics", media_type="text/plain")
async def get_metrics(context: Injected[Context]) -> str:
    """The figures of `/healthz`, for Prometheus."""
    return generate_latest(_Gauges(await context.health())).decode()


class _Gauges:
    def __init__(self, health: Health) -> None:
        self._health = health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        health, lag = self._health, self._health.projection_lag
        for name, meaning, value in (
            ("ok", "1 unless work is overdue.", health.ok),
            ("ledger_entries", "Entries in the ledger.", health.ledger_size),
            ("endpoints_listed", "Endpoints that a catalog lists.", health.services),
            ("probes_24h", "Probes in the last 24 clock hours.", health.probes24h),
            ("spent_today_usdc", "Spent in this UTC day.", health.spent_today),
            ("projection_lag_entries", "Entries not yet folded.", lag.entries),
            ("projection_lag_seconds", "Age of the oldest entry not yet folded.", lag.seconds),
        ):
            yield GaugeMetricFamily(f"probelog_{name}", meaning, value)
        enabled = _by_job("enabled", "1 if the job is switched on.")
        overdue = _by_job("overdue", "1 if the job's work is overdue.")
        success = _by_job("last_success_timestamp_seconds", "When the job last did its work.")
        for name, job in health.jobs.items():
            enabled.add_metric([name], job.enabled)
            overdue.add_metric([name], bool(job.overdue))
            if job.last_success:
                success.add_metric([name], from_iso(job.last_success) / SECOND_MS)
        yield from (enabled, overdue, success)


def _by_job(name: str, meaning: str) -> GaugeMetricFamily:
    # Prometheus keeps the label `job` for the scrape target.
    return GaugeMetricFamily(f"probelog_job_{name}", meaning, labels=["name"])


ROUTER = Router("/", route_handlers=[get_health, get_status, get_metrics], tags=["Health"])
