from pathlib import Path

from ledger.days import to_iso
from ledger.errors import DamagedFile
from probelog.databases import PROJECTIONS_FILE, discard_projections
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Json, progress_bar, report
from projections.store.builds import Position


async def rebuild(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Replay the projections from entry 0, beside those that a running service reads."""
    try:
        position = await _replay(data)
    except DamagedFile as error:
        if error.file_name != PROJECTIONS_FILE:
            raise
        discard_projections(data)
        position = await _replay(data)
    report(
        {"ledgerSize": position.size, "asOf": to_iso(position.as_of)},
        f"Rebuilt the projections from {position.size:,} entries.",
        json=json,
    )


async def _replay(data: Path) -> Position:
    async with open_deployment(data) as deployment:
        size = await deployment.ledger.size()
        with progress_bar("Replaying") as progress:
            return await deployment.projections.rebuild(lambda done: progress(done, size))
