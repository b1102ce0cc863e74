"""Endpoints as people browse them: searched, filtered, sorted, and a page at a time."""

from typing import Literal, NamedTuple

from msgspec import Struct

from projections.answers.endpoints import network_test, word_tests
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.store.view import View

PAGE_SIZE = 50
MAX_COUNTED = 10_000
_ID_CHARS = 32

Order = Literal["score", "liveness", "latency", "url"]
Listed = Literal["listed", "unlisted", "all"]

_SORT_BY: dict[Order, str] = {
    "score": "standing",
    "liveness": "ranking",
    "latency": "SUBSTR(ranking, 3)",
    "url": "route",
}


class Selection(Struct, frozen=True):
    q: str | None = None
    network: str | None = None
    verdict: str | None = None
    reason: str | None = None
    tier: str | None = None
    sampled: bool | None = None
    show: Listed = "listed"
    sort: Order = "score"


class Found(NamedTuple):
    endpoints: dict[str, Endpoint]  # by id, in order
    total: int  # up to one more than MAX_COUNTED
    next_cursor: str | None


async def browse(
    view: View, selection: Selection, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Found:
    """Only ranked endpoints have a liveness or a latency to be sorted by."""
    table, order, narrowing = view.table(ENDPOINTS), _SORT_BY[selection.sort], _tests(selection)
    tests = [f"{order} IS NOT NULL", *(sql for sql, _ in narrowing)]
    if selection.show != "all":
        tests.append(f"listed = {int(selection.show == 'listed')}")
    where, values = " AND ".join(tests), [value for _, value in narrowing]
    if narrowing or selection.show == "unlisted":
        # One pass over the table is far quicker than following an index to rows that seldom match.
        where, order = where.replace(order, f"({order} || '')", 1), f"({order} || '')"
    key, after = (cursor or "")[:_ID_CHARS], (cursor or "")[_ID_CHARS:]
    rows = await view.select(
        f"SELECT key, {order} FROM {table} WHERE {where} AND {order} >= ?"
        f" AND ({order} > ? OR key > ?) ORDER BY {order}, key LIMIT ?",
        (*values, after, after, key, limit + 1),
    )
    total = len(rows)
    if cursor or total > limit:
        [(total,)] = await view.select(
            f"SELECT COUNT(*) FROM (SELECT 1 FROM {table} WHERE {where} LIMIT ?) AS matching",
            (*values, MAX_COUNTED + 1),
        )
    endpoints = await view.get_many(ENDPOINTS, [key for key, _ in rows[:limit]])
    return Found(endpoints, total, "".join(rows[limit - 1]) if len(rows) > limit else None)


def _tests(selection: Selection) -> list[tuple[str, str | int]]:
    equal: dict[str, str | int | None] = {
        "verdict": selection.verdict,
        "CASE WHEN verdict <> 'pass' THEN COALESCE(reason, 'not_probed') END": selection.reason,
        "tier": selection.tier,
        "covered": None if selection.sampled is None else int(selection.sampled),
    }
    return [
        *[(f"{column} = ?", value) for column, value in equal.items() if value is not None],
        *([network_test(selection.network)] if selection.network else []),
        *word_tests(selection.q),
    ]
