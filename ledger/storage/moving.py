"""Copies a SQLite database into another backend, and closes the original to writing for good."""

from collections.abc import Callable

from ledger.storage.database import Params, Snapshot, Transaction, marks

MOVED = "moved"
"""A table that only a closed original has. Its one row names where the data went."""
ROWS_PER_COPY = 256
_APPEND_ONLY = (
    "SELECT DISTINCT tbl_name FROM sqlite_master WHERE name LIKE '%!_no!_update' ESCAPE '!'"
)


async def moved_to(snapshot: Snapshot) -> str | None:
    if MOVED not in await snapshot.tables():
        return None
    [(place,)] = await snapshot.fetch(f"SELECT place FROM {MOVED}")
    return str(place)


async def copy_tables(
    original: Snapshot, target: Transaction, progress: Callable[[int, int], None]
) -> None:
    """Whatever tables there are, so that a feature's new one is never left behind."""
    definitions = await original.fetch(
        "SELECT type, name, sql FROM sqlite_master WHERE type IN ('table', 'index')"
        " AND sql IS NOT NULL AND name NOT LIKE 'sqlite%' AND name <> ? ORDER BY type DESC, rowid",
        (MOVED,),
    )
    for kind, name, sql in definitions:
        await target.execute(sql)
        if kind == "table":
            await _copy_rows(original, target, name, "WITHOUT ROWID" not in sql, progress)
    for (table,) in await original.fetch(_APPEND_ONLY):
        await target.refuse_changes(table)


async def _copy_rows(
    original: Snapshot,
    target: Transaction,
    table: str,
    has_rowid: bool,
    progress: Callable[[int, int], None],
) -> None:
    primary = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    keys = ["rowid"] if has_rowid else [key for (key,) in await original.fetch(primary, (table,))]
    order, width = ", ".join(keys), len(keys)
    [(total,)] = await original.fetch(f"SELECT COUNT(*) FROM {table}")
    after, done = "", 0
    last: Params = ()
    while rows := await original.fetch(
        f"SELECT {order}, * FROM {table} {after} ORDER BY {order} LIMIT {ROWS_PER_COPY}", last
    ):
        insert = f"INSERT INTO {table} VALUES ({marks(len(rows[0]) - width)})"
        await target.execute_many(insert, [row[width:] for row in rows])
        after, last = f"WHERE ({order}) > ({marks(width)})", rows[-1][:width]
        progress(done := done + len(rows), total)


async def close_original(original: Transaction, place: str) -> None:
    """By triggers, which also stop a process that has had the file open all along."""
    if await moved_to(original):
        return
    await original.execute(f"CREATE TABLE {MOVED} (place TEXT NOT NULL)")
    await original.execute(f"INSERT INTO {MOVED} VALUES (?)", (place,))
    for table in await original.tables():
        if table.startswith("sqlite"):
            continue
        for action in ("INSERT", "UPDATE", "DELETE"):
            await original.execute(
                f"CREATE TRIGGER {table}_moved_{action} BEFORE {action} ON {table} BEGIN"
                " SELECT RAISE(ABORT, 'its data has moved to PostgreSQL, so restart Probelog'); END"
            )
