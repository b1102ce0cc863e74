"""What keeps the first release from an upgraded ledger, on either kind of database."""

import pytest

from ledger.errors import StorageError
from ledger.events.core import RulesAdopted
from ledger.events.payments import PaymentAuthorized
from ledger.storage.schema import shut_out_first_release
from tests.deployments import OFFER
from tests.projections.histories import GOOD, URL
from tests.purchases import PAYER


async def test_it_takes_effect_at_an_adoption_and_spares_the_new_shapes(deployment, clock):
    ledger, old = deployment.ledger, PaymentAuthorized(URL, "0x01", clock(), PAYER, OFFER, 0, 2)
    for _ in range(2):  # as when two commands begin together
        async with ledger.database.write() as transaction:
            await shut_out_first_release(transaction)
    await ledger.append(old)
    await ledger.append(RulesAdopted(2))
    with pytest.raises(StorageError, match="Upgrade Probelog"):
        await ledger.append(old)
    await ledger.append(*GOOD.events(URL, clock()))
