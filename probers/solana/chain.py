"""Paying on Solana, by a token transfer that we sign and the seller's fee payer completes.

The transaction's id is the fee payer's signature, which we do not have. So a payment is known by a
digest of our own signature, and found again in the wallet's history.
"""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Self, TypeVar, cast

import httpx
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from ledger.days import SECOND_MS
from ledger.errors import UsageError
from ledger.events.catalog import Offer
from ledger.events.payments import Cause, PaymentAuthorized, PaymentAuthorizedV2, PaymentSettled
from ledger.events.tokens import Address, Token
from probers.buying.chains import Chain
from probers.buying.reconciling import ANSWER_GRACE_S, expired
from probers.buying.refusals import Refused
from probers.buying.wallet import Signed, Wallet, Written
from probers.chain.errors import CallRefused, ChainUnreadable, NotReached, WrongToken
from probers.chain.memory import Memory
from probers.chain.nonces import Payment
from probers.chain.reader import ChainReader, open_chain
from probers.chain.settings import PayingChain
from probers.chain.shapes import Block
from probers.checking.documents import dig
from probers.solana.node import Blockhash, Node, Outflow, payment_id, token_account
from projections.folds.spending import Fate, Open
from projections.rules.networks import is_solana_address, network_title

KEY_VARIABLE = "PROBELOG_SOLANA_KEY"
MAX_MEMO_BYTES = 256
MAX_LAG_S = 20  # a blockhash from a node that lags has lost that much of its minute

_NOBODY = Address(str(Pubkey(b"probelog checks for history here")))

Answer = TypeVar("Answer")


