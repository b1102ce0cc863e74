import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from api.selling.sales import SalesBook
from probelog.deployment import Deployment
from probelog.network import open_operator_client


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    settings = deployment.settings.selling
    if not (settings.pay_to and settings.facilitator_url):
        yield {"till": None}
        return

    from api.selling.coinbase import coinbase_auth
    from api.selling.facilitator import Facilitator
    from api.selling.till import X402Till

    book = await SalesBook.open(deployment.private, deployment.ledger)
    async with open_operator_client(deployment) as client:
        if auth := coinbase_auth(os.environ, deployment.ledger.clock):
            client.auth = auth
        facilitator = Facilitator(settings.facilitator_url, client)
        yield {"till": X402Till(settings.pay_to, facilitator, book)}
