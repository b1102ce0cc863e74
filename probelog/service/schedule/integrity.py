"""Reading the whole ledger again, so that damage is found while a backup still predates it."""

from ledger.storage.integrity import check_ledger, known_damage
from probelog.deployment import Deployment
from probelog.service.job import Job, Standing

TIME_SHARE = 0.2  # it runs at each start, for minutes on a large ledger, and a sweep may be due


async def _standing(deployment: Deployment) -> Standing:
    damage = await known_damage(deployment.ledger.database)
    return Standing(overdue=[damage] if damage else [])


INTEGRITY = Job(
    "integrity",
    lambda deployment: check_ledger(deployment.ledger.database, time_share=TIME_SHARE),
    poll_s=6 * 3600,
    standing=_standing,
)
