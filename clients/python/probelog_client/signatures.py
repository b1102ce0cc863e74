"""Statements signed with a deployment's scorecard key."""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from probelog_client.errors import ProbelogError, Unverified
from probelog_client.nesting import shallow

_SPKI_PREFIX = bytes.fromhex("302a300506032b6570032100")  # RFC 8410, section 4


def read_key(key: str) -> VerifyKey:
    """From the PEM, its middle line, or the bare key in base64."""
    try:
        data = b64decode(re.sub(r"-----[A-Z ]+-----|\\n|[\s\ufeff]", "", key), validate=True)
        return VerifyKey(data.removeprefix(_SPKI_PREFIX))
    except ValueError:
        raise ProbelogError(
            "The key is not an Ed25519 public key. Give the text of /.well-known/probelog-pubkey."
        ) from None


def verify_signed(answer: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The payload of any signed answer, such as a saved receipt. Check its `kind`."""
    try:
        payload = answer["signed_payload"].encode()
        # During a rotation the old key makes `signature`, and the new one cosigns.
        for signature in (answer["signature"], *answer.get("cosignatures", [])[:1]):
            with suppress(CryptoError):
                read_key(key).verify(payload, b64decode(signature, validate=True))
                return msgspec.json.decode(shallow(payload), type=dict[str, Any])
    except (LookupError, ValueError, TypeError, AttributeError, msgspec.DecodeError):
        pass
    raise Unverified(
        "The answer is not signed by the pinned key. If /.well-known/probelog-keys shows a "
        "rotation, confirm the new key with the operator and pin it."
    )
