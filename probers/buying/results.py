"""What `buy` reports."""

from typing import Literal

from msgspec import Struct

from ledger.events.payments import Lane, RefusalReasonV2
from probers.buying.forecast import Forecast
from probers.buying.quotes import Quote
from probers.buying.refusals import Refused
from probers.buying.settings import in_usdc


class Result(Struct, frozen=True, rename="camel", omit_defaults=True):
    url: str
    action: Literal["planned", "authorized", "refused", "skipped"]
    detail: str = ""
    reason: RefusalReasonV2 | None = None
    lane: Lane | None = None
    opens: str | None = None  # its next window, in a dry run
    closes: str | None = None
    price_usdc: str | None = None
    network: str | None = None
    pay_to: str | None = None
    nonce: str | None = None
    status: int | None = None  # of the seller's answer


def result_for(
    url: str, action: Literal["planned", "authorized"], quote: Quote, lane: Lane | None
) -> Result:
    return Result(
        url,
        action,
        lane or "",
        lane=lane,
        price_usdc=in_usdc(quote.price),
        network=quote.offer.network,
        pay_to=quote.offer.pay_to,
    )


def refused_result(url: str, refused: Refused) -> Result:
    return Result(url, "refused", refused.detail, refused.reason)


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
    forecast: Forecast | None = None  # in a dry run of the whole plan
    test_spent_today_usdc: str | None = None  # these two only where a test network is bought on
    test_budget_usdc: str | None = None
