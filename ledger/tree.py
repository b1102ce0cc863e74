"""RFC 6962 Merkle tree arithmetic, on bytes and integers alone."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

from ledger.errors import BadProof

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

Span = tuple[int, int]
"""The leaves from `start` up to, but without, `end`."""


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def root_of(hashes: Sequence[bytes]) -> bytes:
    """Section 2.1, bottom up: an unpaired node moves up unchanged."""
    while len(hashes) > 1:
        pairs = iter(hashes)
        above = [sha256(b"\x01" + a + b).digest() for a, b in zip(pairs, pairs, strict=False)]
        hashes = [*above, hashes[-1]] if len(hashes) % 2 else above
    return hashes[0] if hashes else EMPTY_ROOT


def join_subtrees(roots: Sequence[bytes]) -> bytes:
    """The root over neighbouring subtrees of falling size."""
    root = roots[-1] if roots else EMPTY_ROOT
    for left in reversed(roots[:-1]):
        root = node_hash(left, root)
    return root


def perfect_spans(start: int, end: int) -> Iterator[Span]:
    """Splits a subtree into its power-of-two parts, largest first."""
    while start < end:
        width = 1 << (end - start).bit_length() - 1
        yield start, start + width
        start += width


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def inclusion_spans(index: int, size: int) -> list[Span]:
    """The subtrees whose roots make up the audit path, leaf first (section 2.1.1)."""
    if not 0 <= index < size:
        raise BadProof(f"A tree of {size} entries has no entry {index}.")
    spans, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        if index < middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    return spans[::-1]


def consistency_spans(old_size: int, size: int) -> list[Span]:
    """The subtrees whose roots prove that one tree extends another (section 2.1.2)."""
    if not 0 <= old_size <= size:
        raise BadProof(f"A tree of {size} entries cannot extend one of {old_size}.")
    spans, start, end = [], 0, size
    while 0 < old_size < end:
        middle = _split(start, end)
        if old_size <= middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    if start > 0:
        spans.append((start, end))
    return spans[::-1]


def check_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes
) -> None:
    spans = inclusion_spans(index, size)
    _check_shape([leaf, *proof], len(spans) + 1)
    node = leaf
    for (start, _), sibling in zip(spans, proof, strict=True):
        node = node_hash(node, sibling) if start > index else node_hash(sibling, node)
    if node != root:
        raise BadProof(f"The proof for entry {index} leads to another root.")


def check_consistency(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    spans = consistency_spans(old_size, size)
    _check_shape(proof, len(spans))
    if old_size == 0:
        raise BadProof("Every tree extends the empty one, so this proves nothing.")
    old = new = old_root
    for (start, end), node in zip(spans, proof, strict=True):
        if end == old_size:
            old = new = node
        elif start >= old_size:
            new = node_hash(new, node)
        else:
            old, new = node_hash(node, old), node_hash(node, new)
    if old != old_root or new != root:
        raise BadProof(f"The tree of {size} entries does not extend the one of {old_size}.")


def _check_shape(hashes: Sequence[bytes], count: int) -> None:
    if len(hashes) != count:
        raise BadProof("The proof has the wrong number of hashes for a tree of this size.")
    if any(len(node) != HASH_BYTES for node in hashes):
        raise BadProof(f"The proof has a hash that is not {HASH_BYTES} bytes long.")
