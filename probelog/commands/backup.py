from pathlib import Path

from probelog.deployment import open_deployment
from probelog.recovery.backups import back_up
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def backup(folder: Path, /, *, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Copy the ledger, private data, keys and settings, and check the copy. The service may run.

    Parameters
    ----------
    folder
        A new folder. It will hold the signing keys, so keep it secret.
    """
    async with open_deployment(data) as deployment:
        head = await back_up(deployment, folder)
    report(
        {"folder": str(folder), "ledgerSize": head.size, "root": head.root.hex()},
        f"{folder} holds {head.size:,} entries, with the root {head.root.hex()}\n"
        "It holds the signing keys too, so keep it secret.",
        json=json,
    )
