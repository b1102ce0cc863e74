"""Which keys may sign which part of a ledger, as entry 0 and the key events say."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from msgspec import Struct
from nacl.signing import SigningKey

from ledger.checkpoints import Checkpoint
from ledger.errors import BadNote
from ledger.events.core import LedgerCreated
from ledger.events.keys import KeyRetired, KeyRotated, Purpose
from ledger.notes import Note, Signer, Verifier
from ledger.scorecards import public_key_of, sign_payload, verify_payload

KEY_EVENTS = (KeyRotated, KeyRetired)
KEY_TYPES = frozenset(kind.type_name() for kind in KEY_EVENTS)


class Key(Struct, rename="camel"):
    purpose: Purpose
    public_key: str
    added_seq: int
    retired_seq: int | None = None

    def may_sign(self, size: int) -> bool:
        """A key may sign history from before it was added, such as yesterday's seal."""
        return self.retired_seq is None or size <= self.retired_seq


class KeyHistory(Struct):
    origin: str
    keys: list[Key]

    @classmethod
    def begin(cls, created: LedgerCreated) -> Self:
        first = [Key("log", created.log_key, 0), Key("scorecard", created.scorecard_key, 0)]
        return cls(created.origin, first)

    def of(self, purpose: Purpose) -> list[Key]:
        return [key for key in self.keys if key.purpose == purpose]

    def active(self, purpose: Purpose) -> list[str]:
        """One key or, between a rotation and its retirement, the old and the new."""
        return [key.public_key for key in self.of(purpose) if key.retired_seq is None]

    def has(self, public_key: str) -> bool:
        return any(key.public_key == public_key for key in self.keys)

    def has_used(self, secret: SigningKey) -> bool:
        return self.has(self.public("log", secret)) or self.has(self.public("scorecard", secret))

    def public(self, purpose: Purpose, secret: SigningKey) -> str:
        vkey = Signer(self.origin, secret).verifier.vkey
        return vkey if purpose == "log" else public_key_of(secret)

    def rotation(self, purpose: Purpose, old: SigningKey, new: SigningKey) -> KeyRotated:
        pair = self.public(purpose, old), self.public(purpose, new)
        text = self._statement(KeyRotated, purpose, *pair)
        return KeyRotated(purpose, *pair, sign_payload(text, old), sign_payload(text, new))

    def retirement(self, purpose: Purpose, new: SigningKey) -> KeyRetired:
        pair = self.active(purpose)[0], self.public(purpose, new)
        text = self._statement(KeyRetired, purpose, *pair)
        return KeyRetired(purpose, *pair, sign_payload(text, new))

    def apply(self, seq: int, event: KeyRotated | KeyRetired) -> None:
        """Raises BadNote, and changes nothing, unless the right keys signed it."""
        purpose, old, new = event.purpose, event.old_key, event.new_key
        text = self._statement(type(event), purpose, old, new)
        self._check_signed(text, event.new_signature, purpose, new, "new")
        if isinstance(event, KeyRetired):
            if self.active(purpose) != [old, new]:
                raise BadNote(f"It does not name the two {purpose} keys that were signing.")
            self.of(purpose)[-2].retired_seq = seq
            return
        if self.active(purpose) != [old] or self.has(new):
            raise BadNote(f"It does not lead from the one {purpose} key in use to an unused one.")
        self._check_signed(text, event.old_signature, purpose, old, "old")
        self.keys.append(Key(purpose, new, seq))

    def checkpoint(self, note: str | bytes) -> Checkpoint:
        """Verifies a checkpoint of any size."""
        head, parsed, signed = Checkpoint.unverified(note), Note.parse(note), False
        for key in self.of("log"):
            if (verifier := Verifier.parse(key.public_key)).signatures_in(parsed):
                Checkpoint.verified(note, verifier)
                _check_not_retired(key, head.size)
                signed = True
        if not signed:
            raise BadNote("It is not signed by a key of this log.")
        return head

    def check_scorecard(self, payload: str, signatures: Sequence[str], size: int) -> None:
        for signature in signatures:
            _check_not_retired(self._scorecard_signer(payload, signature), size)

    def _scorecard_signer(self, payload: str, signature: str) -> Key:
        for key in reversed(self.of("scorecard")):
            with suppress(BadNote):
                verify_payload(payload, signature, key.public_key)
                return key
        raise BadNote("The signature is not the scorecard key's over this payload.")

    def _statement(self, kind: type[KeyRotated | KeyRetired], *fields: str) -> str:
        """Neither JSON nor a checkpoint, so that no other signature can stand in for this one."""
        return "\n".join([f"probelog {kind.type_name()} v1", self.origin, *fields, ""])

    def _check_signed(
        self, text: str, signature: str, purpose: Purpose, key: str, which: str
    ) -> None:
        if purpose == "log":
            if ((verifier := Verifier.parse(key)).name, verifier.vkey) != (self.origin, key):
                raise BadNote(f"Its {which} key is not a verifier key for {self.origin}.")
            key = b64encode(verifier.public_key).decode()
        try:
            verify_payload(text, signature, key)
        except BadNote:
            raise BadNote(f"It is not signed by the {which} {purpose} key.") from None


def _check_not_retired(key: Key, size: int) -> None:
    if not key.may_sign(size):
        raise BadNote(
            f"It covers {size:,} entries, and is signed by a key that entry {key.retired_seq} "
            "retired."
        )
