"""Commands for a stranger who checks a log. They need no data folder."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from ledger.errors import UsageError
from probelog.audit.mirroring import mirror_log
from probelog.audit.monitor import EXIT_CODES, news
from probelog.audit.run import Options, audit_log, open_auditor
from probelog.audit.witnesses import MAX_AGE_MINUTES, Witnesses
from probelog.terminal import Flag, Json, progress_bar, report

WorkBits = Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=255))]
Minutes = Annotated[int, Parameter(validator=validators.Number(gte=1))]
Seconds = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))]


async def audit(
    source: str,
    /,
    *,
    key: str | None = None,
    since: Path | None = None,
    bitcoin: str | None = None,
    min_work_bits: WorkBits = None,
    scorecard: Annotated[list[Path] | None, Parameter(negative=())] = None,
    rpc: Annotated[list[str] | None, Parameter(negative=())] = None,
    replay: bool = True,
    witness: Annotated[list[str] | None, Parameter(negative=())] = None,
    quorum: int | None = None,
    witness_minutes: Minutes = MAX_AGE_MINUTES,
    follow: Flag = False,
    state: Path | None = None,
    every_seconds: Seconds = 60,
    once: Flag = False,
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
        The log's verifier key, or a file that holds it. Without it, check 1 is not made.
    since
        A checkpoint file that you kept earlier, which the log must extend.
    bitcoin
        Where to get block headers: a node's RPC URL, an Esplora URL or a header file.
    min_work_bits
        The least proof of work to accept. By default 72, or 12 for a simulated ledger.
    scorecard
        A saved signed answer to reproduce. May be repeated.
    rpc
        The URL of a node, to check its chain's payments against. Repeat it for each chain, and
        for failover.
    replay
        Replay the projections and reproduce answers.
    witness
        A witness's verifier key, or a file that holds it. It must have cosigned. May be repeated.
    quorum
        How many of the witnesses are enough. By default, all.
    witness_minutes
        How old a cosignature may be, with --follow or where the log has grown since.
    follow
        Audit again and again, with a line for each piece of news, until evidence is wrong.
    state
        A folder that keeps the log's key and what was checked, so that only new entries are read.
    every_seconds
        The pause between the looks of --follow.
    once
        With --follow, look once and exit. With no news, it prints nothing.
    """
    witnesses = None
    if witness or quorum is not None:
        witnesses = Witnesses(witness or (), quorum, witness_minutes)
    if (follow and not state) or (once and not follow):
        raise UsageError("To monitor a log, give both --follow and --state FOLDER.")
    if follow and scorecard:
        raise UsageError("--scorecard is checked once. Leave out --follow.")
    options = Options(
        key=key,
        since=since,
        state=state,
        bitcoin=bitcoin,
        min_work_bits=min_work_bits,
        scorecards=scorecard or (),
        rpc=tuple(rpc) if rpc else None,
        witnesses=witnesses,
        replay=replay,
    )
    if follow:
        code = 0
        async with open_auditor(source, options) as auditor:
            async for look in news(auditor, every_seconds, once=once):
                report(look, look.text, json=json)
                code = EXIT_CODES[look.status]
        return code
    with progress_bar("Auditing") as progress:
        found = await audit_log(source, replace(options, progress=progress))
    report(found, found.text, json=json)
    return found.exit_code


async def mirror(
    source: str, folder: Path, /, *, key: str | None = None, json: Json = False
) -> int:
    """Keep a verified copy of a log, with its public blobs. Run it again to add what is new.

    The copy is itself a source, as a folder or on a static host. Exits with 1 if the source is
    wrong, and 3 if it cannot be read now. The copy is then as it was.

    Parameters
    ----------
    source
        A service's URL, a static host's URL, an export or another mirror.
    folder
        Where the copy is kept.
    key
        The log's verifier key, or a file that holds it. Later runs keep to the first run's key.
    """
    with progress_bar("Copying") as progress:
        done = await mirror_log(source, folder, key, progress)
    report(done, done.text, json=json)
    return EXIT_CODES[done.status]
