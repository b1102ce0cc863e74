"""Takes back what an older ledger lacks: from a published copy, a mirror or a damaged ledger."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import httpx
import structlog

from anchoring.cosigned import read_cosigned
from anchoring.exporting import CHECKPOINT
from anchoring.fetching import Unavailable
from ledger import tree
from ledger.checkpoints import Checkpoint
from ledger.entries import decode_entry, decode_envelope
from ledger.errors import BadNote, BadProof, DamagedStorage, InvalidEvent, ProbelogError
from ledger.events.core import BlobRedacted
from ledger.key_history import KeyHistory
from ledger.storage import schema
from ledger.storage.appender import Batch
from ledger.storage.database import Database, Reader, Transaction, marks
from ledger.storage.integrity import whole_content
from ledger.storage.keyring import Keyring
from ledger.storage.log import Ledger
from ledger.storage.mirror import Mirror
from ledger.storage.moving import ROWS_PER_COPY
from ledger.storage.snapshots import BackupReader
from ledger.tiles import WIDTH
from probelog.audit.checkpoints import follow_keys
from probelog.audit.entries import checked_pages
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import MAX_NOTE_BYTES, Site, Source, open_source
from probelog.databases import SQLITE, is_postgres, open_database
from probelog.deployment import Progress
from probelog.jobs.copies import kept_backups
from probelog.operator.backups import LEDGER_FILE
from probelog.settings import StorageSettings
from probers.outbound.transport import operator_client

_FORK = "It and this copy are two different histories."
DAMAGED_FOLDER = "damaged"
_LAST = "SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1"


async def take_back(ledger: Ledger, place: str, progress: Progress) -> int:
    """In one commit, and only if the published checkpoint signs the result. Returns how many."""
    keyring = Keyring(ledger, list)
    await keyring.refresh()
    async with operator_client() as client:
        source = open_source(place, client)
        try:
            if isinstance(source, Site):
                await source.locate()
                await _warn_if_running(source, client, place)
            async with ledger.database.write() as transaction:
                return await _extend(transaction, keyring.history, source, progress)
        except Unavailable as error:
            raise ProbelogError(
                f"{place} could not be read, so nothing was taken. {error}"
            ) from None
        except (Wrong, BadNote, InvalidEvent) as error:
            raise ProbelogError(
                f"{place} does not continue this ledger, so nothing was taken. {error}"
            ) from None


async def require_cosigned_history(ledger: Ledger, private: Database) -> None:
    """What a witness cosigned was published, whether or not a copy of it can be found."""
    found = await read_cosigned(private)
    size = await ledger.size()  # second, since another process may be appending and cosigning
    for cosigned in found.values():
        head = Checkpoint.unverified(cosigned.note)
        if head.size > size or await ledger.tree(head.size).root() != head.root:
            raise ProbelogError(
                f"A witness cosigned a history of {head.size:,} entries that these {size:,} do not "
                "contain, so going on would fork the log. Give `probelog restore --since` a newer "
                "copy."
            )


async def _warn_if_running(site: Site, client: httpx.AsyncClient, place: str) -> None:
    with suppress(Unavailable):
        if b'"ledgerSize"' in (await site.ask(client, "/healthz", None, MAX_NOTE_BYTES)).body:
            structlog.get_logger().warning(
                "restore.service_still_running",
                reason=f"{place} is still appending and signing, so serving this copy would fork "
                "the log. Stop that service, export its log, and restore --since that export.",
            )


async def _extend(
    transaction: Transaction, keys: KeyHistory, source: Source, progress: Progress
) -> int:
    note = await source.read(CHECKPOINT, MAX_NOTE_BYTES)
    if (head := Checkpoint.unverified(note)).origin != keys.origin:
        raise Wrong(f"It is not the log {keys.origin}.")
    [(size,)] = await transaction.fetch("SELECT MAX(seq) + 1 FROM entries")
    if head.size > size:
        await _add_entries(transaction, size, keys, source, head, progress)
    elif await schema.stored_tree(transaction, head.size).root() != head.root:
        raise Wrong(_FORK)
    keys.checkpoint(note)
    await transaction.execute(
        "UPDATE signed SET size = ?, root = ? WHERE size < ?", (head.size, head.root, head.size)
    )
    return max(head.size - int(size), 0)


async def _add_entries(
    transaction: Transaction,
    size: int,
    keys: KeyHistory,
    source: Source,
    head: Checkpoint,
    progress: Progress,
) -> None:
    batch = Batch(await schema.stored_tree(transaction, size).right_edge())
    # From the bundle with our last entry, which the first new one must follow.
    known = await schema.stored_tree(transaction, (size - 1) // WIDTH * WIDTH).right_edge()
    async with aclosing(
        checked_pages(source, head, Check(number=2, name="entries"), known)
    ) as pages:
        async for page in pages:
            if page.start < size and page.root_at(size) != batch.edge.root():
                raise Wrong(_FORK)
            follow_keys(keys, page, size)
            rows = zip(page.names, page.leaves, page.raw, strict=True)
            for seq, (name, leaf, raw) in enumerate(rows, page.start):
                if seq < size:
                    continue
                batch.rows.append((seq, name, leaf, raw))
                if isinstance(event := decode_entry(raw).event, BlobRedacted):
                    batch.erased.append((bytes.fromhex(event.digest),))
            await batch.write(transaction)
            progress(page.end - size, head.size - size)


class Salvaged(NamedTuple):
    entries: int = 0
    lost: int = 0  # those from the first broken entry on
    lost_blobs: int = 0  # damaged, and in no backup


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
        batch = await _chain_end(transaction)
        old_size = batch.edge.size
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
        lost_blobs = await _add_blobs(transaction, damaged)
    return Salvaged(size - old_size, max(last + 1 - size, 0), lost_blobs)


async def take_mirrored(ledger: Database, mirror: Mirror) -> int:
    """In one commit, as far as the mirror is whole and continues the ledger. Returns how many."""
    async with ledger.write() as transaction:
        batch, end = await _chain_end(transaction), mirror.end()
        old_size, entries = batch.edge.size, mirror.entries_from(batch.edge.size)
        # Only the next entry's `prev`, or the mirror's end, shows that an entry is whole.
        for raw, following in pairwise(chain(entries, [None])):
            whole = _prev_of(following) if following else end.last_hash
            if not raw or tree.leaf_hash(raw) != whole or not _add_next(batch, raw):
                break
            if len(batch.rows) >= ROWS_PER_COPY:
                await batch.write(transaction)
        await batch.write(transaction)
    return batch.edge.size - old_size


async def take_kept_blobs(ledger: Database, mirror: Mirror) -> None:
    """The mirror holds no blobs, so they come from the backups beside it, before those age out."""
    for backup in reversed(kept_backups(mirror.place).values()):
        async with ledger.write() as transaction:
            await _add_blobs(transaction, BackupReader(backup / LEDGER_FILE))


async def _chain_end(transaction: Transaction) -> Batch:
    [(seq, last_hash)] = await transaction.fetch(_LAST)
    return Batch(await schema.stored_tree(transaction, seq + 1).right_edge(), last_hash)


def _prev_of(raw: bytes) -> bytes | None:
    with suppress(InvalidEvent, ValueError):
        return bytes.fromhex(decode_envelope(raw).prev)
    return None


def _add_next(batch: Batch, raw: bytes) -> bool:
    """False unless the entry continues the chain."""
    if _prev_of(raw) != batch.last_hash:
        return False
    event, batch.last_hash = decode_entry(raw).event, tree.leaf_hash(raw)
    batch.rows.append((batch.edge.size + len(batch.rows), event.type_name(), batch.last_hash, raw))
    if isinstance(event, BlobRedacted):
        batch.erased.append((bytes.fromhex(event.digest),))
    return True


async def _read_next(damaged: Database, batch: Batch) -> bool:
    """Adds a page of the entries that continue the chain. False once there are none."""
    sql = "SELECT hash, entry FROM entries WHERE seq = ?"
    with suppress(DamagedStorage):
        for seq in range(batch.edge.size, batch.edge.size + ROWS_PER_COPY):
            [(leaf, raw)] = await damaged.fetch(sql, (seq,)) or [(None, None)]
            if not (
                isinstance(raw, bytes) and tree.leaf_hash(raw) == leaf and _add_next(batch, raw)
            ):
                break
    return bool(batch.rows)


async def _add_blobs(transaction: Transaction, damaged: Reader) -> int:
    """Returns how many were not whole. An erased blob has its row already, and so stays erased."""
    page, after, lost = "SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?", b"", 0
    with suppress(DamagedStorage):
        while digests := [d for (d,) in await damaged.fetch(page, (after, ROWS_PER_COPY))]:
            held = f"SELECT digest FROM blobs WHERE digest IN ({marks(len(digests))})"
            for digest in set(digests) - {d for (d,) in await transaction.fetch(held, digests)}:
                try:
                    sql = "SELECT private, content FROM blobs WHERE digest = ?"
                    [(private, content)] = await damaged.fetch(sql, (digest,))
                    whole_content(digest, content)
                except (DamagedStorage, BadProof, ValueError):
                    lost += 1
                else:
                    row = (digest, int(private != 0), content)
                    await transaction.execute("INSERT INTO blobs VALUES (?, ?, ?)", row)
            after = digests[-1]
    return lost


def _unreadable() -> DamagedStorage:
    return DamagedStorage(
        "The damaged ledger cannot be read at all. To restore without it, rename the folder "
        f"{DAMAGED_FOLDER} or the schema probelog_damaged."
    )
