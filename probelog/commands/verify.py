from pathlib import Path

from ledger.checkpoints import InclusionProof
from ledger.errors import UsageError
from ledger.notes import Verifier
from probelog.terminal import Json, report


def verify(entry: Path, proof: Path, *, key: str, json: Json = False) -> None:
    """Check that one saved entry is in a log. It needs no data folder and no network.

    Parameters
    ----------
    entry
        A file with exactly the bytes of /api/v1/events/SEQ.
    proof
        A file from /api/v1/events/SEQ/proof.
    key
        The log's verifier key.
    """
    try:
        raw, text = entry.read_bytes(), proof.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"Could not read {error.filename}: {error.strerror}.") from None
    inclusion = InclusionProof.parse(text)
    head = inclusion.verify(raw.rstrip(), Verifier.parse(key))  # an editor adds a line end
    report(
        {"seq": inclusion.index, "origin": head.origin, "size": head.size, "root": head.root.hex()},
        f"Entry {inclusion.index} is among the first {head.size:,} entries of {head.origin}.\n"
        f"Their signed root is {head.root.hex()}.",
        json=json,
    )
