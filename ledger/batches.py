"""What a vantage signs for a batch of probes."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
from nacl.signing import SigningKey

from ledger.errors import BadNote
from ledger.events.probes import EndpointProbed
from ledger.events.vantages import VantageReported
from ledger.scorecards import sign_payload, verify_payload

MAX_BATCH_PROBES = 500


def batch_digest(encoded_events: Sequence[bytes]) -> str:
    return sha256(b"".join(event + b"\n" for event in encoded_events)).hexdigest()


def sign_batch(
    origin: str, vantage: str, probes: Sequence[EndpointProbed], key: SigningKey
) -> VantageReported:
    """Even a probe that no ledger would take, so that the service refuses it and the rest go on."""
    digest = batch_digest([msgspec.json.encode(probe) for probe in probes])
    signature = sign_payload(_statement(origin, vantage, len(probes), digest), key)
    return VantageReported(vantage, len(probes), digest, signature)


def is_signed(origin: str, report: VantageReported, public_key: str) -> bool:
    statement = _statement(origin, report.vantage, report.probes, report.digest)
    try:
        verify_payload(statement, report.signature, public_key)
    except BadNote:
        return False
    return True


def _statement(origin: str, vantage: str, probes: int, digest: str) -> str:
    return f"probelog batch\n{origin}\n{vantage}\n{probes}\n{digest}\n"
