"""Finds each authorization's fate on chain, by its nonce, whatever the seller said."""

from contextlib import suppress

from ledger.clock import Clock
from ledger.days import SECOND_MS
from ledger.events.base import Fault
from ledger.events.payments import (
    Cause,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentSettled,
    PaymentUsed,
)
from probers.chain.balances import balances
from probers.chain.errors import CallRefused, ChainUnreadable
from probers.chain.nonces import Authorization, Use, follow, signing_block
from probers.chain.reader import ChainReader
from probers.chain.shapes import Block
from projections.folds.spending import Open

FACILITATOR_MARGIN_S = 6
"""The official facilitators decline an authorization that has less than this left."""

ANSWER_GRACE_S = 60
"""Past the expiry, how long a living buyer may take to record its answer."""

FEW_QUERIES = 8
BALANCE_SAMPLES = 16
TIMELY_S = 600
"""Past the expiry, how long we seek evidence that the wallet could pay, before taking the blame."""

Fate = PaymentSettled | PaymentUsed | PaymentExpired


def authorization_of(signed: PaymentAuthorized, claimed_tx: str | None = None) -> Authorization:
    when = (signed.observed_at // SECOND_MS, signed.valid_before, signed.block_number)
    return Authorization(signed.payer.lower(), signed.nonce.lower(), *when, claimed_tx)


class Reconciler:
    """Sees the chain up to one block at the configured depth. What is unknown stays open."""

    def __init__(self, chain: ChainReader, confirmed: Block, clock: Clock) -> None:
        self._chain, self._confirmed, self._clock = chain, confirmed, clock

    async def fate(self, purchase: Open) -> Fate | None:
        signed, answer, block = purchase.authorized, purchase.answered, self._confirmed
        sought = authorization_of(signed, answer.claimed_tx if answer else None)
        found = await follow(self._chain, sought, block)
        step = (signed.url, signed.nonce, self._clock())
        if isinstance(found, Use) and found.paid:
            where = (found.tx_hash, found.block.number, found.block.time)
            return PaymentSettled(*step, *where, str(found.paid.amount))
        if found == "untraced":
            # Only a holder of our key could have canceled it, or spent it on other terms.
            return PaymentUsed(*step, block.number, block.time, signed.offer.amount)
        expiry = signed.valid_before + (0 if answer else ANSWER_GRACE_S)
        if found == "too_recent" or block.time < expiry:
            return None
        canceled = found != "unused"
        try:
            cause = "canceled" if canceled else await self._lack_of_funds(purchase)
        except ChainUnreadable:
            if block.time < signed.valid_before + TIMELY_S:
                return None
            cause = "balance_unknown"
        cause = cause or ("shortened" if _cut_short(purchase) else None)
        fault: Fault | None = "prober" if cause else None
        return PaymentExpiredV2(*step, block.number, block.time, fault, canceled, cause)

    async def trace(self, purchase: Open) -> PaymentSettled | PaymentExpired | None:
        """What follows a `payment.used`, if its transaction can be found now."""
        fate = await self.fate(purchase)
        if isinstance(fate, PaymentExpired):
            return fate if fate.canceled else None
        return fate if isinstance(fate, PaymentSettled) else None

    def lost_answer(self, purchase: Open) -> PaymentAnsweredV2 | None:
        """The answer of a purchase whose buyer died before it could record one."""
        signed = purchase.authorized
        if purchase.answered or self._confirmed.time < signed.valid_before + ANSWER_GRACE_S:
            return None
        step = (signed.url, signed.nonce, self._clock())
        return PaymentAnsweredV2(*step, error="interrupted", fault="prober", cause="crash")

    async def _lack_of_funds(self, purchase: Open) -> Cause | None:
        """None only on evidence that the wallet could pay, so no seller is blamed on a guess."""
        if (balance := await self._balance_while_valid(purchase)) is None:
            return "balance_unknown"
        return "empty_wallet" if balance < purchase.amount else None

    async def _balance_while_valid(self, purchase: Open) -> int | None:
        """The lowest, by the best evidence that there is."""
        chain, now, signed = self._chain, self._confirmed, purchase.authorized
        with suppress(CallRefused):
            first = await signing_block(chain, authorization_of(signed), now)
            last = max(first, (await chain.block_before(signed.valid_before, now)).number)
            # Anyone can flood our wallet with transfers, so no failure of logs holds a payment up.
            ways = [(self._lowest, ChainUnreadable), (self._lowest_sampled, CallRefused)]
            cheap = now.number - first < FEW_QUERIES * await chain.log_blocks()
            for lowest, failure in ways if cheap else reversed(ways):
                with suppress(failure):
                    return await lowest(signed.payer, first, last)
        timely = now.time < signed.valid_before + TIMELY_S
        return await chain.usdc_balance(signed.payer) if timely else None

    async def _lowest(self, wallet: str, first: int, last: int) -> int:
        """The lowest balance in these blocks, which needs no old state."""
        now = max(last, (await self._chain.head()).number)
        return min(await balances(self._chain, wallet, first, last, now))

    async def _lowest_sampled(self, wallet: str, first: int, last: int) -> int:
        """The lowest balance at evenly spaced blocks, which needs no logs."""
        steps = range(1, BALANCE_SAMPLES + 1)
        numbers = {first + (last - first) * step // BALANCE_SAMPLES for step in steps}
        return min([await self._chain.usdc_balance(wallet, n) for n in sorted(numbers)])


def _cut_short(purchase: Open) -> bool:
    """We allowed less time than the seller asked for, and that time ran out."""
    signed, answer = purchase.authorized, purchase.answered
    if not (signed.shortened and answer):
        return False
    left_s = signed.valid_before - answer.observed_at // SECOND_MS
    return left_s < FACILITATOR_MARGIN_S or answer.error == "timeout"