class SolanaChain(Chain):
    key_variable = KEY_VARIABLE
    transfer_method = "transfer_checked"
    lifetime_s = 60
    grace_s = 180  # a blockhash lasts longer while slots are slow or skipped

    def __init__(self, settings: PayingChain, reader: ChainReader) -> None:
        super().__init__(settings)
        self.reader = reader
        self._seen = 0  # the highest slot read: no balance is taken from before it

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: PayingChain, transport: httpx.AsyncBaseTransport | None, memory: Memory
    ) -> AsyncIterator[Self]:
        async with open_chain(settings, transport, settings.network, memory, Node) as reader:
            yield cls(settings, reader)

    async def ask(self, read: Callable[[Node], Awaitable[Answer]]) -> Answer:
        """One provider gives the whole answer, or its proof of history would prove nothing."""
        return await self.reader.ask(lambda provider: read(cast(Node, provider)))

    @staticmethod
    def objection(token: Token, offer: Offer, written: Written | None) -> Refused | None:
        if written is not None and not is_solana_address(_extra(written, "feePayer")):
            return Refused("no_fee_payer", "It names nobody to pay the transaction's fee.", offer)
        if not is_solana_address(offer.pay_to):
            return Refused("unpayable", "Its payTo is not a Solana address.", offer)
        memo = _extra(written, "memo")
        if (
            len(encoded := memo.encode(errors="ignore")) > MAX_MEMO_BYTES
            or encoded.decode() != memo
        ):
            return Refused(
                "unpayable", f"Its memo is not text of {MAX_MEMO_BYTES} bytes or less.", offer
            )
        return None

    @staticmethod
    def wallet(key: str) -> Wallet:
        try:
            pair = (
                Keypair.from_json(key) if key.startswith("[") else Keypair.from_base58_string(key)
            )
        except ValueError:
            raise UsageError(
                f"{KEY_VARIABLE} must be a secret key of 64 bytes: in base58, as wallets export "
                "it, or the list of numbers in a file from solana-keygen."
            ) from None
        return Wallet(Address(str(pair.pubkey())), pair.secret())

    async def sign(self, wallet: Wallet, offer: Offer, written: Written, validity_s: int) -> Signed:
        """With a blockhash of our own provider's, since the seller's could be nearly dead."""
        from probers.solana.transfers import Transfer  # the SDK is slow to import

        mint, fee_payer = self.token.asset, _extra(written, "feePayer")
        if fee_payer in (wallet.address, token_account(wallet.address, mint)):
            raise Refused("own_fee_payer", "It names our wallet to pay the fee.", offer)

        async def prepare(node: Node) -> tuple[int, Blockhash]:
            head = await self._fresh_head(node)
            if await node.balance(offer.pay_to, mint, head.number) is None:
                detail = "Its payee has no token account that can receive the payment."
                raise Refused("no_token_account", detail, offer)
            return await node.blockhash(head)

        slot, recent = await self.ask(prepare)
        payer, payee, sponsor, token = map(
            Pubkey.from_string, (wallet.address, offer.pay_to, fee_payer, mint)
        )
        amount, memo = (self.token.decimals, int(offer.amount)), _extra(written, "memo") or None
        transfer = Transfer(
            self.network, payer, payee, sponsor, token, *amount, memo, recent.blockhash
        )
        transaction = transfer.sign(Keypair.from_seed(wallet.secret), self.reader.settings.urls[0])
        encoded, ours = (
            base64.b64encode(bytes(transaction)).decode(),
            str(transaction.signatures[1]),
        )
        return Signed(
            payment_id(ours),
            self._now_s() + validity_s,
            {"transaction": encoded},
            encoded[88:160] + ours,  # its part of the payload, and its usual spelling
            blockhash=recent.blockhash,
            blockhash_slot=slot,
            last_valid_height=recent.last_valid_block_height,
        )

    async def head(self) -> Block:
        return await self.ask(self._fresh_head)

    async def _fresh_head(self, node: Node) -> Block:
        head = await node.newest("confirmed")
        if (lag_s := self._now_s() - head.time) > MAX_LAG_S:
            raise NotReached(
                f"{node.name} is {lag_s:,} seconds behind this machine's clock. Name a provider "
                "that keeps up, or set the clock right."
            )
        self._seen = max(self._seen, head.number)
        return head

    def _now_s(self) -> int:
        return self.reader.memory.clock() // SECOND_MS

    async def balance(self, wallet: Address) -> int:
        return await self.ask(lambda node: node.balance(wallet, self.token.asset, self._seen)) or 0

    async def check(self, overdue: PaymentAuthorized | None = None) -> None:
        mint, title = self.token.asset, network_title(self.network)
        decimals = await self.ask(lambda node: node.decimals(mint))
        if decimals is None:
            raise WrongToken(f"{mint} is not a mint of the plain token program on {title}.")
        if decimals != self.token.decimals:
            raise WrongToken(f"{mint} has {decimals} decimals, not {self.token.decimals}.")

        async def keeps_history(node: Node) -> None:
            slot = (await node.newest("finalized")).number
            first = (overdue.block_number if overdue else None) or slot
            await node.block_from(first)
            await node.outflows(
                overdue.payer if overdue else _NOBODY, mint, first, slot, "finalized"
            )

        await self.ask(keeps_history)

    async def confirmed(self) -> Block:
        return await self.ask(lambda node: node.newest("finalized"))

    async def block_before(self, time: int) -> Block:
        return await self.ask(lambda node: node.block_before(time))

    async def payments(self, wallet: Address, first: int, last: int) -> AsyncIterator[Payment]:
        mint = self.token.asset
        for one in await self.ask(lambda n: n.outflows(wallet, mint, first, last, "confirmed")):
            if one.sponsored:
                yield one.paid

    async def fate(self, purchase: Open, confirmed: Block, now: int) -> Fate | None:
        return await self.ask(lambda node: self._fate(node, purchase, confirmed, now))

    async def _fate(self, node: Node, purchase: Open, confirmed: Block, now: int) -> Fate | None:
        signed, answer, mint = purchase.authorized, purchase.answered, self.token.asset
        if answer and answer.claimed_tx:
            with suppress(ChainUnreadable):  # a seller can name one that no node serves whole
                named = await node.outflow(answer.claimed_tx, signed.payer, mint, "finalized")
                if named and named.paid.nonce == signed.nonce:
                    return _settled(signed, named.paid, now)
        outflows, end = await while_valid(node, signed, confirmed.number)
        for outflow in outflows:
            if outflow.paid.nonce == signed.nonce:
                return _settled(signed, outflow.paid, now)
        if not end or (not answer and confirmed.time < signed.valid_before + ANSWER_GRACE_S):
            return None
        cause: Cause | None = None
        if fell_short(signed, outflows):
            cause = "empty_wallet"
        elif await node.balance(signed.payer, mint) is None:  # frozen or closed, at some time
            cause = "balance_unknown"
        return expired(purchase, confirmed, now, cause)


async def while_valid(
    node: Node, signed: PaymentAuthorized, finalized: int
) -> tuple[list[Outflow], int | None]:
    """What left the wallet while the payment could land, and its last chance if that has passed."""
    height = signed.last_valid_height if isinstance(signed, PaymentAuthorizedV2) else None
    if height is None or (first := signed.block_number) is None:
        raise CallRefused(f"Payment {signed.nonce} does not say when its blockhash expires.")
    end = await node.last_chance(first, height) if first <= finalized else None
    last = min(end or finalized, finalized)
    outflows = await node.outflows(signed.payer, signed.offer.asset, first, last, "finalized")
    return outflows, end if last == end else None


def fell_short(signed: PaymentAuthorized, outflows: list[Outflow]) -> bool:
    """The wallet had the funds at signing, so only what it sent since can have left it short."""
    return any(outflow.left < int(signed.offer.amount) for outflow in outflows)


def _settled(signed: PaymentAuthorized, paid: Payment, now: int) -> PaymentSettled:
    where = (paid.tx_hash, paid.block_number, paid.block_time)
    return PaymentSettled(signed.url, signed.nonce, now, *where, str(paid.amount))


def _extra(written: Written | None, name: str) -> str:
    """Empty unless the seller gave text."""
    return text if isinstance(text := dig(written, "extra", name), str) else ""
