"""Finds on chain the sales whose settlement we never heard of, or could not record."""

from api.selling.sales import KEPT_MS, Sale, SalesBook, open_sales
from ledger.days import SECOND_MS
from probelog.deployment import Deployment
from probers.buying.reconciling import CLOCK_ERROR_S
from probers.chain.reader import ChainReader, open_chain
from probers.chain.settlements import (
    AUTHORIZATION_CANCELED,
    AUTHORIZATION_USED,
    settlements_in,
    topic_of,
)
from probers.chain.shapes import Block
from projections.rules.networks import BASE_USDC


async def reconcile_sales(deployment: Deployment) -> None:
    """Raises ChainUnreadable. What is unknown stays open."""
    book = await SalesBook.open(deployment.private, deployment.ledger)
    async with open_chain(deployment.settings.chain, deployment.transport) as chain:
        confirmed = await chain.confirmed()
        for sale in await open_sales(deployment.private):
            given_up = min(sale.valid_before, (sale.begun_at + KEPT_MS) // SECOND_MS)
            if await chain.nonce_is_spent(sale.payer, sale.nonce, confirmed.number):
                await _follow_nonce(chain, confirmed, book, sale)
            elif confirmed.time >= given_up:
                await book.close(sale)


async def _follow_nonce(chain: ChainReader, confirmed: Block, book: SalesBook, sale: Sale) -> None:
    first = await chain.block_before(sale.begun_at // SECOND_MS - CLOCK_ERROR_S)
    topics = [[AUTHORIZATION_USED, AUTHORIZATION_CANCELED], topic_of(sale.payer), sale.nonce]
    async for log in chain.logs(BASE_USDC, topics, first.number, confirmed.number):
        if (receipt := await chain.receipt(log.tx_hash)) is None:
            continue  # reorganised since the logs were read
        paid = {(s.payer, s.nonce, s.pay_to, str(s.amount)) for s in settlements_in(receipt)}
        if (sale.payer, sale.nonce, sale.pay_to, sale.amount) in paid:
            await book.record(sale, log.tx_hash.lower())
        else:  # the buyer canceled the nonce, or spent it on something else
            await book.close(sale)
