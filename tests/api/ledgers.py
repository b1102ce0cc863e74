"""Evidence for the routes to serve."""

from ledger.days import DAY_MS, day_of
from ledger.events.anchors import DaySealed


async def end_day(deployment, clock):
    """Moves the clock on a day, and seals the one that it leaves."""
    day, head = day_of(clock()), await deployment.notary.head()
    clock.advance(DAY_MS)
    checkpoint = await deployment.notary.checkpoint()
    await deployment.ledger.append(DaySealed(day, head.size, head.root.hex(), {}, checkpoint))
    return day
