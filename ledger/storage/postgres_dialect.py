"""Gives Probelog's SQL and values the meaning on PostgreSQL that they have on SQLite."""

import re
from functools import lru_cache
from itertools import count

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types.numeric import Int8BinaryDumper
from psycopg.types.string import StrDumperUnknown

# "C" orders text by its bytes and folds the case of ASCII alone, whatever the server's locale.
_WORDS = {
    "INTEGER": "BIGINT",
    "BLOB": "BYTEA",
    "TEXT": 'TEXT COLLATE "C"',
    "WITHOUT ROWID": "",
    "LIKE": "ILIKE",
}
_MATCH = (
    "stems @@ to_tsquery('english', REPLACE(REPLACE(REPLACE(REPLACE("
    "?, ' AND ', '&'), ' OR ', '|'), ' NOT ', '&!'), '*', ':*'))"
)
_TOKEN = re.compile(rf"'[^']*'|\?|\b(?:{'|'.join(_WORDS)})\b")


@lru_cache(maxsize=1024)
def translate(sql: str) -> bytes:
    numbers = count(1)
    return _TOKEN.sub(
        lambda found: f"${next(numbers)}" if found[0] == "?" else _WORDS.get(found[0], found[0]),
        sql.replace("terms MATCH ?", _MATCH),
    ).encode()


class _Text(StrDumperUnknown):
    """PostgreSQL refuses NUL, and a stranger's text must not fail a query or stop a fold."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\1"))


class _Sum(Loader):
    """A sum of integers arrives as NUMERIC."""

    def load(self, data: Buffer) -> int:
        return int(bytes(data))


ADAPTERS = AdaptersMap(psycopg.adapters)
ADAPTERS.register_dumper(int, Int8BinaryDumper)
ADAPTERS.register_dumper(bool, Int8BinaryDumper)
ADAPTERS.register_dumper(str, _Text)
ADAPTERS.register_loader("numeric", _Sum)
