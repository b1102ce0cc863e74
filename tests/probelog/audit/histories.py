"""An honest history of three days, and the means to publish a dishonest one with its real keys."""

import json
import shutil

from ledger.checkpoints import Checkpoint
from ledger.entries import NO_PREVIOUS
from ledger.tiles import ENTRIES, WIDTH, RightEdge, decode_bundle, encode_bundle, tiles_between
from ledger.tree import leaf_hash
from tests.deployments import listed, probed

URLS = [f"https://seller{n % 7}.test/{n}" for n in range(40)]


async def live_three_days(site):
    """Two days end in a block, and the third is still pending. Over two bundles in all."""
    await site.ledger.append(*(listed(url, site.clock()) for url in URLS))
    for day in range(3):
        probes = [probed(u, site.clock(), (50 + 9 * n, 90, None)) for n, u in enumerate(URLS)]
        await site.ledger.append(*probes * 4)
        await site.next_day()
        if day < 2:
            site.mine()
            await site.anchor()


def read_entries(folder):
    size = Checkpoint.unverified((folder / "checkpoint").read_bytes()).size
    bundles = [tile for tile in tiles_between(0, size) if tile.level == ENTRIES]
    return [raw for tile in bundles for raw in decode_bundle((folder / tile.path).read_bytes())]


def rechained(documents):
    prev, entries = NO_PREVIOUS, []
    for seq, document in enumerate(documents):
        document = {**document, "seq": seq, "prev": prev.hex()}
        entries.append(json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode())
        prev = leaf_hash(entries[-1])
    return entries


def publish(folder, entries, signer):
    """Tiles and a checkpoint that agree with these entries, whatever they are."""
    shutil.rmtree(folder / "tile", ignore_errors=True)
    levels, edge = {0: [leaf_hash(entry) for entry in entries]}, RightEdge()
    for node in edge.extend(levels[0]):
        levels.setdefault(node.level, []).append(node.hash)
    for tile in tiles_between(0, len(entries)):
        span = slice(tile.number * WIDTH, tile.number * WIDTH + tile.width)
        (folder / tile.path).parent.mkdir(parents=True, exist_ok=True)
        (folder / tile.path).write_bytes(
            encode_bundle(entries[span])
            if tile.level == ENTRIES
            else b"".join(levels[tile.level][span])
        )
    note = Checkpoint(signer.name, len(entries), edge.root()).signed_by(signer)
    (folder / "checkpoint").write_bytes(note.encode())
