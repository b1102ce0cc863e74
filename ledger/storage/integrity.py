"""Finds damage anywhere in the stored ledger, and keeps the finding where every signer sees it."""

import asyncio
import time
from contextlib import suppress

from ledger import tree
from ledger.errors import BadProof, DamagedStorage, StorageError
from ledger.storage.database import Database, Reader
from ledger.storage.log import PAGE_ENTRIES
from ledger.tiles import RightEdge


async def known_damage(reader: Reader) -> str | None:
    rows = await reader.fetch("SELECT finding FROM damage")
    return _halted(rows[0][0]) if rows else None


async def report_damage(database: Database, finding: str) -> DamagedStorage:
    """Stops every process from signing. Returns the error to raise."""
    with suppress(StorageError):  # the damage may be past writing to
        async with database.write() as transaction:
            await transaction.execute("DELETE FROM damage")
            await transaction.execute("INSERT INTO damage VALUES (?)", (finding,))
    return DamagedStorage(_halted(finding))


async def check_ledger(database: Database, *, time_share: float = 1) -> None:
    """Rehashes every entry. A ledger that has been made whole again may be signed again.

    It works for `time_share` of the time, and pauses for the rest.
    """
    reported = await known_damage(database)
    try:
        await rehash(database, time_share)
    except BadProof as error:
        raise await report_damage(database, str(error)) from error
    except DamagedStorage as error:  # its message names a file, and the finding is public
        await report_damage(database, "The database cannot read a part of it.")
        raise error
    if reported:
        async with database.write() as transaction:
            await transaction.execute("DELETE FROM damage")


async def rehash(reader: Reader, time_share: float = 1) -> RightEdge:
    """The tree that the entries' bytes give. Raises BadProof unless all that is stored agrees."""
    [(signed_size, signed_root)] = await reader.fetch("SELECT size, root FROM signed")
    [(last,)] = await reader.fetch("SELECT COALESCE(MAX(seq), 0) FROM entries")
    edge = RightEdge()
    await _grow(reader, edge, signed_size, time_share)
    if signed_size and edge.root() != signed_root:
        raise BadProof(f"Its first {signed_size} entries no longer give the root that was signed.")
    await _grow(reader, edge, last + 1, time_share)
    return edge


async def _grow(reader: Reader, edge: RightEdge, size: int, time_share: float) -> None:
    while edge.size < size:
        began = time.monotonic()
        wanted = range(edge.size, min(size, edge.size + PAGE_ENTRIES))
        sql = "SELECT seq, hash, entry FROM entries WHERE seq >= ? AND seq < ?"
        found = {row[0]: row[1:] for row in await reader.fetch(sql, (wanted.start, wanted.stop))}
        for seq in wanted:
            if seq not in found:
                raise BadProof(f"Entry {seq} is missing.")
            stored_hash, entry = found[seq]
            if not isinstance(entry, bytes) or tree.leaf_hash(entry) != stored_hash:
                raise BadProof(f"Entry {seq} no longer matches its hash.")
        for level, number, node in edge.extend([found[seq][0] for seq in wanted]):
            sql = "SELECT hash FROM nodes WHERE level = ? AND number = ?"
            if await reader.fetch(sql, (level, number)) != [(node,)]:
                raise BadProof(f"Node {number} of tile level {level} does not match the entries.")
        await asyncio.sleep((time.monotonic() - began) * (1 / time_share - 1))


def _halted(finding: str) -> str:
    return f"The ledger is damaged, so nothing more is signed. {finding} Restore a backup."
