"""A search's best results, in the shape that Assay's clients read."""

from msgspec import Struct

from ledger.days import DAY_MS
from projections.answers.directory import Selection, find
from projections.answers.endpoints import rows_of
from projections.answers.stamp import Stamped, stamp
from projections.rules.networks import in_whole_usdc
from projections.rules.rounding import points
from projections.rules.terms import Tier
from projections.store.view import View

DEFAULT_LIMIT = 10


class Recommended(Struct, frozen=True, rename={"listed_days": "listedDays"}):
    service: str
    tier: Tier
    composite: float | None
    price_usdc: float | None
    listed_days: int
    decision: str
    testnet: bool


class Recommendations(Stamped, frozen=True):
    query: str
    scored: list[Recommended]
    candidates: list[Recommended]  # with too few purchases for a score


async def recommendations(view: View, q: str | None, limit: int) -> Recommendations:
    """Listed, and never a BLOCK. Loose fits are given only if nothing fits closely."""
    wanted = Selection(q, unblocked=True, show="listed", sort="relevance")
    found = await find(view, wanted, limit=limit)
    keys = [key for key in found.keys if key not in found.loose] or found.keys
    rows = []
    for row in await rows_of(view, keys):
        endpoint = row.endpoint
        days = (view.as_of - endpoint.first_seen_at) // DAY_MS
        said = row.tier, points(row.composite_tenths), in_whole_usdc(endpoint.price)
        rows.append(Recommended(endpoint.url, *said, days, row.decision, endpoint.on_test_network))
    return Recommendations(
        query=q or "",
        scored=[row for row in rows if row.composite is not None],
        candidates=[row for row in rows if row.composite is None],
        **stamp(view),
    )
