import asyncio
import shutil
from types import SimpleNamespace

import pytest

from tests.anchoring.anchored import open_site
from tests.api.clients import api_client
from tests.probelog.audit.histories import live_three_days


@pytest.fixture(scope="package")
def honest(tmp_path_factory):
    """An export that no test changes, with what an auditor and its operator would hold."""
    top = tmp_path_factory.mktemp("honest")

    async def build():
        async with open_site(top / "data") as site:
            await live_three_days(site)
            await site.export(top / "log")
            async with api_client(site.deployment) as client:
                cards = (await client.get("/rankings/paid")).json()
            return SimpleNamespace(
                log=top / "log",
                key=site.ledger.created.log_key,
                signer=site.deployment.notary.signer,
                scorecard_key=site.deployment.keys.scorecard,
                headers=str(site.bitcoin.write_headers(top / "headers.json")),
                cards=cards,
            )

    return asyncio.run(build())


@pytest.fixture
def log(honest, tmp_path):
    return shutil.copytree(honest.log, tmp_path / "log")
