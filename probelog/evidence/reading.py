"""A log to read: a data folder's own, or a mirror or an export, which is verified as it is read."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anchoring.fetching import is_url
from ledger import tree
from ledger.checkpoints import Checkpoint
from ledger.entries import Entry, decode_entry
from ledger.errors import BadProof, UsageError
from ledger.events import with_later_shapes
from ledger.key_history import KeyHistory
from ledger.storage.keyring import Keyring
from ledger.tiles import TiledTree
from probelog.audit.checkpoints import SignedHead, follow_keys, founding, given_key, read_head
from probelog.audit.entries import checked_pages, read_hash_tile
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import Source, open_folder
from probelog.deployment import open_deployment

Progress = Callable[[int, int], None]
Pages = Callable[..., AsyncIterator[list[bytes]]]
"""It takes the first seq, and `types` by name."""


@dataclass(frozen=True)
class Log:
    """The entries that one signed checkpoint covers."""

    checkpoint: str
    pages: Pages
    tree: Callable[[], TiledTree]
    now: int = 0  # a copy knows no time after its last entry's
    keys: Keyring | None = None  # only a data folder can sign

    @property
    def head(self) -> Checkpoint:
        return Checkpoint.unverified(self.checkpoint)

    async def entries(self, progress: Progress | None = None) -> AsyncIterator[list[Entry]]:
        size = self.head.size
        async for page in self.pages(0):
            yield (entries := list(map(decode_entry, page)))
            if progress:
                progress(entries[-1].seq + 1, size)


@asynccontextmanager
async def open_log(data: Path, copy: str | None, key: str | None) -> AsyncIterator[Log]:
    """Takes --data, --log and --key."""
    if copy is not None:
        yield await open_copy(copy, key)
        return
    if key is not None:
        raise UsageError("--key checks the copy that --log names. Give both.")
    async with open_deployment(data) as own:
        checkpoint, ledger = await own.notary.checkpoint(), own.ledger
        size = Checkpoint.unverified(checkpoint).size
        pages = partial(ledger.pages, end=size)
        yield Log(checkpoint, pages, lambda: ledger.tree(size), ledger.clock(), own.keys)


@asynccontextmanager
async def open_pages(data: Path, copy: str | None, key: str | None) -> AsyncIterator[Pages]:
    """The entries alone. It signs nothing, so it reads even a ledger that is halted."""
    if copy is None and key is None:
        async with open_deployment(data) as own:
            yield partial(own.ledger.pages, end=await own.ledger.size())
    else:
        async with open_log(data, copy, key) as log:
            yield log.pages


async def open_copy(folder: str, key: str | None) -> Log:
    if is_url(folder):
        raise UsageError("--log takes a folder. `probelog mirror URL DIR` makes one from a URL.")
    source = open_folder(folder)
    signed = await read_head(source, None if key is None else given_key(key), _unreported())
    if not signed.by_trusted_key:  # only the entries can show that a rotation leads to its signer
        async for _ in _verified(source, signed, signed.head.size):
            pass
    return Log(signed.note, partial(_verified, source, signed), partial(_tree, source, signed.head))


async def _verified(
    source: Source, signed: SignedHead, start: int, types: Collection[str] = ()
) -> AsyncIterator[list[bytes]]:
    """Each page is proved against the signed root before it is given."""
    head, wanted = signed.head, set(with_later_shapes(types))
    async with aclosing(checked_pages(source, head, _unreported())) as pages:
        async for page in pages:
            last = page.end - 1  # its hash covers the entries before it
            try:
                proof = await _tree(source, head).prove_inclusion(last)
                tree.check_inclusion(page.leaves[-1], last, head.size, proof, head.root)
            except BadProof:
                reason = f"The tiles up to entry {last} are not those that the checkpoint signs."
                raise Wrong(reason, seq=last) from None
            if page.start == 0:
                keys = KeyHistory.begin(founding(page.raw[0]))
            follow_keys(keys, page)
            named = list(zip(page.raw, page.names, strict=True))[max(0, start - page.start) :]
            if found := [raw for raw, name in named if not wanted or name in wanted]:
                yield found
    signed.verify(keys, _unreported())


def _tree(source: Source, head: Checkpoint) -> TiledTree:
    return TiledTree(head.size, partial(read_hash_tile, source))


def _unreported() -> Check:
    return Check(number=0, name="reading")
