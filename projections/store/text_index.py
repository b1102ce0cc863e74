"""The full-text index of a build's endpoints. A build that serves has one, and an audit's none.

An endpoint is indexed under its `place`, which sorts by merit. So a search reads the best matches
first and stops, however many others there are.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from ledger.storage.database import Database, Row, Transaction, marks
from projections.folds.endpoints import ENDPOINTS
from projections.rules.words import indexed_words, price_tags, tag
from projections.store.builds import Build

PLACES_PER_WRITE = 4000
_INDEXED = "place, words, price, networks, tier, decision, capability, verdict, reason"


async def fill(database: Database, build: Build) -> None:
    """Makes the index, in short commits so that the live build can advance between them."""
    async with database.write() as transaction:
        await transaction.create_text_index(build.texts)
    sql = f"SELECT place FROM {build.rows(ENDPOINTS)} WHERE place > ? ORDER BY place LIMIT ?"
    last = -1
    while rows := await database.fetch(sql, (last, PLACES_PER_WRITE)):
        async with database.write() as transaction:
            await _add(transaction, build, [place for (place,) in rows])
        (last,) = rows[-1]


@asynccontextmanager
async def following(
    transaction: Transaction, build: Build, keys: Collection[str]
) -> AsyncIterator[None]:
    """Indexes again those of these endpoints that the block changes in what is indexed."""

    async def indexed() -> set[Row]:
        sql = f"SELECT {_INDEXED} FROM {build.rows(ENDPOINTS)} WHERE key IN ({marks(len(keys))})"
        return set(await transaction.fetch(sql, list(keys)))

    before = await indexed()
    yield
    if places := sorted({place for place, *_ in before ^ await indexed()}):
        sql = f"DELETE FROM {build.texts} WHERE rowid = ?"
        await transaction.execute_many(sql, [(place,) for place in places])
        await _add(transaction, build, places)


async def _add(transaction: Transaction, build: Build, places: list[int]) -> None:
    """Endpoints that share a place share their words, so neither can hide the other."""
    words = defaultdict[int, set[str]](set)
    for place, listed, price, networks, *facts in await transaction.fetch(
        f"SELECT {_INDEXED} FROM {build.rows(ENDPOINTS)} WHERE place IN ({marks(len(places))})",
        places,
    ):
        tags = map(tag, filter(None, [*facts, *networks.split("\n")]))
        words[place] |= indexed_words(listed).union(tags, price_tags(price))
    await transaction.execute_many(
        f"INSERT INTO {build.texts} (rowid, terms) VALUES (?, ?)",
        [(place, " ".join(sorted(words[place]))) for place in sorted(words)],
    )
