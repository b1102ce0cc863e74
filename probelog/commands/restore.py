from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ledger.errors import UsageError
from probelog.recovery.restoring import restore_backup, restore_in_place
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, progress_bar, report


async def restore(
    backup: Path | None = None,
    /,
    *,
    since: Annotated[list[str] | None, Parameter(negative=())] = None,
    nothing_published: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> int:
    """Bring back a backup, take back what was published after it, and audit the result.

    Parameters
    ----------
    backup
        A folder that `backup` wrote. Leave it out if the data folder itself is an older copy.
    since
        The newest published copy of the log: a URL or an exported folder. May be repeated.
    nothing_published
        Go on without --since, as nobody has seen an entry that the backup lacks.
    """
    if bool(since) == nothing_published:
        raise UsageError(
            "Going on from an older copy would fork the log. Give --since the URL or folder of "
            "its newest published copy or, only if nothing newer was ever served, "
            "--nothing-published."
        )
    with progress_bar("Restoring") as progress:
        if backup:
            done = await restore_backup(backup, data, since or (), progress)
        else:
            done = await restore_in_place(data, since or (), progress)
    lines = [
        f"The audit passed, with the root {done.audit.root}" if done.audit.ok else done.audit.text,
        f"{data} holds {done.audit.size or 0:,} entries. Taken back: {done.taken_back:,}.",
    ]
    if any(saved := done.salvaged):
        lines.append(f"Saved from the damaged ledger: {saved.entries:,}. Lost: {saved.lost:,}.")
    if backup and done.kept_private:
        lines.append("Its own accounts and other private data were kept, not the backup's.")
    document = {
        "data": str(data),
        "ledgerSize": done.audit.size,
        "takenBack": done.taken_back,
        "salvaged": saved.entries,
        "lost": saved.lost,
        "keptPrivate": done.kept_private,
        "audit": done.audit,
    }
    report(document, "\n".join(lines), json=json)
    return done.audit.exit_code
