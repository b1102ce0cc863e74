"""What `buy` reports."""

from typing import Literal

from msgspec import Struct

from ledger.events.payments import Lane, RefusalReason


class Result(Struct, frozen=True, rename="camel", omit_defaults=True):
    url: str
    action: Literal["planned", "authorized", "refused", "skipped"]
    detail: str = ""
    reason: RefusalReason | None = None
    lane: Lane | None = None
    price_usdc: str | None = None
    pay_to: str | None = None
    nonce: str | None = None
    status: int | None = None  # of the seller's answer


class Summary(Struct, frozen=True, rename="camel"):
    dry_run: bool
    paused: bool
    planned: int
    authorized: int
    refused: int
    refusals: dict[str, int]
    spent_today_usdc: str  # settled, or still reserved
    daily_budget_usdc: str
    alarms: list[str]
    results: list[Result]
