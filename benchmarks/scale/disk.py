"""Bytes for each event: stored, exported and compressed."""

import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import psycopg

from benchmarks.isolation import alone
from benchmarks.scale.subjects import Subject
from benchmarks.scale.table import row
from ledger.events.probes import EndpointProbed
from probelog.databases import SQLITE
from probelog.deployment import open_deployment

SAMPLED_BUNDLES = 200


def disk(subjects: Sequence[Subject]) -> None:
    counts = [alone(_counts, subject.projected()).value for subject in subjects]
    sizes = [size for size, _, _ in counts]
    row("events", sizes, 0)
    row("of which probes", [probes for _, probes, _ in counts], 0)
    row("bytes in a probe's entry", [length for _, _, length in counts], 0)
    for name in ("ledger", "projections"):
        stored = [_stored_bytes(subject, name) for subject in subjects]
        row(f"MB of {name}", [one / 1e6 for one in stored], 0)
        row("bytes per event", [one / size for one, size in zip(stored, sizes, strict=True)], 0)
    exports = [_exported_bytes(subject.exported()) for subject in subjects]
    row("bytes per event in an export", [plain for plain, _ in exports], 0)
    row("with each bundle gzipped", [packed for _, packed in exports], 0)


async def _counts(data: Path) -> tuple[int, int, float]:
    async with open_deployment(data) as deployment:
        [(probes, length)] = await deployment.ledger.database.fetch(
            "SELECT COUNT(*), SUM(LENGTH(entry)) FROM entries WHERE type = ?",
            (EndpointProbed.type_name(),),
        )
        return await deployment.ledger.size(), probes, length / probes


def _stored_bytes(subject: Subject, name: str) -> int:
    """With indexes. Of the projections only the live build counts, since a rebuild leaves two."""
    if subject.storage == SQLITE:
        connection = sqlite3.connect(subject.folder / f"data/{name}.sqlite")
        sql, builds = "SELECT name, SUM(pgsize) FROM dbstat GROUP BY name", "builds"
    else:
        connection, builds = psycopg.connect(subject.storage), f"probelog_{name}.builds"
        sql = (
            "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
            f" WHERE schemaname = 'probelog_{name}'"
        )
    with closing(connection):
        live = ""
        if name == "projections":
            [(live,)] = connection.execute(f"SELECT name FROM {builds} WHERE live = 1")
        return sum(size for table, size in connection.execute(sql) if live in table)


def _exported_bytes(export: Path) -> tuple[float, float]:
    size = int((export / "checkpoint").read_text().split("\n")[1])
    files = sorted(path for path in export.rglob("*") if path.is_file())
    bundles = [path for path in files if path.is_relative_to(export / "tile/entries")]
    sample = [path.read_bytes() for path in bundles[:: 1 + len(bundles) // SAMPLED_BUNDLES]]
    saved = 1 - sum(len(zlib.compress(one)) for one in sample) / sum(map(len, sample))
    in_all, in_bundles = (sum(path.stat().st_size for path in some) for some in (files, bundles))
    return in_all / size, (in_all - saved * in_bundles) / size
