"""The history that an audit has verified, which every later checkpoint must extend."""

import os
import sqlite3
from base64 import b64encode
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

import filelock
import msgspec

from anchoring.exporting import CHECKPOINT, VKEY
from ledger import tree
from ledger.checkpoints import Checkpoint
from ledger.errors import BadNote, BadProof, UsageError
from ledger.files import replace_file, sync_folder
from ledger.key_history import KeyHistory
from ledger.tiles import WIDTH, Node, Tile, TiledTree, nodes_at
from ledger.tree import HASH_BYTES
from probelog.audit.entries import Page, read_hash_tile
from probelog.audit.report import Check, Wrong, blaming
from probelog.audit.seals import Sealing
from probelog.audit.sources import Source
from probelog.audit.store import Store

STATE = "state.json"
_CHECKING_CODE = ("ledger", "projections", "probers", "probelog/audit", "probelog/operator")


class Verified(msgspec.Struct, frozen=True):
    checkpoint: str
    keys: KeyHistory
    seals: Sealing | None = None  # if this or the next is absent, the whole log is read for it
    simulated: bool | None = None

    @property
    def head(self) -> Checkpoint:
        return Checkpoint.unverified(self.checkpoint)


class Memory:
    """A checkpoint and its tree's hashes, in a scratch folder. Subclasses outlast the audit."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.verified: Verified | None = None
        self.fork: str | None = None  # why the log is known to have signed two histories
        self.findings: dict[str, Check] = {}  # of earlier runs, by check

    @property
    def size(self) -> int:
        return self.verified.head.size if self.verified else 0

    def tree(self, size: int) -> TiledTree:
        return TiledTree(size, self._read_tile)

    def add_page(self, page: Page) -> None:
        """What lies past the verified size means nothing until `advance`."""
        self._check_extends(page)
        first = max(self.size, page.start)
        self._write(Node(0, first, b"".join(page.leaves[first - page.start :])))

    async def advance(self, verified: Verified, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._write(node)
        self.verified = verified

    async def compare(self, source: Source, note: str) -> None:
        """Sets `fork` unless one of this checkpoint and the verified one extends the other."""
        if not self.verified:
            return
        ours, theirs = self.verified.head, Checkpoint.unverified(note)
        if not theirs.size:
            raise Wrong("The checkpoint signs no entry.", file=CHECKPOINT)
        if is_new := theirs.size > ours.size:
            small, large = ours, theirs
            hashes = TiledTree(large.size, partial(read_hash_tile, source))
        else:
            small, large, hashes = theirs, ours, self.tree(ours.size)
        root, proof = await hashes.root(small.size), await hashes.prove_consistency(small.size)
        try:
            tree.check_consistency(small.size, root, large.size, large.root, proof)
        except BadProof as error:
            if is_new:
                raise Wrong("The tiles do not give the root that the checkpoint signs.") from None
            raise self.damaged(error) from None
        if root != small.root:
            with blaming(CHECKPOINT):
                self.verified.keys.checkpoint(note)  # what anyone could have written proves no fork
            self.fork = (
                f"The log signed two histories: its checkpoints of {ours.size:,} and "
                f"{theirs.size:,} entries differ within the first {small.size:,}."
            )
            self._keep_fork(self.verified.checkpoint, note, [root, *proof])

    def damaged(self, error: Exception) -> UsageError:
        return UsageError(
            f"What {self.folder} holds is damaged: {str(error).rstrip('.')}. "
            "Keep that folder, and give a new one."
        )

    async def open_store(self, name: str) -> tuple[Store, int]:
        """A check's store, and how many entries it has taken in."""
        return Store(), 0

    def save(self, stores: Iterable[Store]) -> None:
        """Keeps what is verified, and these stores, which have taken in all of it."""

    async def load(self) -> None:
        """Goes back to what was last saved."""

    def keep_findings(self, findings: dict[str, Check]) -> None:
        pass

    def keep_refused(self, note: str) -> Path | None:
        return None

    def _check_extends(self, page: Page) -> None:
        """A source may show `compare` the tiles of one history, and then serve another."""
        old = self.verified.head if self.verified else None
        if old and page.start < old.size <= page.end and page.root_at(old.size) != old.root:
            raise Wrong("The entries do not lead to the checkpoint that was verified before.")

    def _keep_fork(self, first: str, second: str, proof: Sequence[bytes]) -> None:
        pass

    async def _read_tile(self, tile: Tile) -> bytes:
        with (self.folder / f"hashes.{tile.level}").open("rb") as file:
            file.seek(tile.number * WIDTH * HASH_BYTES)
            return file.read(tile.width * HASH_BYTES)

    def _write(self, node: Node) -> None:
        if node.hash:
            (path := self.folder / f"hashes.{node.level}").touch()
            with path.open("r+b") as file:
                file.seek(node.number * HASH_BYTES)
                file.write(node.hash)


