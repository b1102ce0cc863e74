"""A build is one full set of projection tables, exactly as of its position.

A rebuild fills a second build beside the live one, and one commit swaps them.
"""

import secrets
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple, get_args

import msgspec

from ledger.storage.database import Reader, Transaction
from ledger.storage.high_water import End
from projections.folds import PROJECTIONS
from projections.folds.base import Projection

HISTORY_SPAN_BITS = 18
"""History is grouped by spans of seq, so that inserts stay within one small part of its index."""

RETIRED_MS = 60_000
"""How long a replaced build stays. On PostgreSQL, a snapshot does not keep a dropped table."""

BUILDS_TABLE = (
    "CREATE TABLE IF NOT EXISTS builds (name TEXT PRIMARY KEY, layout TEXT NOT NULL,"
    " live INTEGER NOT NULL, size INTEGER NOT NULL, last_hash BLOB NOT NULL,"
    " last_at INTEGER NOT NULL, as_of INTEGER NOT NULL, rules_version INTEGER NOT NULL)"
)


class Position(NamedTuple):
    """What a build's tables follow from: the first `size` entries, a time and a rules version."""

    size: int = 0
    last_hash: bytes = b""
    last_at: int = 0
    as_of: int = 0
    rules_version: int = 1  # until the ledger adopts one


class Build(NamedTuple):
    name: str
    position: Position

    def states(self, fold: Projection[Any]) -> str:
        return f"{self.name}_{fold.name}"

    def rows(self, fold: Projection[Any]) -> str:
        return f"{self.name}_{fold.name}_rows"

    def history(self, fold: Projection[Any]) -> str:
        return f"{self.name}_{fold.name}_history"

    @property
    def texts(self) -> str:
        return f"{self.name}_texts"


@cache
def layout() -> str:
    """Changes with any fold's version or shape, which calls for a new build."""
    folds = PROJECTIONS
    parts = [part for fold in folds for part in fold.parts]
    shapes = [*(part.state for part in parts), *(fold.columns for fold in folds if fold.columns)]
    described = [
        [(fold.name, fold.version, fold.indexes, fold.history) for fold in folds],
        [(part.name, part.version) for part in parts],
        msgspec.json.schema_components(shapes),
    ]
    return sha256(msgspec.json.encode(described)).hexdigest()[:16]


def state_names(fold: Projection[Any]) -> list[str]:
    """The columns of a fold's table of states: one for each part."""
    return ["state", *(f"state_{part.name}" for part in fold.parts[1:])]


def column_names(fold: Projection[Any]) -> tuple[str, ...]:
    return fold.columns.__struct_fields__ if fold.columns else ()


async def find_live(reader: Reader) -> Build | None:
    rows = await reader.fetch(
        "SELECT name, size, last_hash, last_at, as_of, rules_version FROM builds"
        " WHERE live = 1 AND layout = ?",
        (layout(),),
    )
    return Build(rows[0][0], Position(*rows[0][1:])) if rows else None


async def folded(reader: Reader) -> End:
    """The history that the live build has folded, whichever release made it."""
    rows = await reader.fetch("SELECT size, last_hash FROM builds WHERE live = 1")
    return End(*rows[0]) if rows else End()


async def create(transaction: Transaction) -> Build:
    build = Build(f"b{secrets.token_hex(4)}", Position())
    await transaction.execute(
        "INSERT INTO builds VALUES (?, ?, 0, ?, ?, ?, ?, ?)",
        (build.name, layout(), *build.position),
    )
    for fold in PROJECTIONS:
        states = ", ".join(f"{name} BLOB NOT NULL" for name in state_names(fold))
        await transaction.execute(
            f"CREATE TABLE {build.states(fold)} (key TEXT PRIMARY KEY, {states})"
        )
        if fold.columns:
            columns = ", ".join(
                f"{field.name} {_sql_type(field.type)}"
                for field in msgspec.structs.fields(fold.columns)
            )
            await transaction.execute(
                f"CREATE TABLE {build.rows(fold)} (key TEXT PRIMARY KEY, since INTEGER, {columns})"
            )
        if fold.history:
            await transaction.execute(
                f"CREATE TABLE {build.history(fold)} (span INTEGER, key TEXT, seq INTEGER,"
                " PRIMARY KEY (span, key, seq)) WITHOUT ROWID"
            )
    return build


def _sql_type(kind: Any) -> str:
    return "TEXT" if str in (kind, *get_args(kind)) else "INTEGER"


async def save_position(transaction: Transaction, build: Build) -> None:
    await transaction.execute(
        "UPDATE builds SET size = ?, last_hash = ?, last_at = ?, as_of = ?, rules_version = ?"
        " WHERE name = ?",
        (*build.position, build.name),
    )


async def add_indexes(transaction: Transaction, build: Build) -> None:
    """Last, since filling a table is quicker without them."""
    for fold in PROJECTIONS:
        table = build.rows(fold)
        for number, columns in enumerate(("until", *fold.indexes) if fold.columns else ()):
            await transaction.execute(
                f"CREATE INDEX IF NOT EXISTS {table}_{number} ON {table} ({columns})"
            )


async def make_live(transaction: Transaction, build: Build, now: int) -> None:
    """Drops what interrupted rebuilds left, and retires the build that served until now."""
    await _drop(transaction, "live = 0 AND name <> ?", build.name)
    await transaction.execute("UPDATE builds SET live = -1, as_of = ? WHERE live = 1", (now,))
    await transaction.execute("UPDATE builds SET live = 1 WHERE name = ?", (build.name,))


async def drop_retired(transaction: Transaction, now: int) -> None:
    await _drop(transaction, f"live = -1 AND ABS(as_of - ?) > {RETIRED_MS}", now)


async def _drop(transaction: Transaction, condition: str, value: str | int) -> None:
    gone = await transaction.fetch(f"DELETE FROM builds WHERE {condition} RETURNING name", (value,))
    if prefixes := tuple(f"{name}_" for (name,) in gone):
        # Sorted, so that a text index goes before the tables in which SQLite keeps it.
        for table in sorted(await transaction.tables()):
            if table.startswith(prefixes):
                await transaction.execute(f"DROP TABLE IF EXISTS {table}")
