"""Appends the operator's labels, and scores the labelled addresses as for a customer."""

from collections.abc import Callable, Sequence
from typing import Literal

from ledger.events.outcomes import AddressBenchmarked, AddressLabelled
from ledger.events.wallets import Subject
from probelog.counterparties import open_scorer
from probelog.deployment import Deployment
from projections.folds.outcomes import LABELS
from projections.rules.networks import BASE

Kind = Literal["payee", "wallet"]


async def load_labels(deployment: Deployment, labels: Sequence[AddressLabelled]) -> int:
    """These become the whole set. Returns how many addresses were added, changed or removed."""
    async with deployment.projections.current() as view:
        held = await view.scan(LABELS)
    standing = {AddressLabelled(address, one.label, one.category) for address, one in held.items()}
    gone = sorted(held.keys() - {one.address for one in labels})
    events = [one for one in labels if one not in standing]
    events += [AddressLabelled(address, None) for address in gone]
    if events:
        await deployment.ledger.append(*events)
    return len(events)


async def score_labels(
    deployment: Deployment, kind: Kind, progress: Callable[[int, int], None] | None = None
) -> None:
    """One at a time, since an explorer's rate limit would degrade a crowd."""
    async with deployment.projections.current() as view:
        addresses = list(await view.scan(LABELS))
    async with open_scorer(deployment) as scorer:
        for done, address in enumerate(addresses, 1):
            size = (await deployment.projections.catch_up()).size
            scored = await scorer.score(
                Subject(kind, BASE, address), fresh=True, despite_lists=True
            )
            caused = scored.seq >= size
            await deployment.ledger.append(AddressBenchmarked(address, kind, scored.seq, caused))
            if progress:
                progress(done, len(addresses))
