"""What every backend promises. Two Database objects stand for two processes."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from ledger.blobs import Blob, Redacted
from ledger.errors import StorageError, UsageError
from ledger.events.core import BlobRedacted
from probelog.databases import open_database
from probelog.deployment import create_deployment, open_deployment
from probelog.settings import StorageSettings
from projections.folds.endpoints import ENDPOINTS
from projections.store.builds import RETIRED_MS
from tests.deployments import ORIGIN, listed, new_deployment
from tests.postgres import storage_table


@pytest.fixture
async def pair(tmp_path, storage_url):
    async with AsyncExitStack() as stack:
        opened = []
        for _ in range(2):
            opened.append(await open_database(tmp_path, StorageSettings(storage_url), "private"))
            stack.push_async_callback(opened[-1].close)
        async with opened[0].write() as transaction:
            await transaction.execute("CREATE TABLE t (n INTEGER, word TEXT, data BLOB)")
        yield opened


@pytest.fixture
async def deployment(tmp_path, storage_url, clock):
    async with new_deployment(tmp_path / "data", storage_table(storage_url), clock=clock) as opened:
        yield opened


async def insert(database, *rows):
    async with database.write() as transaction:
        await transaction.execute_many("INSERT INTO t VALUES (?, ?, ?)", rows)


async def test_values_order_sums_and_patterns_mean_the_same(pair):
    one, other = pair
    words = ["b", "A", "a b", "ab", "_", "É", "é", "\U0001f600", "\uffff", "why?"]
    await insert(one, *((2**58, word, b"\0\xff") for word in words), (True, None, None))
    named = "SELECT word FROM t WHERE word IS NOT NULL ORDER BY word"
    assert [word for (word,) in await other.fetch(named)] == sorted(words)
    [summary] = await other.fetch("SELECT SUM(n), MIN(n), COUNT(word) FROM t")
    assert [(type(n), n) for n in summary] == [(int, 10 * 2**58 + 1), (int, 1), (int, 10)]
    like = "SELECT word, data FROM t WHERE word LIKE ? ESCAPE '!'"
    for pattern, found in (("a", "A"), ("é", "é"), ("!_", "_")):
        assert await other.fetch(like, (pattern,)) == [(found, b"\0\xff")]
    quoted = "SELECT 'TEXT 100%' FROM t WHERE word = 'why?' AND n = ?"
    assert await other.fetch(quoted, (2**58,)) == [("TEXT 100%",)]
    assert await other.fetch("SELECT n FROM t WHERE word = ?", ("a\0b",)) == []


async def test_a_write_that_fails_or_is_cancelled_leaves_nothing_and_frees_the_lock(pair):
    one, other = pair
    inside = asyncio.Event()

    async def write(then):
        async with one.write() as transaction:
            await transaction.execute("INSERT INTO t (n) VALUES (1)")
            await transaction.execute("CREATE TABLE u (n INTEGER)")
            await then(transaction)

    async def linger(_):
        inside.set()
        await asyncio.Future()

    with pytest.raises(StorageError):
        await write(lambda transaction: transaction.execute("SELECT nothing FROM t"))
    lingering = asyncio.create_task(write(linger))
    await inside.wait()
    lingering.cancel()
    async with other.write() as transaction:
        assert (await transaction.tables(), await transaction.fetch("SELECT * FROM t")) == (
            {"t"},
            [],
        )


async def test_writers_take_turns_and_a_snapshot_stands_still(pair):
    await insert(pair[0], (0, None, None))

    async def count(database):
        async with database.write() as transaction:
            [(n,)] = await transaction.fetch("SELECT n FROM t")
            await transaction.execute("UPDATE t SET n = ?", (n + 1,))

    async with pair[0].read() as snapshot:
        assert await snapshot.fetch("SELECT n FROM t") == [(0,)]
        await asyncio.gather(*(count(database) for database in pair * 15))
        assert await snapshot.fetch("SELECT n FROM t") == [(0,)]
    assert await pair[0].fetch("SELECT n FROM t") == [(30,)]


async def test_work_is_held_by_one_at_a_time_and_holds_up_no_other(pair):
    inside, most = [], []

    async def hold(database):
        async with database.exclusive("work"):
            inside.append(1)
            async with pair[0].exclusive("other work"):
                await insert(database, (1, None, None))
            most.append(len(inside))
            inside.pop()

    await asyncio.gather(*(hold(database) for database in pair * 2))
    assert most == [1] * 4


async def test_readers_that_are_cancelled_at_any_moment_all_stop_and_spoil_nothing(pair):
    async def read_for_ever():
        while True:
            await pair[0].fetch("SELECT n FROM t")
            async with pair[0].read() as snapshot:
                await snapshot.fetch("SELECT n FROM t")

    for turns in range(1, 120, 3):
        readers = [asyncio.create_task(read_for_ever()) for _ in range(6)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for reader in readers:
            reader.cancel()
        await asyncio.wait(readers, timeout=60)
        assert all(reader.cancelled() for reader in readers)
    await insert(pair[1], (7, None, None))
    assert await pair[0].fetch("SELECT n FROM t") == [(7,)]


async def test_case_41_entries_and_nodes_are_append_only(deployment):
    await deployment.ledger.append(*(listed(f"https://a.test/{n}") for n in range(256)))
    for table in ("entries", "nodes"):
        for change in (f"UPDATE {table} SET hash = hash", f"DELETE FROM {table}"):
            with pytest.raises(StorageError, match="append-only"):
                async with deployment.ledger.database.write() as transaction:
                    await transaction.execute(change)


async def test_two_processes_grow_one_chain_and_decide_once(deployment, clock):
    async with open_deployment(deployment.folder, clock=clock) as second:
        ledgers = (deployment.ledger, second.ledger)

        async def append(n):
            for turn in range(10):
                await ledgers[n % 2].append(listed(f"https://a.test/{n}/{turn}"))

        await asyncio.gather(*map(append, range(6)))

        def first_only(_, unseen):
            return [] if unseen else [listed("https://once.test/")]

        await asyncio.gather(*(each.append_if(first_only, types=(), since=62) for each in ledgers))
        assert await second.ledger.size() == 63
        assert await second.notary.checkpoint() == await deployment.notary.checkpoint()


async def test_an_erased_blob_stays_erased(deployment):
    ledger, blob = deployment.ledger, Blob.of_text("a note", private=True)
    await ledger.append(listed("https://a.test/"), blobs=[blob])
    assert await ledger.blob(blob.digest) == blob
    await ledger.append(BlobRedacted(blob.digest, "asked"))
    await ledger.database.scrub()
    await ledger.append(listed("https://b.test/"), blobs=[blob])
    assert await ledger.blob(blob.digest) == Redacted(blob.digest)


async def test_a_view_outlives_a_rebuild_whose_old_tables_go_later(deployment, clock):
    await deployment.ledger.append(listed("https://a.test/"))
    projections = deployment.projections
    async with projections.current() as view:
        await projections.rebuild()
        assert len(await view.scan(ENDPOINTS)) == 1
    clock.advance(RETIRED_MS + 1)
    await projections.catch_up()
    async with projections.database.read() as snapshot:
        assert not [table for table in await snapshot.tables() if view.build_name in table]


async def test_a_second_history_never_begins_in_a_database(tmp_path, postgres_url):
    await create_deployment(tmp_path / "one", ORIGIN, storage_table(postgres_url))
    with pytest.raises(UsageError, match="already holds a ledger"):
        await create_deployment(tmp_path / "two", ORIGIN, storage_table(postgres_url))
    assert not (tmp_path / "two" / "keys").exists()
