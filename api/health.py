"""The shape of the service's health, as `/healthz` and `probelog status` give it."""

from typing import Literal

from projections.answers.stamp import Part


class JobHealth(Part, frozen=True):
    enabled: bool
    last_success: str | None
    overdue: list[str]


class ProjectionLag(Part, frozen=True):
    entries: int
    seconds: float  # the age of the oldest entry that is not yet folded


class Health(Part, frozen=True):
    ok: bool
    status: Literal["ok", "degraded"]
    overdue: list[str]
    origin: str
    sandbox: bool
    ledger_size: int
    services: int  # listed endpoints
    probes24h: int
    spent_today: float  # USDC
    projection_lag: ProjectionLag
    jobs: dict[str, JobHealth]
