"""One look of `audit --follow`. Each is a new auditor, so all that it knows was on disk."""

from probelog.audit import monitor
from probelog.audit.run import Options, open_auditor


async def look(place, state, key=None, **options):
    async with open_auditor(str(place), Options(key=key, state=state, **options)) as auditor:
        return await monitor.look(auditor)
