import json
from base64 import b64decode
from hashlib import sha256

import pytest

from ledger import tiles, tree
from ledger.checkpoints import Checkpoint
from ledger.errors import BadProof
from ledger.notes import Verifier
from ledger.tiles import RightEdge, Tile, TiledTree


def rfc_root(leaves):
    """RFC 6962, section 2.1, as it is written."""
    if len(leaves) <= 1:
        return leaves[0] if leaves else sha256().digest()
    split = 1
    while split * 2 < len(leaves):
        split *= 2
    return sha256(b"\x01" + rfc_root(leaves[:split]) + rfc_root(leaves[split:])).digest()


def grow(size, step=97):
    leaves = [tree.leaf_hash(str(n).encode()) for n in range(size)]
    edge, levels = RightEdge(), {0: leaves}
    for start in range(0, size, step):
        for node in edge.extend(leaves[start : start + step]):
            assert node.number == len(levels.setdefault(node.level, []))
            levels[node.level].append(node.hash)

    async def read_tile(tile):
        return b"".join(levels[tile.level][tile.number * 256 :][: tile.width])

    return leaves, edge, TiledTree(size, read_tile)


def corruptions(proof):
    for at in range(len(proof)):
        yield [*proof[:at], sha256(proof[at]).digest(), *proof[at + 1 :]]
    yield [*proof, bytes(32)]


async def test_every_leaf_and_every_older_tree_is_proved_and_no_altered_proof_passes():
    for size in range(1, 34):
        leaves, _, tiled = grow(size)
        root = rfc_root(leaves)
        for index in range(size):
            proof = await tiled.prove_inclusion(index)
            tree.check_inclusion(leaves[index], index, size, proof, root)
            for bad in corruptions(proof):
                with pytest.raises(BadProof):
                    tree.check_inclusion(leaves[index], index, size, bad, root)
            old = (index + 1, rfc_root(leaves[: index + 1]))
            proof = await tiled.prove_consistency(index + 1)
            tree.check_consistency(*old, size, root, proof)
            for bad in corruptions(proof):
                with pytest.raises(BadProof):
                    tree.check_consistency(*old, size, root, bad)


@pytest.mark.parametrize("size", [1, 255, 256, 257, 65_535, 65_536, 65_537, 66_000])
@pytest.mark.parametrize("step", [97, 70_000])
async def test_tiles_give_the_rfc_root_on_both_sides_of_each_boundary(size, step):
    leaves, edge, tiled = grow(size, step)
    root = rfc_root(leaves)
    assert edge.root() == await tiled.root() == (await tiled.right_edge()).root() == root
    for index in {0, size // 2, size - 1}:
        tree.check_inclusion(leaves[index], index, size, await tiled.prove_inclusion(index), root)
        proof = await tiled.prove_consistency(index + 1)
        tree.check_consistency(index + 1, await tiled.root(index + 1), size, root, proof)


def refused(check, *arguments):
    try:
        check(*arguments)
    except BadProof:
        return True
    return False


def test_outside_vectors_get_their_verdicts(shared_data):
    inclusion = json.loads((shared_data / "tlog/rfc6962-inclusion.json").read_text())
    consistency = json.loads((shared_data / "tlog/rfc6962-consistency.json").read_text())
    assert len(inclusion) == len(consistency) == 98
    for name, case in inclusion.items():
        proof = [b64decode(node) for node in case["proof"] or []]
        leaf, root = b64decode(case["leafHash"] or ""), b64decode(case["root"] or "")
        arguments = (leaf, case["leafIdx"], case["treeSize"], proof, root)
        assert refused(tree.check_inclusion, *arguments) == case["wantErr"], name
    for name, case in consistency.items():
        proof = [b64decode(node) for node in case["proof"] or []]
        old, new = b64decode(case["root1"] or ""), b64decode(case["root2"] or "")
        arguments = (case["size1"], old, case["size2"], new, proof)
        assert refused(tree.check_consistency, *arguments) == case["wantErr"], name


async def test_another_implementations_tiled_log_verifies_at_every_size(shared_data):
    log = shared_data / "tlog/tessera-log"
    verifier = Verifier.parse((shared_data / "tlog/tessera-log.vkey").read_text())

    async def read_tile(tile):
        return (log / tile.path).read_bytes()

    for size in range(16):
        head = Checkpoint.verified((log / f"checkpoint.{size}").read_bytes(), verifier)
        assert (head.size, head.root) == (size, await TiledTree(size, read_tile).root())
    bundle = await read_tile(Tile(tiles.ENTRIES, 0, 15))
    entries = tiles.decode_bundle(bundle)
    assert tree.root_of([tree.leaf_hash(entry) for entry in entries]) == head.root
    assert tiles.encode_bundle(entries) == bundle


@pytest.mark.parametrize(
    ("tile", "path"),
    [
        (Tile(0, 1234067), "tile/0/x001/x234/067"),
        (Tile(1, 1000, 8), "tile/1/x001/000.p/8"),
        (Tile(tiles.ENTRIES, 0, 255), "tile/entries/000.p/255"),
    ],
)
def test_tiles_are_named_as_the_specification_says(tile, path):
    assert (tile.path, Tile.parse(path)) == (path, tile)


@pytest.mark.parametrize(
    "path",
    ["0/0", "0/x000/001", "0/000.p/0", "0/000.p/256", "0/000.p/08", "0/../000", "0/٠٠١", "0/000\n"],
)
def test_a_tile_has_no_second_spelling(path):
    assert Tile.parse(f"tile/{path}") is None


def test_a_grown_tree_needs_only_its_new_tiles():
    assert [tile.path for tile in tiles.tiles_between(300, 513)] == [
        "tile/entries/001",
        "tile/entries/002.p/1",
        "tile/0/001",
        "tile/0/002.p/1",
        "tile/1/000.p/2",
    ]


@pytest.mark.parametrize("cut", [1, 3, 4])
def test_a_bundle_cut_inside_an_entry_is_refused(cut):
    with pytest.raises(BadProof):
        tiles.decode_bundle(tiles.encode_bundle([b"one", b"two"])[:-cut])
