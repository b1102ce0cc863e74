"""Signed tree heads (c2sp.org/tlog-checkpoint) and proofs that carry one (c2sp.org/tlog-proof)."""

import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Self

from ledger import tree
from ledger.errors import BadNote
from ledger.notes import Note, Signer, Verifier, decode_base64

PROOF_HEADER = "c2sp.org/tlog-proof@v1"
_NUMBER = "0|[1-9][0-9]{0,18}"


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"

    def signed_by(self, *signers: Signer) -> str:
        return str(Note(self.text, tuple(signer.sign(self.text) for signer in signers)))

    @classmethod
    def unverified(cls, note: str | bytes) -> Self:
        """What a checkpoint claims, whoever signed it."""
        lines = Note.parse(note).text.split("\n")
        if len(lines) < 4 or not lines[0] or not re.fullmatch(_NUMBER, lines[1]):
            raise BadNote("This is not a checkpoint: an origin, a size and a root, a line each.")
        root = decode_base64(lines[2], "checkpoint's root")
        if len(root) != tree.HASH_BYTES:
            raise BadNote(f"The checkpoint's root is not {tree.HASH_BYTES} bytes long.")
        return cls(lines[0], int(lines[1]), root)

    @classmethod
    def verified(cls, note: str | bytes, verifier: Verifier) -> Self:
        verifier.verify(Note.parse(note))
        checkpoint = cls.unverified(note)
        if checkpoint.origin != verifier.name:
            raise BadNote(f"The checkpoint is for {checkpoint.origin!r}, not {verifier.name!r}.")
        return checkpoint


@dataclass(frozen=True)
class InclusionProof:
    index: int
    hashes: tuple[bytes, ...]
    checkpoint: str

    def __str__(self) -> str:
        lines = [PROOF_HEADER, f"index {self.index}", *(b64encode(h).decode() for h in self.hashes)]
        return "\n".join(lines) + "\n\n" + self.checkpoint

    @classmethod
    def parse(cls, text: str) -> Self:
        head, _, checkpoint = text.partition("\n\n")
        header, *lines = head.split("\n")
        index = re.fullmatch(f"index ({_NUMBER})", lines[0]) if lines else None
        if header != PROOF_HEADER or not index:
            raise BadNote(f"This is not a proof: it must begin with {PROOF_HEADER} and an index.")
        hashes = tuple(decode_base64(line, "proof's hash") for line in lines[1:])
        return cls(int(index[1]), hashes, checkpoint)

    def verify(self, entry: bytes, verifier: Verifier) -> Checkpoint:
        head = Checkpoint.verified(self.checkpoint, verifier)
        tree.check_inclusion(tree.leaf_hash(entry), self.index, head.size, self.hashes, head.root)
        return head
