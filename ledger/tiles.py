"""The tree as C2SP tiles (c2sp.org/tlog-tiles): their names, their bytes, and proofs from them."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from ledger import tree
from ledger.errors import BadProof

HEIGHT = 8
WIDTH = 1 << HEIGHT
ENTRIES = -1
"""The level of entry bundles."""

_PATH = re.compile(r"tile/(entries|[0-6])/((?:x\d{3}/){0,4}\d{3})(?:\.p/(\d{1,3}))?", re.ASCII)


class Tile(NamedTuple):
    level: int
    number: int
    width: int = WIDTH

    @property
    def path(self) -> str:
        groups = f"{self.number:,}".split(",")
        name = "".join(f"x{group:0>3}/" for group in groups[:-1]) + f"{groups[-1]:0>3}"
        partial = f".p/{self.width}" if self.width < WIDTH else ""
        return f"tile/{'entries' if self.level == ENTRIES else self.level}/{name}{partial}"

    @classmethod
    def parse(cls, path: str) -> Self | None:
        """None unless this is a tile's one true spelling."""
        if not (match := _PATH.fullmatch(path)):
            return None
        level = ENTRIES if match[1] == "entries" else int(match[1])
        tile = cls(level, int(re.sub(r"\D", "", match[2])), int(match[3] or WIDTH))
        return tile if tile.width > 0 and tile.path == path else None

    @classmethod
    def in_tree(cls, level: int, number: int, size: int) -> Self:
        """The tile as wide as a tree of this size makes it."""
        return cls(level, number, min(WIDTH, nodes_at(level, size) - number * WIDTH))


def nodes_at(level: int, size: int) -> int:
    return size >> HEIGHT * max(level, 0)


def tiles_between(old_size: int, size: int) -> Iterator[Tile]:
    """The tiles and bundles that a tree needs beyond those of an older one."""
    level = ENTRIES
    while (nodes := nodes_at(level, size)) > (old_nodes := nodes_at(level, old_size)):
        for number in range(old_nodes // WIDTH, (nodes - 1) // WIDTH + 1):
            yield Tile.in_tree(level, number, size)
        level += 1


def split_hashes(data: bytes) -> list[bytes]:
    return [data[at : at + tree.HASH_BYTES] for at in range(0, len(data), tree.HASH_BYTES)]


def encode_bundle(entries: Iterable[bytes]) -> bytes:
    return b"".join([len(entry).to_bytes(2) + entry for entry in entries])


def decode_bundle(data: bytes) -> list[bytes]:
    entries, at, end = [], 0, len(data)
    while at + 2 <= end:
        start = at + 2
        at = start + (data[at] << 8 | data[at + 1])
        entries.append(data[start:at])
    if at != end:
        raise BadProof("The bundle ends in the middle of an entry.")
    return entries


class Node(NamedTuple):
    """The root of a full tile, which is a hash in the tile above."""

    level: int
    number: int
    hash: bytes


class RightEdge:
    """The unfinished tile of each level: all that it takes to grow a tree and know its root."""

    def __init__(self, size: int = 0, levels: Iterable[Sequence[bytes]] = ()) -> None:
        self.size = size
        self.levels = [list(hashes) for hashes in levels] or [[]]

    def extend(self, leaves: Sequence[bytes]) -> list[Node]:
        """Adds leaf hashes, and returns the nodes that they complete."""
        completed = []
        self.levels[0] += leaves
        for level, hashes in enumerate(self.levels):
            first = nodes_at(level + 1, self.size)
            for full in range(len(hashes) // WIDTH):
                root = tree.root_of(hashes[full * WIDTH : (full + 1) * WIDTH])
                completed.append(Node(level + 1, first + full, root))
                if level + 1 == len(self.levels):
                    self.levels.append([])
                self.levels[level + 1].append(root)
            del hashes[: len(hashes) // WIDTH * WIDTH]
        self.size += len(leaves)
        return completed

    def root(self) -> bytes:
        return tree.join_subtrees(
            [
                tree.root_of(hashes[start:end])
                for hashes in reversed(self.levels)
                for start, end in tree.perfect_spans(0, len(hashes))
            ]
        )


class TiledTree:
    """Roots and proofs for a tree of one size, from any store of hash tiles. Use it briefly."""

    def __init__(self, size: int, read_tile: Callable[[Tile], Awaitable[bytes]]) -> None:
        self.size = size
        self._read_tile = read_tile
        self._seen: dict[tuple[int, int], list[bytes]] = {}

    async def root(self, size: int | None = None) -> bytes:
        """The root, or that of an earlier tree."""
        return await self._hash(0, self.size if size is None else size)

    async def prove_inclusion(self, index: int) -> list[bytes]:
        return [await self._hash(*span) for span in tree.inclusion_spans(index, self.size)]

    async def prove_consistency(self, old_size: int) -> list[bytes]:
        return [await self._hash(*span) for span in tree.consistency_spans(old_size, self.size)]

    async def right_edge(self) -> RightEdge:
        levels: list[list[bytes]] = []
        while nodes := nodes_at(len(levels), self.size):
            levels.append(await self._tile(len(levels), nodes // WIDTH) if nodes % WIDTH else [])
        return RightEdge(self.size, levels)

    async def _hash(self, start: int, end: int) -> bytes:
        roots = []
        for first, last in tree.perfect_spans(start, end):
            level = ((last - first).bit_length() - 1) // HEIGHT
            number, offset = divmod(nodes_at(level, first), WIDTH)
            hashes = await self._tile(level, number)
            roots.append(tree.root_of(hashes[offset : offset + nodes_at(level, last - first)]))
        return tree.join_subtrees(roots)

    async def _tile(self, level: int, number: int) -> list[bytes]:
        if (level, number) not in self._seen:
            tile = Tile.in_tree(level, number, self.size)
            data = await self._read_tile(tile)
            if len(data) != tile.width * tree.HASH_BYTES:
                raise BadProof(f"{tile.path} does not hold {tile.width} hashes.")
            self._seen[level, number] = split_hashes(data)
        return self._seen[level, number]
