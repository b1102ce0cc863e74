"""Finds endpoints: searched, filtered, sorted, and a page at a time.

A list is a series of stretches, each one query in an order of its own. A cursor names a stretch
and the last row that was read from it.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.errors import UsageError
from projections.answers.search import Search, all_of, count_matches, search_for
from projections.folds.blocklist import BLOCKLIST
from projections.folds.endpoints import ENDPOINTS
from projections.rules.merit import END_OF_DELIVERED
from projections.rules.networks import normalise_network
from projections.rules.words import price_tags, tag, terms_of
from projections.store.view import View

PAGE_SIZE = 50
MAX_COUNTED = 10_000
MAX_MATCHES_COUNTED = 500
MAX_MATCHES_SORTED = 2000  # with more, it is quicker to walk the order and ask the text index
_ID_CHARS = 32

Order = Literal["relevance", "score", "price", "liveness", "latency", "url", "id"]
Listed = Literal["listed", "unlisted", "all"]
Test = tuple[str, *tuple[str | int, ...]]
"""A condition in SQL, and its parameters."""

_RANK = "texts.rowid"
_SORT_BY: dict[Order, str] = {
    "relevance": "standing",  # with no words to be relevant to
    "score": "standing",
    "price": "by_price",
    "liveness": "ranking",
    "latency": "SUBSTR(ranking, 3)",
    "url": "route",
    "id": "key",
}


class BadCursor(UsageError):
    def __str__(self) -> str:
        return "cursor: it belongs to another list. Begin at the first page."


class Selection(Struct, frozen=True):
    q: str | None = None
    network: str | None = None
    verdict: str | None = None
    reason: str | None = None
    tier: str | None = None
    sampled: bool | None = None
    capability: str | None = None
    max_price: int | None = None  # atomic USDC
    decision: str | None = None
    unblocked: bool = False
    delivered: bool = False  # see `delivering`
    host: str | None = None
    show: Listed | None = None  # all
    sort: Order | None = None  # by relevance with `q`, and else by id

    @property
    def by_merit(self) -> bool:
        return self.sort == "score" or (self.sort == "relevance" and not self.q)

    @property
    def unfiltered(self) -> "Selection":
        return Selection(self.q, sort="relevance")


class Found(NamedTuple):
    keys: list[str]
    next_cursor: str | None
    loose: frozenset[str] = frozenset()  # those that fit only a small part of the search


class Count(NamedTuple):
    total: int
    more: bool  # counting stopped there


class _Stretch(NamedTuple):
    order: str
    tests: Sequence[Test]
    loose: bool = False

    def rows(self, view: View, *more: Test) -> Test:
        """From FROM on."""
        tables, tests = view.table(ENDPOINTS), [*self.tests, *more]
        if self.order == _RANK:
            tables = f"{view.texts} AS texts CROSS JOIN {tables}"
            tests.append((f"place = {_RANK}",))
        where = " AND ".join(f"({test[0]})" for test in tests)
        return f"FROM {tables} WHERE {where}", *(value for test in tests for value in test[1:])


async def find(
    view: View, selection: Selection, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Found:
    """Only ranked endpoints have a liveness or a latency to be sorted by."""
    stretches = await _stretches(view, selection)
    found, loose = dict[str, str](), set[str]()  # each key with the cursor that follows it
    first = int(cursor[_ID_CHARS : _ID_CHARS + 2] or "0", 16) if cursor else 0
    for number, stretch in list(enumerate(stretches))[first:]:
        order = stretch.order
        after = [_after(order, cursor)] if cursor and number == first else []
        sql, *values = stretch.rows(view, *after)
        # FTS5 would read every match if the key were in its order too.
        ties = "" if order in (_RANK, "key") else ", key"
        for value, key in await view.select(
            f"SELECT {order}, key {sql} ORDER BY {order}{ties} LIMIT ?",
            (*values, limit + 1 - len(found)),
        ):
            found[key] = key if order == "key" else f"{key}{number:02x}{str(value).encode().hex()}"
            loose.update([key] * stretch.loose)
        if len(found) > limit:
            break
    keys = list(found)[:limit]
    return Found(keys, found[keys[-1]] if len(found) > limit else None, frozenset(loose))


async def count(view: View, selection: Selection) -> Count:
    most, total = MAX_MATCHES_COUNTED if selection.q else MAX_COUNTED, 0
    for stretch in await _stretches(view, selection):
        sql, *values = stretch.rows(view)
        [(some,)] = await view.select(
            f"SELECT COUNT(*) FROM (SELECT 1 {sql} LIMIT ?) AS matching",
            (*values, most + 1 - total),
        )
        if (total := total + some) > most:
            return Count(most, more=True)
    return Count(total, more=False)


async def delivering(view: View, selection: Selection, limit: int) -> list[str]:
    """The best listed endpoints that delivered for real money. None is a BLOCK or a loose fit."""
    found = await find(view, replace(selection, delivered=True, sort="relevance"), limit=limit)
    return found.keys


async def _stretches(view: View, selection: Selection) -> list[_Stretch]:
    """By relevance or score, the endpoints of a payee that is on a list come last."""
    tests, sort = _tests(view, selection), selection.sort or ("relevance" if selection.q else "id")
    order, listed = _SORT_BY[sort], on_a_list(view)
    if sort != "id" and replace(selection, q=None, sort=None, show=None) != Selection():
        # One pass over the table is far quicker than following an index to rows that seldom match.
        order = f"({order} || '')"
    if selection.q:
        if not (search := await search_for(view, selection.q)):
            return []
        if sort == "relevance":
            stretches = _by_relevance(view, search, selection)
            return stretches[: len(search.close)] if selection.delivered else stretches
        tests.append(await _matching(view, search))
    tests.append((f"{order} IS NOT NULL",))
    if not selection.by_merit:
        return [_Stretch(order, tests)]
    last = [] if selection.delivered else [_Stretch("(standing || '')", [*tests, (listed,)])]
    return [_Stretch(order, [*tests, (f"NOT {listed}",)]), *last]


def _by_relevance(view: View, search: Search, selection: Selection) -> list[_Stretch]:
    """Close fits that have delivered, other close fits, loose fits, and then stuffed listings."""
    tests, listed = _tests(view, selection), on_a_list(view)
    # The index narrows by these too, so a filter that few pass does not read every match.
    facts = [selection.tier, selection.capability, selection.verdict]
    facts.append(selection.network and normalise_network(selection.network))
    facts.append(None if selection.reason == "not_probed" else selection.reason)
    narrowing = [*map(tag, filter(None, facts)), *price_tags(selection.max_price)[:1]]
    narrowing += [word for term in terms_of(selection.host or "") for word in term]
    decided = [tag(selection.decision)] if selection.decision else []

    def stretch(query: str, *more: Test, loose: bool = False) -> _Stretch:
        matches = ("terms MATCH ?", all_of([f"({query})", *narrowing, *decided]))
        return _Stretch(_RANK, [matches, *tests, *more, (f"NOT {listed}",)], loose)

    delivered, others = (f"{_RANK} < ?", END_OF_DELIVERED), (f"{_RANK} >= ?", END_OF_DELIVERED)
    stretches = [
        *(stretch(query, delivered) for query in search.close),
        *(stretch(query, others) for query in search.close),
        *(stretch(query, loose=True) for query in (*search.loose, search.stuffed)),
    ]
    if selection.unblocked or selection.decision in ("ALLOW", "WARN"):
        return stretches
    matches = ("terms MATCH ?", all_of([search.any_term, *narrowing]))
    return [*stretches, _Stretch(_RANK, [matches, *tests, (listed,)], loose=True)]


async def _matching(view: View, search: Search) -> Test:
    """For another order than relevance: the close fits, or the loose ones if there are none."""
    matches = await count_matches(view, search.any_close, MAX_MATCHES_SORTED)
    index = f"FROM {view.texts} AS texts WHERE terms MATCH ?"
    if matches == MAX_MATCHES_SORTED:
        return f"EXISTS (SELECT 1 {index} AND {_RANK} = place)", search.any_close
    return f"place IN (SELECT {_RANK} {index})", search.any_close if matches else search.any_term


def _after(order: str, cursor: str) -> Test:
    if order == "key":
        return "key > ?", cursor
    try:
        value = bytes.fromhex(cursor[_ID_CHARS + 2 :]).decode()
        if order == _RANK:
            return f"{order} > ?", int(value) % 2**63
    except ValueError:
        raise BadCursor from None
    return f"{order} >= ? AND ({order} > ? OR key > ?)", value, value, cursor[:_ID_CHARS]


def _tests(view: View, selection: Selection) -> list[Test]:
    decision = f"CASE WHEN {on_a_list(view)} THEN 'BLOCK' ELSE decision END"
    network = selection.network and f"\n{normalise_network(selection.network)}\n"
    wanted: dict[str, str | int | None] = {
        "verdict = ?": selection.verdict,
        "verdict <> 'pass' AND COALESCE(reason, 'not_probed') = ?": selection.reason,
        "tier = ?": selection.tier,
        "covered = ?": None if selection.sampled is None else int(selection.sampled),
        "capability = ?": selection.capability,
        "price <= ?": selection.max_price,
        "place < ?": END_OF_DELIVERED if selection.delivered else None,
        "host = ?": selection.host,
        "REPLACE(networks, ?, '') <> networks": network,
        "listed = ?": {"listed": 1, "unlisted": 0}.get(selection.show or "all"),
        f"{decision} = ?": selection.decision,
        f"{decision} <> ?": "BLOCK" if selection.unblocked else None,
    }
    return [(sql, value) for sql, value in wanted.items() if value is not None]


def on_a_list(view: View) -> str:
    """SQL. A list can block a payee with no entry about its endpoints, so no column holds that."""
    blocked = f"SELECT blocked.key FROM {view.table(BLOCKLIST, states=True)} AS blocked"
    among = "' ' || payees || ' ' LIKE '% ' || blocked.key || ' %'"
    return f"(payees IN ({blocked}) OR payees LIKE '% %' AND EXISTS ({blocked} WHERE {among}))"
