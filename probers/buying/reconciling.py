"""Finds each authorization's fate on chain, by its nonce, whatever the seller said."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence

from ledger.clock import Clock
from ledger.days import SECOND_MS
from ledger.events.payments import PaymentAnswered, PaymentExpired, PaymentSettled
from probers.chain.reader import ChainReader
from probers.chain.settlements import (
    AUTHORIZATION_CANCELED,
    AUTHORIZATION_USED,
    TRANSFER,
    settlements_in,
    topic_of,
)
from probers.chain.shapes import Block, Log
from projections.folds.spending import Open
from projections.rules.networks import BASE_USDC

REORGANISED_BLOCKS = 300
"""A replaced branch can hold a payment below the height at which it was signed."""

FACILITATOR_MARGIN_S = 6
"""The official facilitators decline an authorization that has less than this left."""

CLOCK_ERROR_S = 600
ANSWER_GRACE_S = 60
"""Past the expiry, how long a living buyer may take to record its answer."""

Finding = PaymentSettled | PaymentExpired | PaymentAnswered


class Reconciler:
    """Sees the chain up to one block at the configured depth. What is unknown stays open."""

    def __init__(self, chain: ChainReader, confirmed: Block, clock: Clock) -> None:
        self._chain, self._confirmed, self._clock = chain, confirmed, clock

    async def findings(self, purchases: Sequence[Open]) -> AsyncIterator[Finding]:
        """For the purchases of one wallet."""
        if unresolved := [purchase for purchase in purchases if not purchase.resolved]:
            first = await self._first_block(min(unresolved, key=lambda purchase: purchase.seq))
            spent = await self._spent_nonces(unresolved, first)
            for purchase in unresolved:
                log = spent.get(purchase.authorized.nonce)
                if log and log.topics[0].lower() == AUTHORIZATION_USED:
                    fate: Finding | None = await self._settled(purchase, log)
                else:
                    fate = await self._expired(purchase, canceled=log is not None)
                if fate:
                    yield fate
        for purchase in purchases:
            signed = purchase.authorized
            if not purchase.answered and self._passed(signed.valid_before + ANSWER_GRACE_S):
                lost = PaymentAnswered(
                    signed.url, signed.nonce, self._clock(), error="interrupted", fault="prober"
                )
                yield lost

    async def _spent_nonces(self, purchases: Sequence[Open], first: int) -> dict[str, Log]:
        last = self._confirmed.number
        if last - first >= self._chain.settings.max_log_blocks:
            expiry = max(purchase.authorized.valid_before for purchase in purchases)
            last = min(last, (await self._chain.block_before(expiry, first)).number)
        payer = topic_of(purchases[0].authorized.payer)
        topics = [[AUTHORIZATION_USED, AUTHORIZATION_CANCELED], payer]
        logs = self._chain.logs(BASE_USDC, topics, first, last)
        return {log.topics[-1].lower(): log async for log in logs}

    async def _settled(self, purchase: Open, used: Log) -> PaymentSettled | None:
        signed, receipt = purchase.authorized, await self._chain.receipt(used.tx_hash)
        if receipt is None or receipt.block_number > self._confirmed.number:
            return None  # reorganised since the logs were read
        for paid in settlements_in(receipt):
            if (paid.payer, paid.nonce) == (signed.payer, signed.nonce):
                block = await self._chain.block(paid.block_number)
                where = (paid.tx_hash, block.number, block.time)
                return PaymentSettled(
                    signed.url, signed.nonce, self._clock(), *where, str(paid.amount)
                )
        return None

    async def _expired(self, purchase: Open, *, canceled: bool) -> PaymentExpired | None:
        signed, block = purchase.authorized, self._confirmed
        if not self._passed(signed.valid_before + (0 if purchase.answered else ANSWER_GRACE_S)):
            return None
        # A provider's log index can lag, so the absence of a log proves nothing. State does.
        if not canceled and await self._chain.nonce_is_spent(
            signed.payer, signed.nonce, block.number
        ):
            canceled = await self._canceled_late(purchase)
            if not canceled:
                return None
        ours = (
            canceled
            or _cut_short(purchase)
            or await self._lowest_balance(purchase) < purchase.amount
        )
        return PaymentExpired(
            signed.url,
            signed.nonce,
            self._clock(),
            block.number,
            block.time,
            fault="prober" if ours else None,
            canceled=canceled,
        )

    async def _canceled_late(self, purchase: Open) -> bool:
        """Unlike a use, a cancellation can come after the expiry."""
        signed, first = purchase.authorized, await self._first_block(purchase)
        topics = [AUTHORIZATION_CANCELED, topic_of(signed.payer), signed.nonce]
        logs = self._chain.logs(BASE_USDC, topics, first, self._confirmed.number)
        return bool([log async for log in logs])

    async def _lowest_balance(self, purchase: Open) -> int:
        """While the authorization was valid. Undoing transfers needs no archive node."""
        signed, now = purchase.authorized, self._confirmed.number
        first = min(signed.block_number or await self._first_block(purchase), now)
        last = (await self._chain.block_before(signed.valid_before, first)).number
        wallet, gains = topic_of(signed.payer), Counter[int]()
        for sign, topics in ((-1, [TRANSFER, wallet]), (1, [TRANSFER, None, wallet])):
            async for log in self._chain.logs(BASE_USDC, topics, first + 1, now):
                gains[log.block_number] += sign * int(log.data, 16)
        balance = await self._chain.usdc_balance(signed.payer, now)
        during = []
        for number in sorted(gains, reverse=True):
            if number <= last:
                during.append(balance)
            balance -= gains[number]
        return min([balance, *during])

    async def _first_block(self, purchase: Open) -> int:
        if (signed_at := purchase.authorized.block_number) is None:
            return (await self._chain.block_before(purchase.at // SECOND_MS - CLOCK_ERROR_S)).number
        return max(0, signed_at - REORGANISED_BLOCKS)

    def _passed(self, time: int) -> bool:
        return self._confirmed.time >= time


def _cut_short(purchase: Open) -> bool:
    """We allowed less time than the seller asked for, and that time ran out."""
    signed, answer = purchase.authorized, purchase.answered
    if not (signed.shortened and answer):
        return False
    left_s = signed.valid_before - answer.observed_at // SECOND_MS
    return left_s < FACILITATOR_MARGIN_S or answer.error == "timeout"
