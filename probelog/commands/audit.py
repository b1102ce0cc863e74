from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from probelog.audit.run import Options, audit_log
from probelog.terminal import Json, progress_bar, report

WorkBits = Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=255))]


async def audit(
    source: str,
    /,
    *,
    key: str | None = None,
    since: Path | None = None,
    bitcoin: str | None = None,
    min_work_bits: WorkBits = None,
    scorecard: Annotated[list[Path] | None, Parameter(negative=())] = None,
    rpc: str | None = None,
    replay: bool = True,
    json: Json = False,
) -> int:
    """Check a log and recompute what it publishes. It needs no data folder, account or secret.

    Exits with 0 if nothing failed, 1 if evidence is wrong, 2 for a wrong argument, and 3 if a
    requested check could not be made.

    Parameters
    ----------
    source
        A service's URL, a static host's URL, or an exported folder.
    key
        The log's verifier key, or a file that holds it. Without it, the source's own is trusted.
    since
        A checkpoint file that you kept earlier, which the log must extend.
    bitcoin
        Where to get block headers: a node's RPC URL, an Esplora URL or a header file.
    min_work_bits
        The least proof of work to accept. By default 72, or 12 for a simulated ledger.
    scorecard
        A saved signed answer to reproduce. May be repeated.
    rpc
        The URL of a Base node, to check every payment against.
    replay
        Replay the projections and reproduce answers.
    """
    with progress_bar("Auditing") as progress:
        options = Options(
            key=key,
            since=since,
            bitcoin=bitcoin,
            min_work_bits=min_work_bits,
            scorecards=scorecard or (),
            rpc=rpc,
            replay=replay,
            progress=progress,
        )
        found = await audit_log(source, options)
    report(found, found.text, json=json)
    return found.exit_code
