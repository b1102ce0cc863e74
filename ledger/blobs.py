"""Content that events name by digest, so that it can be erased while the chain stays whole."""

import re
import secrets
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

SALT_BYTES = 16
PUBLIC_FIELDS = (
    "raw",
    "response",
    "challenge",
    "declaration",
    "rubric",
    "statement",
    "answer",
    "suffix_list",
)
"""The events' fields that name a blob which is public, unless a secret of ours went into it."""

_NAMED = re.compile(f'"(?:{"|".join(PUBLIC_FIELDS)})":"([0-9a-f]{{64}})"'.encode())


def public_digests(entries: Iterable[bytes]) -> set[str]:
    """The blobs that these stored entries name, but for those that are always private."""
    return {digest.decode() for digest in _NAMED.findall(b"".join(entries))}


@dataclass(frozen=True, slots=True)
class Blob:
    digest: str
    content: bytes
    private: bool

    @classmethod
    def of(cls, content: bytes, *, private: bool = False) -> Self:
        return cls(sha256(content).hexdigest(), content, private)

    @classmethod
    def of_text(cls, text: str, *, private: bool = False) -> Self:
        """People's words follow a line of salt, so that erased ones cannot be found by guessing."""
        salted = f"{secrets.token_hex(SALT_BYTES)}\n{text}"
        return cls.of(salted.encode(errors="replace"), private=private)

    @property
    def text(self) -> str:
        """The words given to `of_text`."""
        return self.content.partition(b"\n")[2].decode()

    def compressed(self) -> bytes:
        return zlib.compress(self.content, 3)


@dataclass(frozen=True, slots=True)
class Redacted:
    """What is left of an erased blob."""

    digest: str
