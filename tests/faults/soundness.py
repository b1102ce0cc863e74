"""How many cases a fault test runs, and how it ends."""

import os

from anchoring.exporting import export_log
from ledger.events.catalog import EndpointListed
from ledger.storage.integrity import check_ledger
from probelog.audit.run import Options, audit_log


def sliced(*cases):
    """All of them under `make faults`, and the first in `make test`."""
    return cases if "TEST_KILLS" in os.environ else cases[:1]


async def audited_urls(deployment):
    """What the ledger lists, in order and with any repeats, once it has passed an audit."""
    ledger, export = deployment.ledger, deployment.folder / "export"
    await check_ledger(ledger.database)
    await export_log(export, ledger, deployment.notary, deployment.projections)
    found = await audit_log(export, Options(key=ledger.created.log_key))
    assert found.exit_code == 0, found.text
    return [entry.event.url async for entry in ledger.entries(types=[EndpointListed])]
