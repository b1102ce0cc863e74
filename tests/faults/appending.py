"""Appends each URL that it reads, and prints "stored" or the error. Takes a data folder."""

import asyncio
import sys
from pathlib import Path

from ledger.errors import ProbelogError
from ledger.storage.log import Ledger
from probelog.databases import open_database
from probelog.settings import load_settings
from tests.deployments import listed


async def main(folder):
    ledger = await Ledger.open(await open_database(folder, load_settings(folder).storage, "ledger"))
    while url := (await asyncio.to_thread(sys.stdin.readline)).strip():
        try:
            await ledger.append(listed(url))
            print("stored", flush=True)
        except ProbelogError as error:
            print(error, flush=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
