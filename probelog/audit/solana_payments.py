"""For check 7: what Solana shows of one of our payments."""

from typing import Self, cast

import httpx

from ledger.days import SECOND_MS
from ledger.events.payments import (
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentExpiredV2,
)
from ledger.events.tokens import Network
from probelog.audit.chain_facts import MAX_LEAD_S, Untrue
from probelog.audit.chains import ChainAudit, Recorded
from probers.buying.chains import Chain
from probers.chain.errors import NotReached
from probers.chain.nonces import Use
from probers.chain.reader import open_chain
from probers.chain.settings import RpcSettings
from probers.chain.shapes import Block
from probers.solana.chain import MAX_LAG_S, SolanaChain, fell_short, while_valid
from probers.solana.node import LATE_BLOCKS, Dated, Node, Outflow

BLOCKHASH_BLOCKS = 150  # its life
CLOCK_SLACK_S = 40  # beyond the lag that the buyer allows, since signing takes time


class SolanaAudit(ChainAudit):
    def __init__(self, chain: SolanaChain, head: Block) -> None:
        self._chain, self._mint, self.head = chain, chain.token.asset, head

    @staticmethod
    async def network_of(url: str, transport: httpx.AsyncBaseTransport | None) -> Network:
        async with open_chain(RpcSettings(url), transport, kind=Node) as reader:
            return Network(await cast(Node, reader.providers[0]).served())

    @classmethod
    async def begin(cls, chain: Chain) -> Self:
        solana, token = cast(SolanaChain, chain), chain.token
        solana.reader = solana.reader.patient()
        if await solana.ask(lambda node: node.decimals(token.asset)) != token.decimals:
            raise Untrue(f"its token is not a mint with {token.decimals} decimals.")
        return cls(solana, await solana.ask(lambda node: node.newest("confirmed")))

    async def check_signing(self, signed: PaymentAuthorized, at_s: int) -> None:
        """A stale blockhash, or a short life for it, would make an honest seller fail."""
        signed = _with_blockhash(signed)
        await self._block(signed.block_number, signed.block_time, at_s)
        recent = await self._block(signed.blockhash_slot, None, at_s)
        life = (signed.last_valid_height or 0) - recent.height
        if recent.blockhash != signed.blockhash or life < BLOCKHASH_BLOCKS:
            raise Untrue("its blockhash, or the height at which that expires, is not Solana's.")
        age_s = signed.observed_at // SECOND_MS - recent.block.time
        if abs(age_s) > MAX_LAG_S + CLOCK_SLACK_S:
            raise Untrue(f"its time is {abs(age_s):,} seconds from that of its blockhash.")

    async def use_of(self, payment: Recorded) -> Use | None:
        fate, at_s = payment.fate, payment.at // SECOND_MS
        signed = _with_blockhash(payment.signed) if payment.signed else None
        first = last = fate.block_number or 0
        if isinstance(fate, PaymentExpired) and signed:
            seen = await self._block(last, fate.block_time, at_s)
            if seen.height < (signed.last_valid_height or 0) + LATE_BLOCKS:
                raise Untrue("it records an expiry while the payment could still land.")
            first = signed.block_number or 0
        elif not payment.tx_hash:
            raise Untrue("it names no transaction, which a payment on Solana always has.")

        async def find(node: Node) -> Outflow | None:
            if payment.listed_tx:
                named = (payment.listed_tx, payment.payer, self._mint)
                return await node.outflow(*named, "confirmed", listed=True)
            await self._block(last, None, at_s)
            found = await node.outflows(payment.payer, self._mint, first, last, "confirmed")
            return next((one for one in found if one.paid.nonce == fate.nonce), None)

        if not (outflow := await self._chain.ask(find)):
            return None
        paid = outflow.paid
        if signed and outflow.blockhash != signed.blockhash:
            raise Untrue(f"{paid.tx_hash} has another blockhash than its authorization records.")
        return Use(paid.tx_hash, Block.at(paid.block_number, paid.block_time), paid)

    async def check_details(self, payment: Recorded) -> None:
        """Our wallet may be blamed only if it fell short, and the seller not if it did."""
        fate, signed = payment.fate, payment.signed
        if not (signed and isinstance(fate, PaymentExpired)):
            return
        blames_wallet = isinstance(fate, PaymentExpiredV2) and fate.cause == "empty_wallet"
        if fate.fault == "prober" and not blames_wallet:
            return

        async def was_short(node: Node) -> bool:
            outflows, end = await while_valid(node, signed, fate.block_number)
            if end is None:
                raise NotReached(f"{node.name} has not reached the expiry in entry {payment.seq}.")
            if fell_short(signed, outflows):
                return True
            return await node.balance_at(signed.payer, self._mint, end) < int(signed.offer.amount)

        if await self._chain.ask(was_short) != blames_wallet:
            raise Untrue(
                "it blames our wallet, which could pay throughout."
                if blames_wallet
                else "it blames the seller, though our wallet could not pay."
            )

    async def refresh(self) -> None:
        self.head = await self._chain.ask(lambda node: node.newest("confirmed"))

    async def _block(self, slot: int | None, time: int | None, at_s: int) -> Dated:
        """Raises Untrue unless this slot has a block, of this time if one is given."""
        if (slot or 0) > self.head.number:
            await self.refresh()
        if (slot or 0) > self.head.number and self.head.time <= min(
            time or at_s, at_s + MAX_LEAD_S
        ):
            raise NotReached("The RPC has not reached the time of every entry. Try again.")
        if slot and 0 < slot <= self.head.number:
            found = await self._chain.ask(lambda node: node.block_from(slot))
            if found.block.number == slot and time in (None, found.block.time):
                return found
        raise Untrue(f"Solana has no block in slot {slot} with the time that it records.")


def _with_blockhash(signed: PaymentAuthorized) -> PaymentAuthorizedV2:
    if not (isinstance(signed, PaymentAuthorizedV2) and signed.last_valid_height):
        raise Untrue("it does not say when its blockhash expires.")
    return signed
