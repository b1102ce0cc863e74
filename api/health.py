"""The shape of the service's health, as `/healthz` and `probelog status` give it."""

from typing import Literal

from probers.buying.stops import Cause
from projections.answers.stamp import Part


class JobHealth(Part, frozen=True):
    enabled: bool
    last_success: str | None
    last_failure: str | None
    failing: bool  # its last run failed
    overdue: list[str]
    warnings: list[str]  # they do not degrade health


class ServiceHealth(Part, frozen=True):
    running: bool  # some process is running the jobs
    last_seen: str | None


class StopHealth(Part, frozen=True):
    cause: Cause
    reason: str


class BuyingHealth(Part, frozen=True):
    enabled: bool
    paused: bool  # by the operator
    stopped: StopHealth | None  # by itself, until the cause is gone
    wallet: str | None
    balance: float | None  # USDC
    balance_at: str | None
    daily_budget: float  # USDC
    test_spent_today: float | None  # on test networks, if any is bought on
    stopped_on: dict[str, StopHealth]  # by network; `stopped` is set once all have stopped


class ProjectionLag(Part, frozen=True):
    entries: int
    seconds: float  # the age of the oldest entry that is not yet folded


class Health(Part, frozen=True):
    ok: bool
    status: Literal["ok", "degraded"]
    overdue: list[str]
    origin: str
    sandbox: bool
    version: str
    service: ServiceHealth
    ledger_size: int
    services: int  # listed endpoints
    probes24h: int
    spent_today: float  # USDC
    buying: BuyingHealth
    projection_lag: ProjectionLag
    jobs: dict[str, JobHealth]
