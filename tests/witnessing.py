"""A deployment with the sandbox's witnesses, and second histories signed with its real keys."""

import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import groupby
from types import SimpleNamespace

from anchoring.exporting import export_log
from ledger.events.core import HostExcluded
from ledger.storage.log import Ledger
from probelog.databases import open_database
from probelog.deployment import open_deployment
from probelog.jobs.witness import witness_checkpoint
from probelog.settings import load_settings
from sandbox.witness import open_witness
from tests.deployments import new_deployment


async def grow(deployment, count=1, word="honest"):
    await deployment.ledger.append(*[HostExcluded("other.test", word)] * count)
    return await deployment.ledger.size()


async def export(deployment, folder):
    opened = deployment.ledger, deployment.notary, deployment.projections
    await export_log(folder, *opened, private=deployment.private)
    return folder


class Witnessed(SimpleNamespace):
    async def cosign(self):
        return await witness_checkpoint(self.deployment)


@asynccontextmanager
async def open_witnessed(folder, more_settings=""):
    """Three witnesses that trust the log, so the quorum is two."""
    async with AsyncExitStack() as stack:
        witnesses = [await stack.enter_async_context(open_witness(f"w{n}.test")) for n in range(3)]
        named = ", ".join(f'{{ url = "{w.url}", key = "{w.vkey}" }}' for w in witnesses)
        settings = f"[witnessing]\nwitnesses = [{named}]\n{more_settings}"
        deployment = await stack.enter_async_context(new_deployment(folder, settings))
        for witness in witnesses:
            witness.trust(deployment.ledger.created.log_key)
        yield Witnessed(
            deployment=deployment, witnesses=witnesses, keys=[w.vkey for w in witnesses]
        )


@asynccontextmanager
async def open_twin(deployment, folder):
    """The same keys, settings and entries so far, as a restored backup has. It then goes apart."""
    shutil.copytree(deployment.folder / "keys", folder / "keys")
    settings = (deployment.folder / "probelog.toml").read_text().partition("[storage]")[0]
    (folder / "probelog.toml").write_text(settings)
    entries = [entry async for entry in deployment.ledger.entries(0)]
    now = entries[0].at
    database = await open_database(folder, load_settings(folder).storage, "ledger")
    await Ledger.create(database, *(entry.event for entry in entries[:2]), clock=lambda: now)
    await database.close()
    async with open_deployment(folder, clock=lambda: now) as twin:
        for now, same in groupby(entries[2:], lambda entry: entry.at):  # noqa: B007
            await twin.ledger.append(*(entry.event for entry in same))
        assert await twin.notary.head() == await deployment.notary.head()
        yield twin
