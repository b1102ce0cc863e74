"""Saves what is whole in a damaged ledger. It went on appending after its last export."""

import zlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ledger import tree
from ledger.blobs import Blob
from ledger.entries import decode_entry
from ledger.errors import DamagedStorage, ProbelogError
from ledger.events.core import BlobRedacted
from ledger.storage import schema
from ledger.storage.appender import Batch
from ledger.storage.database import Database, Transaction, marks
from ledger.storage.moving import ROWS_PER_COPY
from probelog.databases import SQLITE, is_postgres, open_database
from probelog.settings import StorageSettings

DAMAGED_FOLDER = "damaged"
_LAST = "SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1"


class Salvaged(NamedTuple):
    entries: int = 0
    lost: int = 0  # those from the first broken entry on


@asynccontextmanager
async def set_aside(folder: Path, storage: StorageSettings) -> AsyncIterator[list[Database]]:
    """The ledgers in the folder `damaged/` and in the schema `probelog_damaged`."""
    async with AsyncExitStack() as stack:
        found = []
        if (folder / DAMAGED_FOLDER / "ledger.sqlite").is_file():
            files = StorageSettings(url=SQLITE)
            try:
                found.append(await open_database(folder / DAMAGED_FOLDER, files, "ledger"))
            except DamagedStorage:
                raise _unreadable() from None
            stack.push_async_callback(found[-1].close)
        if is_postgres(storage.url):
            database = await open_database(folder, storage, "damaged", create=False)
            stack.push_async_callback(database.close)
            async with database.read() as snapshot:
                found += [database] if await snapshot.tables() else []
        yield found


async def salvage(ledger: Database, damaged: Database) -> Salvaged:
    """In one commit, and only if the result holds all that the damaged ledger signed."""
    try:
        [(signed_size, signed_root)] = await damaged.fetch("SELECT size, root FROM signed")
        [(last, _)] = await damaged.fetch(_LAST)
    except (DamagedStorage, ValueError):
        raise _unreadable() from None
    async with ledger.write() as transaction:
        [(seq, last_hash)] = await transaction.fetch(_LAST)
        batch = Batch(await schema.stored_tree(transaction, seq + 1).right_edge(), last_hash)
        while await _read_next(damaged, batch):
            await batch.write(transaction)
        size, signed = batch.edge.size, schema.stored_tree(transaction, signed_size)
        if signed_size > size or (signed_size and await signed.root() != signed_root):
            raise ProbelogError(
                f"The damaged ledger signed a history of {signed_size:,} entries that these "
                f"{size:,} do not contain, so going on would fork the log. Give --since a newer "
                "copy."
            )
        await transaction.execute(
            "UPDATE signed SET size = ?, root = ? WHERE size < ?",
            (signed_size, signed_root, signed_size),
        )
        await _add_blobs(transaction, damaged)
    return Salvaged(size - seq - 1, max(last + 1 - size, 0))


async def _read_next(damaged: Database, batch: Batch) -> bool:
    """Adds a page of the entries that continue the chain. False once there are none."""
    sql = "SELECT hash, entry FROM entries WHERE seq = ?"
    with suppress(DamagedStorage):
        for seq in range(batch.edge.size, batch.edge.size + ROWS_PER_COPY):
            [(leaf, raw)] = await damaged.fetch(sql, (seq,)) or [(None, None)]
            if not isinstance(raw, bytes) or tree.leaf_hash(raw) != leaf:
                break
            if (entry := decode_entry(raw)).prev != batch.last_hash.hex():
                break
            batch.rows.append((seq, entry.event.type_name(), leaf, raw))
            batch.last_hash = leaf
            if isinstance(entry.event, BlobRedacted):
                batch.erased.append((bytes.fromhex(entry.event.digest),))
    return bool(batch.rows)


async def _add_blobs(transaction: Transaction, damaged: Database) -> None:
    """An erased blob has its row already, and so stays erased."""
    page, after = "SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?", b""
    with suppress(DamagedStorage):
        while digests := [d for (d,) in await damaged.fetch(page, (after, ROWS_PER_COPY))]:
            held = f"SELECT digest FROM blobs WHERE digest IN ({marks(len(digests))})"
            for digest in set(digests) - {d for (d,) in await transaction.fetch(held, digests)}:
                with suppress(DamagedStorage, zlib.error, TypeError, ValueError):
                    sql = "SELECT digest, private, content FROM blobs WHERE digest = ?"
                    [row] = await damaged.fetch(sql, (digest,))
                    if Blob.of(zlib.decompress(row[2])).digest == digest.hex():
                        await transaction.execute("INSERT INTO blobs VALUES (?, ?, ?)", row)
            after = digests[-1]


def _unreadable() -> DamagedStorage:
    return DamagedStorage(
        "The damaged ledger cannot be read at all. To restore without it, rename the folder "
        f"{DAMAGED_FOLDER} or the schema probelog_damaged."
    )
