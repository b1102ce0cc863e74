"""Witnesses' Ed25519 signatures on checkpoints (c2sp.org/tlog-cosignature)."""

from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from ledger.errors import BadNote
from ledger.notes import Note, Verifier

COSIGNATURE = 0x04
"""The key type."""

_TIME_BYTES = 8


def cosigned_at_s(note: Note, witness: Verifier) -> int:
    """The Unix time, by the witness's clock, at which this was the largest tree it had seen."""
    times = []
    for signature in witness.signatures_in(note):
        times.append(int.from_bytes(signature.value[:_TIME_BYTES]))
        message = f"cosignature/v1\ntime {times[-1]}\n{note.text}".encode()
        try:
            VerifyKey(witness.public_key).verify(message, signature.value[_TIME_BYTES:])
        except CryptoError:
            raise BadNote(f"Its cosignature by {witness.name} is wrong.") from None
    if not times:
        raise BadNote(f"It has no cosignature by the key {witness.name}+{witness.key_id.hex()}.")
    return max(times)
