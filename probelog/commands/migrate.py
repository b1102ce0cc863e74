from probelog.deployment import open_deployment
from probelog.migrating import move_to_postgres
from probelog.settings import FILE_NAME
from probelog.terminal import DEFAULT_DATA, Data, Json, progress_bar, report


async def migrate(*, to: str, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Move a deployment from SQLite to PostgreSQL, for good. Stop the service first.

    Parameters
    ----------
    to
        An empty database, as postgresql://user@host/database. Put its password in PGPASSWORD.
    """
    with progress_bar("Copying rows") as progress:
        moved = await move_to_postgres(data, to, progress)
    async with open_deployment(data) as deployment:
        size = await deployment.ledger.size()
        with progress_bar("Replaying") as progress:
            await deployment.projections.rebuild(lambda done: progress(done, size))
    report(
        {"database": moved.place, "ledgerSize": moved.size, "root": moved.root.hex()},
        f"Moved {moved.size:,} entries to {moved.place}, with the same root: {moved.root.hex()}\n"
        f"{data / FILE_NAME} now names that database. The SQLite files in {data} can no longer "
        "be written to. Delete them once PostgreSQL is backed up.",
        json=json,
    )
