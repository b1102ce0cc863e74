"""The arguments by which a list of endpoints is searched, filtered and sorted, as people type them.

The pages and `/api/v1/endpoints` take the same ones.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, get_args

from litestar.di import Provide
from litestar.params import FromQuery, QueryParameter
from msgspec.structs import asdict

from api.errors import invalid_request
from api.parameters import Text, host_named
from ledger.events.probes import L0Verdict
from ledger.events.verdicts import Recommendation
from ledger.text import clean
from projections.answers.directory import Listed, Order, Selection
from projections.rules.capability import CAPABILITIES
from projections.rules.networks import MAX_PRICE, USDC_DECIMALS, normalise_network
from projections.rules.terms import Tier
from projections.rules.urls import MAX_URL_CHARS, bracketed

MAX_SEARCH_CHARS = 500
MAX_CURSOR_CHARS = 2 * MAX_URL_CHARS + 64
DECISIONS = get_args(Recommendation)

ListCursor = Annotated[
    str | None,
    QueryParameter(
        pattern="^[0-9a-f]{32,}$",
        max_length=MAX_CURSOR_CHARS,
        description="The last page's `nextCursor`.",
    ),
]
Words = Annotated[str | None, QueryParameter(description="A sentence, or a few words.")]
_Usdc = Annotated[str | None, QueryParameter(max_length=64, description="USDC, such as 0.01.")]
_Kind = Annotated[str | None, QueryParameter(description=f"One of {', '.join(CAPABILITIES)}.")]
_Decision = Annotated[str | None, QueryParameter(description=f"One of {', '.join(DECISIONS)}.")]

_AMOUNT = re.compile(
    r"(?:<=?|≤)? *(?:(?:us)?\$|usdc?)? *((?:\d+[.,]?\d*|[.,]\d+)(?:e-?\d\d?)?)"
    r" *(?:\$|usdc?|dollars?|(¢|c|cents?))?"
)
_GROUPING = re.compile(r"(?<=\d),(?=(\d{3},)*\d{3}\.)")  # a comma that a decimal point follows
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def search_text(q: str | None) -> str | None:
    """Any text is a search. Only the beginning of a very long one is read."""
    return clean(q or "", MAX_SEARCH_CHARS) or None


def arguments_of(selection: Selection) -> dict[str, str]:
    """The query that gives this selection."""
    given = asdict(selection) | {"host": selection.host and bracketed(selection.host)}
    if (atomic := given.pop("max_price")) is not None:
        given["maxPrice"] = f"{Decimal(atomic).scaleb(-USDC_DECIMALS).normalize():f}"
    if selection.sampled is not None:
        given["sampled"] = str(selection.sampled).lower()
    return {name: value for name, value in given.items() if value}


def _selection(
    *,
    q: Words = None,
    capability: _Kind = None,
    maxPrice: _Usdc = None,
    decision: _Decision = None,
    host: Text = None,
    network: Text = None,
    verdict: FromQuery[L0Verdict | None] = None,
    reason: Text = None,
    tier: FromQuery[Tier | None] = None,
    sampled: FromQuery[bool | None] = None,
    show: FromQuery[Listed | None] = None,
    sort: FromQuery[Order | None] = None,
) -> Selection:
    return Selection(
        q=search_text(q),
        network=network and normalise_network(clean(network, MAX_URL_CHARS)),
        verdict=verdict,
        reason=reason,
        tier=tier,
        sampled=sampled,
        capability=_one_of(CAPABILITIES, capability, "capability"),
        max_price=_atomic(maxPrice) if maxPrice and maxPrice.strip() else None,
        decision=_one_of(DECISIONS, decision, "decision"),
        host=host_named(host) if host and host.strip() else None,
        show=show,
        sort=sort,
    )


def _one_of(choices: Sequence[str], typed: str | None, field: str) -> str | None:
    chosen = next((c for c in choices if c.lower() == (typed or "").strip().lower()), None)
    if typed and not chosen:
        raise invalid_request(f"{field}: give one of {', '.join(choices)}.")
    return chosen


def _atomic(typed: str) -> int:
    if not (amount := _AMOUNT.fullmatch(_GROUPING.sub("", typed.strip().lower()))):
        raise invalid_request("maxPrice: give an amount of USDC, such as 0.01.")
    if _THOUSANDS.fullmatch(amount[1]):
        raise invalid_request("maxPrice: its comma may mark thousands or decimals. Use a point.")
    usdc = Decimal(amount[1].replace(",", ".")) / (100 if amount[2] else 1)
    return min(int(usdc.scaleb(USDC_DECIMALS)), MAX_PRICE)


SELECTION = {"selection": Provide(_selection, sync_to_thread=False)}
"""The `dependencies` of a handler that takes `selection: Injected[Selection]`."""
