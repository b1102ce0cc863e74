"""Seals finished days and moves their proofs on. What fails is tried again by the next run."""

from collections import Counter

import structlog
from msgspec import Struct

from anchoring.blocks import work_floor
from anchoring.calendars import Calendars
from anchoring.headers import open_headers
from anchoring.sealing import seal_days
from anchoring.stamping import Stamping
from ledger.errors import UsageError
from ledger.events.anchors import AnchorConfirmed, AnchorSubmitted, AnchorVerified
from probelog.deployment import Deployment
from probelog.network import open_operator_client
from projections.folds.digests import DIGESTS, Status


class Anchored(Struct, frozen=True):
    sealed: list[str]
    submitted: int  # proofs, as are the next two
    confirmed: int
    verified: int
    days: dict[Status, int]  # all sealed days
    problems: list[str]


async def anchor_days(deployment: Deployment) -> Anchored:
    ledger, settings = deployment.ledger, deployment.settings.anchoring
    sealed = await seal_days(ledger, deployment.notary)
    async with deployment.projections.current() as view:
        days = list((await view.scan(DIGESTS)).values())
    floor, problems = work_floor(settings.min_work_bits, simulated=ledger.created.sandbox), []
    async with open_operator_client(deployment) as client:
        headers = None
        try:
            if place := settings.bitcoin:
                headers = open_headers(place, client, settings.timeout_seconds, deployment.folder)
        except UsageError as error:  # no reason to leave a day without a timestamp
            problems.append(f"[anchoring] bitcoin: {error}")
        stamping = Stamping(ledger, view.size, Calendars(client, settings), headers, floor)
        await stamping.run(days)
    for problem, held in sorted(stamping.problems.items()):
        more = f" and {len(held) - 1} more" if held[1:] else ""
        problems.append(f"{problem} The day {held[0]}{more} will be tried again.")
    for problem in problems:
        structlog.get_logger().warning("anchoring_held_up", reason=problem)
    async with deployment.projections.current() as view:
        statuses = Counter(day.status for day in (await view.scan(DIGESTS)).values())
    done = stamping.appended
    return Anchored(
        sealed,
        done[AnchorSubmitted],
        done[AnchorConfirmed],
        done[AnchorVerified],
        dict(statuses),
        problems,
    )
