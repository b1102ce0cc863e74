"""The settings of accounts."""

from typing import Annotated

from msgspec import Meta, field

from ledger.config import Section

Positive = Annotated[int, Meta(ge=1)]


class Plan(Section, frozen=True):
    monthly_quota: Positive
    burst_per_minute: Positive
    paid: bool = False


def _default_plans() -> dict[str, Plan]:
    return {"free": Plan(1_000, 120), "pro": Plan(100_000, 1_200, paid=True)}


class AccountSettings(Section, frozen=True):
    signup: bool = True
    signups_per_day: Positive = 500
    signups_per_address_per_day: Positive = 3
    default_plan: str = "free"
    watch_interval_minutes: Positive = 360
    plans: dict[str, Plan] = field(default_factory=_default_plans)

    def __post_init__(self) -> None:
        if self.default_plan not in self.plans:
            raise ValueError(f"default_plan is {self.default_plan!r}, which is not among the plans")

    def plan(self, name: str) -> Plan:
        """An account whose plan has been removed is on the default one."""
        return self.plans.get(name) or self.plans[self.default_plan]
