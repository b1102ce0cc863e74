"""Resolves open payments on chain. It needs no wallet key, and covers earlier wallets too."""

from collections import Counter, defaultdict

from msgspec import Struct

from ledger.events.payments import PaymentAnswered, PaymentExpired, PaymentSettled
from probelog.deployment import Deployment
from probers.buying.records import record_once
from projections.answers.spending import read_spending
from projections.folds.spending import Open


class Reconciled(Struct, frozen=True):
    settled: int = 0
    expired: int = 0
    interrupted: int = 0  # the buyer died before it could record an answer
    pending: int = 0


async def reconcile_payments(deployment: Deployment) -> Reconciled:
    """Raises ChainUnreadable, keeping what it found before. The rest stays pending."""
    async with deployment.projections.current() as view:
        spending, since = await read_spending(view), view.size
    if not spending.open:
        return Reconciled()

    # web3 takes seconds to import, and most runs have nothing to resolve.
    from probers.buying.reconciling import Reconciler
    from probers.chain.reader import open_chain

    by_wallet: dict[str, list[Open]] = defaultdict(list)
    for purchase in spending.open:
        by_wallet[purchase.authorized.payer].append(purchase)
    found = Counter[type]()
    async with open_chain(deployment.settings.chain, deployment.transport) as chain:
        reconciler = Reconciler(chain, await chain.confirmed(), deployment.ledger.clock)
        for purchases in by_wallet.values():
            async for finding in reconciler.findings(purchases):
                found[type(finding)] += await record_once(deployment.ledger, finding, since)
    async with deployment.projections.current() as view:
        pending = sum(not purchase.resolved for purchase in (await read_spending(view)).open)
    return Reconciled(found[PaymentSettled], found[PaymentExpired], found[PaymentAnswered], pending)
