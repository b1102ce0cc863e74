"""Makes a named list in the ledger equal to what was loaded."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ledger.entries import Entry
from ledger.errors import ProbelogError
from ledger.events.base import Event
from ledger.events.blocklists import SanctionsChanged
from ledger.storage.log import Ledger
from projections.folds.blocklist import BLOCKLIST
from projections.store.view import View

ADDRESSES_PER_EVENT = 250


class Change(NamedTuple):
    name: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    held: int  # before it
    ledger_size: int


async def sanctions_lists(view: View) -> dict[str, set[str]]:
    lists = defaultdict(set)
    for address, blocked in (await view.scan(BLOCKLIST)).items():
        for name, _ in blocked.sanctions:
            lists[name].add(address)
    return dict(sorted(lists.items()))


async def change_to(view: View, name: str, addresses: set[str]) -> Change:
    held = (await sanctions_lists(view)).get(name, set())
    added, removed = tuple(sorted(addresses - held)), tuple(sorted(held - addresses))
    return Change(name, added, removed, len(held), view.size)


async def append_change(ledger: Ledger, change: Change, file_digest: str) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> Sequence[Event]:
        if unseen:
            raise ProbelogError("Another load changed the lists meanwhile. Run this one again.")
        starts = range(0, max(len(change.added), len(change.removed)), ADDRESSES_PER_EVENT)
        parts = [slice(start, start + ADDRESSES_PER_EVENT) for start in starts]
        return [
            SanctionsChanged(change.name, file_digest, change.added[part], change.removed[part])
            for part in parts
        ]

    await ledger.append_if(decide, types=[SanctionsChanged], since=change.ledger_size)
