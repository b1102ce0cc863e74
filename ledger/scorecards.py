"""Statements signed with the scorecard key: Ed25519 over the UTF-8 bytes of a JSON string."""

from base64 import b64decode, b64encode

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from ledger.errors import BadNote

ALGORITHM = "ed25519"
_SPKI_PREFIX = bytes.fromhex("302a300506032b6570032100")  # RFC 8410, section 4


def public_key_of(key: SigningKey) -> str:
    """As `ledger.created` records it."""
    return b64encode(bytes(key.verify_key)).decode()


def public_key_pem(public_key: str) -> str:
    body = b64encode(_SPKI_PREFIX + b64decode(public_key)).decode()
    return f"-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n"


def sign_payload(payload: str, key: SigningKey) -> str:
    return b64encode(key.sign(payload.encode()).signature).decode()


def verify_payload(payload: str, signature: str, public_key: str) -> None:
    try:
        VerifyKey(b64decode(public_key)).verify(
            payload.encode(), b64decode(signature, validate=True)
        )
    except (CryptoError, ValueError):
        raise BadNote("The signature is not the scorecard key's over this payload.") from None
