import asyncio
from contextlib import asynccontextmanager

import pytest

from ledger import tiles, tree
from ledger.blobs import Blob, Redacted
from ledger.checkpoints import Checkpoint, InclusionProof
from ledger.days import DAY_MS
from ledger.errors import BadProof, ClockJumped, DamagedStorage, InvalidEvent, StorageError
from ledger.events.core import BlobRedacted, ClockConfirmed, HostExcluded, HostIncluded
from ledger.notes import Verifier
from ledger.storage.log import Ledger
from ledger.tiles import Tile
from tests.faults.intruding import intrude


@pytest.fixture
def ledger(deployment):
    return deployment.ledger


def events(count):
    return [HostExcluded(f"h{number}.test", "") for number in range(count)]


class Watched:
    """A real database that counts its commits, and can report failure around them."""

    def __init__(self, database, fail=None):
        self.database, self.fail, self.commits = database, fail, 0

    def __getattr__(self, name):
        return getattr(self.database, name)

    @asynccontextmanager
    async def write(self):
        fail, self.fail = self.fail, None
        async with self.database.write() as transaction:
            yield transaction
            if fail == "before":
                raise StorageError("disk full")
        self.commits += 1
        if fail == "after":
            raise StorageError("connection lost")


async def test_concurrent_appends_share_a_commit_and_form_one_chain(ledger, clock):
    watched = Watched(ledger.database)
    shared = Ledger(watched, ledger.created, clock)
    appended = await asyncio.gather(*map(shared.append, events(600)))
    assert [a.seq for a in appended] == list(range(2, 602))
    assert watched.commits == 1
    await ledger.append(*events(1))
    leaves = [tree.leaf_hash(raw) for _, raw in await ledger.read_raw()]
    assert [e.prev async for e in ledger.entries()] == ["0" * 64, *(h.hex() for h in leaves[:-1])]
    assert await ledger.tree(603).root() == tree.root_of(leaves)
    assert tiles.split_hashes(await ledger.tile(Tile(0, 1))) == leaves[256:512]
    assert await ledger.tile(Tile(0, 2)) is None


async def test_a_bad_event_or_condition_fails_alone(ledger):
    def broken(at, unseen):
        raise LookupError

    good, bad, undecided, last = await asyncio.gather(
        ledger.append(*events(1)),
        ledger.append(*events(1), HostExcluded("\ud800", "")),
        ledger.append_if(broken, types=[HostExcluded], since=0),
        ledger.append(*events(1)),
        return_exceptions=True,
    )
    assert (good.seq, type(bad), type(undecided), last.seq) == (2, InvalidEvent, LookupError, 3)


async def test_a_condition_sees_what_was_appended_ahead_of_it_in_the_same_commit(ledger, clock):
    seen = []

    def decide(at, unseen):
        seen.append((at, [entry.seq for entry in unseen]))
        return []

    await ledger.append(*events(1))
    await asyncio.gather(
        ledger.append(HostIncluded("a", ""), *events(1)),
        ledger.append_if(decide, types=[HostExcluded], since=3),
    )
    assert seen == [(clock(), [4])]


async def test_a_failed_commit_leaves_nothing_and_a_stored_one_is_never_reported_as_failed(
    ledger, clock
):
    watched = Watched(ledger.database, fail="before")
    flaky = Ledger(watched, ledger.created, clock)
    with pytest.raises(StorageError):
        await flaky.append(*events(300))
    watched.fail = "after"
    assert (await flaky.append(*events(300))).seqs == range(2, 302)
    leaves = [tree.leaf_hash(raw) for _, raw in await ledger.read_raw()]
    assert await ledger.tree(302).root() == tree.root_of(leaves)


async def test_time_never_goes_back_and_a_jump_waits_for_the_operator(ledger, clock):
    start = clock()
    clock.advance(-DAY_MS)
    assert (await ledger.append(*events(1))).at == start
    clock.advance(8 * DAY_MS + 1)
    with pytest.raises(ClockJumped, match="confirm-clock"):
        await ledger.append(*events(1))
    await ledger.append(ClockConfirmed())
    assert (await ledger.append(*events(1))).at == start + 7 * DAY_MS + 1
    assert [await ledger.size_before(at) for at in (start, start + 1, clock() + 1)] == [0, 3, 5]


@pytest.mark.parametrize("sql", ["UPDATE entries SET type = 'x'", "DELETE FROM entries"])
async def test_case_41_the_database_refuses_to_change_an_entry(ledger, sql):
    with pytest.raises(StorageError, match="append-only"):
        async with ledger.database.write() as transaction:
            await transaction.execute(sql)


async def test_an_erased_blob_stays_erased_and_leaves_no_bytes(deployment, ledger):
    blob = Blob.of_text("my note", private=True)
    assert blob.digest != Blob.of_text("my note").digest
    await ledger.append(*events(1), blobs=[blob])
    assert (await ledger.blob(blob.digest)).text == "my note"
    await ledger.append(BlobRedacted(blob.digest, "asked"))
    await ledger.append(*events(1), blobs=[blob])
    assert await ledger.blob(blob.digest) == Redacted(blob.digest)
    await ledger.close()
    for file in deployment.folder.glob("ledger.sqlite*"):
        assert blob.compressed() not in file.read_bytes()


async def test_a_proof_verifies_offline_for_its_own_entry_alone(deployment, ledger):
    await ledger.append(*events(700))
    proof = InclusionProof.parse(str(await deployment.notary.prove(300)))
    verifier = Verifier.parse(ledger.created.log_key)
    entry, other = await ledger.pick_raw([300, 301])
    assert proof.verify(entry, verifier).size == 702
    with pytest.raises(BadProof):
        proof.verify(other, verifier)
    older = Checkpoint.verified(await deployment.notary.checkpoint(257), verifier)
    assert older.root == await ledger.tree(702).root(257)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET entry = (SELECT entry FROM entries WHERE seq = 14) WHERE seq = 13",
        "UPDATE entries SET hash = (SELECT hash FROM entries WHERE seq = 6) WHERE seq = 5",
        "DELETE FROM entries WHERE seq = 15",
        "DELETE FROM entries WHERE seq > 8",
    ],
)
async def test_nothing_more_is_signed_over_a_damaged_ledger(deployment, ledger, damage):
    await ledger.append(*events(10))
    await deployment.notary.checkpoint()
    await ledger.append(*events(10))
    intrude(deployment, "ledger", damage)
    with pytest.raises(DamagedStorage, match="nothing more is signed"):
        await deployment.notary.checkpoint()
