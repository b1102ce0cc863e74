"""What checks remember about the entries so far, so that a later audit reads only new ones."""

import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator, MutableMapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from msgspec import msgpack

from ledger.storage.database import Params, Row

Value = TypeVar("Value")

MAX_HELD = 1 << 19  # of one shelf's values
CACHE_KIB = 32 * 1024
_GONE: Any = object()


class Store:
    """One SQLite transaction: a run that ends without `commit`, however it ends, changes nothing.

    A check keeps what is small in `kept`, and what grows with the log on a `shelf` or in tables of
    its own in `db`. With no path, it is a temporary file.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.db = sqlite3.connect(path or "", isolation_level=None)
        self._kept: dict[str, object] = {}
        self._shelves: dict[str, Shelf[Any]] = {}
        try:
            self.db.execute(f"PRAGMA cache_size=-{CACHE_KIB}")
            self.db.execute("BEGIN")
            self.db.execute("CREATE TABLE IF NOT EXISTS kept (name TEXT PRIMARY KEY, value BLOB)")
        except sqlite3.Error:
            self.close()
            raise

    def kept(self, name: str, kind: type[Value]) -> Value:
        """The saved one, or else `kind()`. Change it in place: it is saved as it then is."""
        if name not in self._kept:
            saved = self.db.execute("SELECT value FROM kept WHERE name = ?", (name,)).fetchone()
            self._kept[name] = msgpack.decode(saved[0], type=kind) if saved else kind()
        return cast(Value, self._kept[name])

    def shelf(self, name: str, kind: type[Value]) -> "Shelf[Value]":
        if name not in self._shelves:
            self._shelves[name] = Shelf(self.db, f"shelf_{name}", kind)
        return self._shelves[name]

    def commit(self) -> None:
        rows = [(name, msgpack.encode(value)) for name, value in self._kept.items()]
        self.db.executemany("REPLACE INTO kept VALUES (?, ?)", rows)
        for shelf in self._shelves.values():
            shelf.flush()
        self.db.execute("COMMIT")

    def close(self) -> None:
        self.db.close()

    # As much of a `Database` as a replay uses.

    @asynccontextmanager
    async def write(self) -> AsyncIterator[Self]:
        yield self

    async def fetch(self, sql: str, params: Params = ()) -> list[Row]:
        return self.db.execute(sql, params).fetchall()

    async def execute(self, sql: str, params: Params = ()) -> None:
        self.db.execute(sql, params)

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        self.db.executemany(sql, rows)


class Shelf(MutableMapping[str, Value]):
    """A dict of which a run reads and writes only the keys that it touches.

    Treat a value as immutable: to change it, assign it again.
    """

    def __init__(self, db: sqlite3.Connection, table: str, kind: type[Value]) -> None:
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value BLOB)")
        self._db, self._table, self._decode = db, table, msgpack.Decoder(kind).decode
        self._changed: dict[str, Value] = {}
        self._any_stored = bool(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone())

    def get(self, key: str, default: Any = None) -> Any:
        if key in self._changed:
            return default if (value := self._changed[key]) is _GONE else value
        if self._any_stored:
            sql = f"SELECT value FROM {self._table} WHERE key = ?"
            if stored := self._db.execute(sql, (key,)).fetchone():
                return self._decode(stored[0])
        return default

    def __getitem__(self, key: str) -> Value:
        value: Value = self.get(key, _GONE)
        if value is _GONE:
            raise KeyError(key)
        return value

    def __contains__(self, key: Any) -> bool:
        return self.get(key, _GONE) is not _GONE

    def __setitem__(self, key: str, value: Value) -> None:
        self._changed[key] = value
        if len(self._changed) > MAX_HELD:
            self.flush()

    def __delitem__(self, key: str) -> None:
        self[key] = _GONE

    def __iter__(self) -> Iterator[str]:
        self.flush()
        return iter([key for (key,) in self._db.execute(f"SELECT key FROM {self._table}")])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def flush(self) -> None:
        changed, self._changed = self._changed.items(), {}
        gone = [(key,) for key, value in changed if value is _GONE]
        rows = ((key, msgpack.encode(value)) for key, value in changed if value is not _GONE)
        self._db.executemany(f"DELETE FROM {self._table} WHERE key = ?", gone)
        self._db.executemany(f"REPLACE INTO {self._table} VALUES (?, ?)", rows)
        self._any_stored |= bool(changed)