@dataclass
class _Mark:
    """What a store follows from."""

    code: str = ""
    size: int = 0
    root: bytes = b""


class State(Memory):
    """The folder of `--state`. Each file is replaced whole, and the stores follow the checkpoint.

    So after a crash a store is at worst behind, and reads those entries again.
    """

    async def load(self) -> None:
        state, findings = self.folder / STATE, self.folder / "findings.json"
        self.verified, self.findings = None, {}
        try:
            if state.exists():
                self.verified = msgspec.json.decode(state.read_bytes(), type=Verified)
                if await self.tree(self.size).root() != self.verified.head.root:
                    raise BadProof("Its hashes do not give its checkpoint's root.")
            if findings.exists():
                self.findings = msgspec.json.decode(findings.read_bytes(), type=dict[str, Check])
        except (ValueError, msgspec.DecodeError, BadNote, BadProof, FileNotFoundError) as error:
            raise self.damaged(error) from None
        for path in self.folder.glob("hashes.[0-9]"):
            length = nodes_at(int(path.suffix[1:]), self.size) * HASH_BYTES
            if not length:
                path.unlink()
            elif path.stat().st_size > length:
                os.truncate(path, length)
        if (fork := self.folder / "fork").exists():
            self.fork = f"{(fork / 'reason').read_text().strip()} The proof is in {fork}."

    async def open_store(self, name: str) -> tuple[Store, int]:
        """It begins anew if it is damaged, or if other checks or another history filled it."""
        path = self.folder / f"{name}.sqlite"
        with suppress(sqlite3.DatabaseError, msgspec.DecodeError), ExitStack() as unless_used:
            store = unless_used.enter_context(closing(Store(path)))
            mark = store.kept("mark", _Mark)
            is_ours = mark.code == _code_digest() and mark.size <= self.size
            if is_ours and await self.tree(self.size).root(mark.size) == mark.root:
                unless_used.pop_all()
                return store, mark.size
        path.unlink(missing_ok=True)
        return Store(path), 0

    def save(self, stores: Iterable[Store]) -> None:
        if not (verified := self.verified):
            return
        for path in self.folder.glob("hashes.*"):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        replace_file(self.folder / STATE, msgspec.json.encode(verified))
        replace_file(self.folder / CHECKPOINT, verified.checkpoint.encode())
        sync_folder(self.folder)
        for store in stores:
            mark = store.kept("mark", _Mark)
            mark.code, mark.size, mark.root = _code_digest(), self.size, verified.head.root
            store.commit()

    def keep_findings(self, findings: dict[str, Check]) -> None:
        if findings != self.findings:
            replace_file(self.folder / "findings.json", msgspec.json.encode(findings))
            self.findings = findings

    def keep_refused(self, note: str) -> Path:
        name = f"{sha256(note.encode()).hexdigest()[:16]}.checkpoint"
        replace_file(path := self.folder / "refused" / name, note.encode())
        return path

    def _keep_fork(self, first: str, second: str, proof: Sequence[bytes]) -> None:
        unfinished, fork = self.folder / ".fork", self.folder / "fork"
        for name, text in {
            "first.checkpoint": first,
            "second.checkpoint": second,
            "proof": "".join(f"{b64encode(node).decode()}\n" for node in proof),
            "reason": f"{self.fork}\n",
        }.items():
            replace_file(unfinished / name, text.encode())
        sync_folder(unfinished)
        unfinished.rename(fork)
        sync_folder(self.folder)
        self.fork = f"{self.fork} The proof is in {fork}."


@cache
def _code_digest() -> str:
    """Changes with any upgrade, so that a new or mended check covers the old entries too."""
    top = Path(__file__).parents[2]
    files = sorted(file for part in _CHECKING_CODE for file in (top / part).rglob("*.py"))
    return sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@asynccontextmanager
async def open_state(folder: Path) -> AsyncIterator[State]:
    if folder.is_file() or (folder / VKEY).exists():
        raise UsageError(f"{folder} is not an audit's state. Give a new folder with --state.")
    try:
        held = filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(f"Another audit is using {folder}. Give another --state.") from None
    with held:
        await (state := State(folder)).load()
        yield state
