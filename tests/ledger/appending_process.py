"""Appends until it is killed, and prints each event's name once its append has returned."""

import asyncio
import itertools
import sys
from pathlib import Path

from ledger.events.core import HostExcluded, HostIncluded
from probelog.deployment import open_deployment


async def append_for_ever(ledger, caller):
    for number in itertools.count():
        appended = await ledger.append(HostExcluded(f"{caller}-{number}", ""))
        print(appended.seq, f"{caller}-{number}", flush=True)


async def take_tickets(ledger, name, limit):
    def take(_, taken):
        return [HostIncluded(name, "")] if len(taken) < limit else []

    print("ready", flush=True)
    sys.stdin.readline()
    attempts = [ledger.append_if(take, types=[HostIncluded], since=0) for _ in range(limit)]
    print(sum(len(appended.seqs) for appended in await asyncio.gather(*attempts)))


async def main(folder, name, limit=None):
    async with open_deployment(Path(folder)) as deployment:
        if limit:
            await take_tickets(deployment.ledger, name, int(limit))
        else:
            callers = [append_for_ever(deployment.ledger, f"{name}{n}") for n in range(8)]
            await asyncio.gather(*callers)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
