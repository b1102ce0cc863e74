"""For check 7: what an EVM chain shows of one of our authorizations."""

from contextlib import suppress
from typing import Self, cast

import httpx

from ledger.days import SECOND_MS
from ledger.events.payments import (
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentUsed,
)
from ledger.events.tokens import BASE_TOKEN, Network
from probelog.audit.chain_facts import MAX_LEAD_S, ORDINARY_LEAD_S, Past, Untrue
from probelog.audit.chains import ChainAudit, Recorded
from probers.buying.chains import Chain
from probers.buying.evm import EvmChain, authorization_of
from probers.buying.reconciling import TIMELY_S
from probers.buying.stops import MAX_CLOCK_AHEAD_S, MAX_CLOCK_BEHIND_S
from probers.chain.errors import ChainUnreadable, NoHistory, WrongChain
from probers.chain.nonces import (
    MARGIN_S,
    Authorization,
    Use,
    find_use,
    known_receipt,
    signing_block,
    use_in,
)
from probers.chain.reader import ChainReader, open_chain
from probers.chain.settings import RpcSettings
from probers.chain.shapes import Block, Quantity, is_word

CLOCK_SLACK_S = 60
"""Added to how far the buyer lets its clock be from the chain's, since signing takes time."""


class EvmAudit(ChainAudit):
    def __init__(self, past: Past) -> None:
        self.past, self.head = past, past.head

    @staticmethod
    async def network_of(url: str, transport: httpx.AsyncBaseTransport | None) -> Network:
        async with open_chain(RpcSettings(url), transport) as reader:
            with suppress(WrongChain):  # than Base; the provider has learnt which
                await reader.read("eth_chainId", [], Quantity)
        return Network(f"eip155:{reader.providers[0].chain_id}")

    @classmethod
    async def begin(cls, chain: Chain) -> Self:
        evm, token = cast(EvmChain, chain), chain.token
        evm.reader = reader = evm.reader.patient()
        if token != BASE_TOKEN:
            [decimals] = await reader.call(token.asset, "decimals()", returns=["uint8"])
            if decimals != token.decimals:
                raise Untrue(f"its token has {decimals} decimals, not {token.decimals}.")
        return cls(Past(reader, await reader.head(highest=True), chain.network))

    async def check_signing(self, signed: PaymentAuthorized, at_s: int) -> None:
        """Since the second shape, the buyer signs only while its clock agrees with the head."""
        await self.past.check_block(signed.block_number, signed.block_time, at_s)
        if isinstance(signed, PaymentAuthorizedV2) and signed.block_time is not None:
            ahead_s = signed.observed_at // SECOND_MS - signed.block_time
            if max(ahead_s - MAX_CLOCK_AHEAD_S, -ahead_s - MAX_CLOCK_BEHIND_S) > CLOCK_SLACK_S:
                where = f"its block on {self.past.title}"
                raise Untrue(f"its time is {abs(ahead_s):,} seconds from that of {where}.")

    async def use_of(self, payment: Recorded) -> Use | None:
        past, fate, sought = self.past, payment.fate, _sought(payment)
        if isinstance(fate, PaymentExpired) and fate.block_time < sought.valid_before:
            raise Untrue("it records an expiry while the authorization was still valid.")
        use = await _use_on_chain(past.chain, past.head, payment, sought)
        if not isinstance(fate, PaymentExpired) and (problem := _untimely(payment.signed, use)):
            raise Untrue(problem)
        return use

    async def check_details(self, payment: Recorded) -> None:
        if isinstance(fate := payment.fate, PaymentUsed | PaymentExpired):
            await self.past.check_block(fate.block_number, fate.block_time, payment.at // SECOND_MS)
        if isinstance(fate, PaymentExpired) and payment.signed and not fate.canceled:
            await _check_funds(self.past, payment.signed, fate)

    async def refresh(self) -> None:
        past = self.past
        past.head = max(past.head, await past.chain.head(), key=lambda block: block.number)


def _untimely(signed: PaymentAuthorized | None, use: Use | None) -> str | None:
    """A token takes an authorization only before its expiry, and none before it is signed."""
    if not (signed and use and use.paid):
        return None
    if use.block.time >= signed.valid_before:
        return f"{use.tx_hash} paid it after the expiry that its authorization records."
    dated = signed.observed_at // SECOND_MS - MAX_CLOCK_AHEAD_S
    earliest = signed.block_time or (dated if isinstance(signed, PaymentAuthorizedV2) else 0)
    if use.block.time < earliest - MARGIN_S:
        return f"{use.tx_hash} paid it long before the time that its authorization records."
    return None


async def _check_funds(past: Past, signed: PaymentAuthorized, fate: PaymentExpired) -> None:
    """Our wallet may be blamed only if it was ever short, and the seller not if it always was."""
    if isinstance(fate, PaymentExpiredV2) and fate.cause:
        blames_wallet = fate.cause == "empty_wallet"
    else:  # the first shape names no cause, and a validity that we shortened is another
        blames_wallet = fate.fault == "prober" and not signed.shortened
    if fate.fault == "prober" and not blames_wallet:
        return
    price = int(signed.offer.amount)
    first = await signing_block(past.chain, authorization_of(signed), past.head)
    with suppress(NoHistory):
        if (await past.chain.usdc_balance(signed.payer, first) < price) == blames_wallet:
            return
    # With no better evidence, a timely reconciler goes by the balance of its own moment.
    timely = fate.block_time < signed.valid_before + TIMELY_S
    end_s = fate.observed_at // SECOND_MS + CLOCK_SLACK_S if timely else signed.valid_before
    last = await past.number_at(min(max(end_s, signed.valid_before), fate.block_time + TIMELY_S))
    held = await past.balances(signed.payer, first, max(first, last))
    if blames_wallet and min(held) >= price:
        raise Untrue(
            f"it blames our wallet, which held at least {min(held)} atomic units throughout."
        )
    if not blames_wallet and max(held) < price:
        raise Untrue(
            f"it blames the seller, though our wallet never held over {max(held)} atomic units."
        )


def _sought(payment: Recorded) -> Authorization:
    if payment.signed:
        return authorization_of(payment.signed, payment.listed_tx)
    nonce, at_s = payment.fate.nonce.lower(), payment.at // SECOND_MS
    return Authorization(payment.payer, nonce, at_s, at_s, claimed_tx=payment.listed_tx)


async def _use_on_chain(
    chain: ChainReader, head: Block, payment: Recorded, sought: Authorization
) -> Use | None:
    """None where the nonce is unspent. Raises CallRefused where its transaction cannot be found."""
    fate, tx_hash = payment.fate, payment.tx_hash
    if tx_hash and is_word(tx_hash) and (receipt := await known_receipt(chain, tx_hash)):
        if use := await use_in(chain, sought, receipt):
            return use
        raise Untrue(f"the payment that it records never happened in transaction {tx_hash}.")
    if _is_behind(head, payment) and _is_behind(head := await chain.head(highest=True), payment):
        raise ChainUnreadable(
            f"The RPC has not reached the time of entry {payment.seq}. Try again."
        )
    if not await chain.nonce_is_spent(sought.payer, sought.nonce, head.number):
        if isinstance(fate, PaymentExpired) and head.time < sought.valid_before:
            raise ChainUnreadable(f"The RPC has not reached the expiry in entry {payment.seq}.")
        return None
    if use := await find_use(chain, sought, head):
        return use
    raise NoHistory(
        f"The nonce of entry {payment.seq} is spent, and the RPC cannot show by which transaction. "
        "Give one with full history."
    )


def _is_behind(head: Block, payment: Recorded) -> bool:
    """Whether the entry could be true of a block past the head."""
    fate, at_s = payment.fate, payment.at // SECOND_MS
    if fate.block_number is None or fate.block_time is None:
        return head.time < at_s - ORDINARY_LEAD_S
    return head.number < fate.block_number and head.time <= min(fate.block_time, at_s + MAX_LEAD_S)
