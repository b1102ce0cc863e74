from ledger.days import to_iso
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Json, progress_bar, report


async def rebuild(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Replay the projections from entry 0, beside those that a running service reads."""
    async with open_deployment(data) as deployment:
        size = await deployment.ledger.size()
        with progress_bar("Replaying") as progress:
            position = await deployment.projections.rebuild(lambda done: progress(done, size))
    report(
        {"ledgerSize": position.size, "asOf": to_iso(position.as_of)},
        f"Rebuilt the projections from {position.size:,} entries.",
        json=json,
    )
