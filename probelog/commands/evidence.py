"""Commands that turn a log into evidence to keep or query, and check such evidence offline."""

from importlib.util import find_spec
from pathlib import Path

import msgspec

from ledger.checkpoints import InclusionProof
from ledger.entries import MAX_ENTRY_BYTES
from ledger.errors import UsageError
from ledger.files import replace_file
from probelog.audit.checkpoints import given_key, read_given_file, read_saved_text
from probelog.audit.report import SIMULATED
from probelog.evidence.bundles import MAX_BUNDLE_BYTES, make_bundle, read_bundle, verify_bundle
from probelog.evidence.reading import open_log
from probelog.terminal import DEFAULT_DATA, Copy, CopyKey, Data, Json, progress_bar, report
from projections.rules.urls import endpoint_id


async def tables(
    folder: Path,
    /,
    *,
    data: Data = DEFAULT_DATA,
    log: Copy = None,
    key: CopyKey = None,
    json: Json = False,
) -> None:
    """Write the log as Parquet tables, for DuckDB, pandas and the like.

    Parameters
    ----------
    folder
        Where to write them. Tables that are there already are replaced.
    """
    if not find_spec("pyarrow"):
        raise UsageError("Tables need an extra. In a clone of Probelog: pip install '.[tables]'")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder for the tables.")
    from probelog.evidence.tables import write_tables

    async with open_log(data, log, key) as opened:
        with progress_bar("Writing tables") as progress:
            done = await write_tables(opened, folder, progress)
    lines = [f"{rows:12,}  {folder / name}.parquet" for name, rows in done.rows.items()]
    lines.append(f"These rows follow from the first {done.size:,} entries of {done.origin}.")
    report(done, "\n".join([*lines, *[SIMULATED] * done.simulated]), json=json)


async def bundle(
    url: str,
    /,
    *,
    out: Path | None = None,
    data: Data = DEFAULT_DATA,
    log: Copy = None,
    key: CopyKey = None,
    json: Json = False,
) -> None:
    """Write one file with the entries behind an endpoint's verdict, and their proofs.

    Parameters
    ----------
    url
        Its URL, or its id.
    out
        The file to write. By default, ID-SIZE.bundle.json in this folder.
    """
    if out and out.is_dir():
        raise UsageError(f"--out {out} is a folder. Give the name of a file.")
    async with open_log(data, log, key) as opened:
        with progress_bar("Reading") as progress:
            made = await make_bundle(opened, url, progress)
    if len(content := msgspec.json.encode(made)) > MAX_BUNDLE_BYTES:
        raise UsageError(f"The bundle would be over {MAX_BUNDLE_BYTES:,} bytes. Share a mirror.")
    found = await verify_bundle(made, None)
    verdict = found.verdict
    out = out or Path(f"{endpoint_id(verdict.url)[:12]}-{found.size}.bundle.json")
    replace_file(out, content)
    text = (
        f"{out} holds {verdict.entries:,} entries that make {verdict.url} {verdict.tier} and "
        f"{verdict.decision}. Check it with:\n  probelog verify {out} --key {found.key}"
    )
    report({"file": str(out), "key": found.key, "verdict": verdict}, text, json=json)


async def verify(
    entry: Path, proof: Path | None = None, *, key: str | None = None, json: Json = False
) -> None:
    """Check a bundle, or that one saved entry is in a log. It needs no data folder and no network.

    Parameters
    ----------
    entry
        A file from `probelog bundle`, or one with exactly the bytes of /api/v1/events/SEQ.
    proof
        For one entry, a file from /api/v1/events/SEQ/proof.
    key
        The log's verifier key, or a file that holds it. Without it, a bundle's signer is unchecked.
    """
    verifier = None if key is None else given_key(key)
    if proof is None:
        found = await verify_bundle(read_bundle(entry), verifier)
        report(found, found.text, json=json)
        return
    if verifier is None:
        raise UsageError("Give --key the log's key. Its operator publishes it as /log/vkey.")
    raw = read_given_file(entry, 2 * MAX_ENTRY_BYTES).rstrip()  # an editor adds a line end
    inclusion = InclusionProof.parse(read_saved_text(proof))
    head = inclusion.verify(raw, verifier)
    report(
        {"seq": inclusion.index, "origin": head.origin, "size": head.size, "root": head.root.hex()},
        f"Entry {inclusion.index} is among the first {head.size:,} entries of {head.origin}.\n"
        f"Their signed root is {head.root.hex()}.",
        json=json,
    )
