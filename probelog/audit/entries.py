"""Check 2: streams the log a bundle at a time, through its chain, its tiles and its root."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import cast

from anchoring.exporting import CHECKPOINT
from anchoring.fetching import Unavailable
from ledger.checkpoints import Checkpoint
from ledger.days import day_start
from ledger.entries import (
    MAX_ENTRY_BYTES,
    NO_PREVIOUS,
    Entry,
    Envelope,
    decode_all,
    decode_entry,
    decode_envelope,
)
from ledger.errors import BadProof, InvalidEvent
from ledger.events import TYPE_NAMES
from ledger.tiles import ENTRIES, WIDTH, Node, RightEdge, Tile, decode_bundle, split_hashes
from ledger.tree import HASH_BYTES, leaf_hash
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import Source

BUNDLES_AHEAD = 4
LAST_AT = day_start("9999-01-01")  # later days have no name


@dataclass(frozen=True)
class Page:
    """One bundle, with its chain and its tile checked. Use it before asking for the next."""

    start: int
    raw: list[bytes]
    leaves: list[bytes]
    envelopes: Sequence[Envelope | Entry]  # whole entries, if they were asked for and readable
    names: list[str]  # of their types
    types: Counter[str]  # so that a check can pass over a page that holds nothing for it
    before: RightEdge

    @property
    def end(self) -> int:
        return self.start + len(self.raw)

    def decoded(self) -> list[Entry]:
        """Raises Wrong for a malformed entry, and TooOld for a type from a later release."""
        if isinstance(self.envelopes[0], Entry):
            return cast(list[Entry], self.envelopes)
        entries: list[Entry] = []
        try:
            entries.extend(map(decode_entry, self.raw))
        except InvalidEvent as error:
            raise Wrong(str(error), seq=self.start + len(entries)) from None
        return entries

    def root_at(self, size: int) -> bytes:
        edge = RightEdge(self.before.size, self.before.levels)
        edge.extend(self.leaves[: size - self.start])
        return edge.root()


async def checked_pages(
    source: Source,
    head: Checkpoint,
    check: Check,
    edge: RightEdge | None = None,
    *,
    whole: bool = False,
    nodes: list[Node] | None = None,
) -> AsyncGenerator[Page, None]:
    """No page is known to be the signed log's until this has ended without an error.

    `edge` is that of whole bundles to pass over. The entry after them must be known already.
    `whole` decodes the events too, which saves a caller that needs them a second pass.
    `nodes` gains the hashes of the higher tiles.
    """
    edge = edge or RightEdge()
    prev, at = None if edge.size else NO_PREVIOUS.hex(), 0
    upper: dict[int, tuple[Tile, list[bytes]]] = {}
    bundles = -(-head.size // WIDTH)
    ahead: deque[asyncio.Task[tuple[list[bytes], list[bytes]]]] = deque()
    try:
        for number in range(edge.size // WIDTH, bundles):
            for wanted in range(number + len(ahead), min(bundles, number + BUNDLES_AHEAD)):
                ahead.append(asyncio.create_task(_read_bundle(source, wanted, head.size)))
            raw, hashes = await ahead.popleft()
            leaves = list(map(leaf_hash, raw))
            bundle = Tile.in_tree(ENTRIES, number, head.size)
            entries = decode_all(raw) if whole else None
            envelopes = _check_bundle(bundle, raw, entries, leaves, hashes, prev, at)
            if entries:
                names = [TYPE_NAMES[type(entry.event)] for entry in entries]
            else:
                names = [envelope.event.type for envelope in cast(list[Envelope], envelopes)]
            yield Page(edge.size, raw, leaves, envelopes, names, Counter(names), edge)
            prev, at = leaves[-1].hex(), envelopes[-1].at
            envelopes.clear()  # so that the next page reuses memory that is still in the cache
            entries = None
            check.count("entries", len(raw))
            check.count("tiles", 2)
            for level, index, node in edge.extend(leaves):
                if index % WIDTH == 0 or level not in upper:
                    tile = Tile.in_tree(level, index // WIDTH, head.size)
                    upper[level] = tile, await _read_hashes(source, tile)
                    check.count("tiles")
                tile, stated = upper[level]
                if stated[index % WIDTH] != node:
                    reason = f"Hash {index % WIDTH} of {tile.path} is not that of its entries."
                    raise Wrong(reason, file=tile.path)
                if nodes is not None:
                    nodes.append(Node(level, index, node))
    finally:
        for task in ahead:
            task.cancel()
        await asyncio.gather(*ahead, return_exceptions=True)
    if not head.size or edge.root() != head.root:
        reason = f"The {head.size:,} entries do not give the root that the checkpoint signs."
        raise Wrong(reason, file=CHECKPOINT)


def _check_bundle(
    bundle: Tile,
    raw: list[bytes],
    entries: list[Entry] | None,
    leaves: list[bytes],
    hashes: list[bytes],
    prev: str | None,
    at: int,
) -> list[Envelope | Entry]:
    envelopes: list[Envelope | Entry] = []
    seq = bundle.number * WIDTH

    def wrong(problem: str) -> Wrong:
        return Wrong(f"Entry {seq}, in {bundle.path}, {problem}", seq=seq, file=bundle.path)

    given: Sequence[Entry | bytes] = entries or raw
    for entry, leaf, stated in zip(given, leaves, hashes, strict=False):
        try:
            envelope = decode_envelope(entry) if isinstance(entry, bytes) else entry
        except InvalidEvent as error:
            raise wrong(f"is malformed. {error}") from None
        if envelope.seq != seq:
            raise wrong(f"is not there: entry {envelope.seq} stands in its place.")
        if leaf != stated:
            raise wrong(f"does not match its hash in {bundle._replace(level=0).path}.")
        if envelope.prev != prev and prev is not None:
            raise wrong(f"has a `prev` that is not the hash of entry {seq - 1}.")
        if not at <= envelope.at < LAST_AT:
            raise wrong("has an `at` before that of the entry before it, or past any date.")
        envelopes.append(envelope)
        seq, prev, at = seq + 1, leaf.hex(), envelope.at
    if len(raw) != bundle.width:
        raise wrong("is missing." if len(raw) < bundle.width else "is one too many for its bundle.")
    return envelopes


async def _read_bundle(source: Source, number: int, size: int) -> tuple[list[bytes], list[bytes]]:
    """A bundle's entries, and the leaf hashes that its tile states."""
    bundle = Tile.in_tree(ENTRIES, number, size)
    found, content = await _read_tile(source, bundle, WIDTH * (2 + MAX_ENTRY_BYTES))
    try:
        entries = decode_bundle(content)
    except BadProof:
        raise Wrong(f"{found.path} ends in the middle of an entry.", file=found.path) from None
    hashes = await _read_hashes(source, bundle._replace(level=0))
    return entries if found == bundle else entries[: bundle.width], hashes


async def _read_hashes(source: Source, tile: Tile) -> list[bytes]:
    return split_hashes(await read_hash_tile(source, tile))


async def read_hash_tile(source: Source, tile: Tile) -> bytes:
    found, content = await _read_tile(source, tile, WIDTH * HASH_BYTES)
    if len(content) != found.width * HASH_BYTES:
        raise Wrong(f"{found.path} does not hold {found.width} hashes.", file=found.path)
    return content[: tile.width * HASH_BYTES]


async def _read_tile(source: Source, tile: Tile, max_bytes: int) -> tuple[Tile, bytes]:
    """A log that has grown since its checkpoint may have dropped a partial tile for the full."""
    try:
        return tile, await source.read(tile.path, max_bytes)
    except (Wrong, Unavailable):
        full = tile._replace(width=WIDTH)
        if tile == full or (content := await source.find(full.path, max_bytes)) is None:
            raise
        return full, content
