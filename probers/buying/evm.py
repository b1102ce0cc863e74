"""Paying on an EVM chain, by an EIP-3009 authorization that the official SDK signs.

An authorization's fate is found on chain by its nonce, whatever the seller said.
"""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

import httpx

from ledger.days import SECOND_MS
from ledger.errors import UsageError
from ledger.events.catalog import Offer
from ledger.events.payments import Cause, PaymentAuthorized, PaymentSettled, PaymentUsed
from ledger.events.tokens import BASE_TOKEN, Address, PaymentId, Token
from probers.buying.chains import Chain
from probers.buying.reconciling import ANSWER_GRACE_S, TIMELY_S, expired
from probers.buying.refusals import Refused
from probers.buying.wallet import KEY_VARIABLE, Signed, Wallet, Written
from probers.chain.balances import balances
from probers.chain.errors import CallRefused, ChainUnreadable
from probers.chain.memory import Memory
from probers.chain.nonces import (
    Authorization,
    Payment,
    Use,
    follow,
    nonces_used,
    payments_of,
    signing_block,
    state_of,
)
from probers.chain.reader import ChainReader, open_chain
from probers.chain.settings import PayingChain
from probers.chain.shapes import Block
from probers.chain.survey import check_resolvable, check_token
from probers.offers import is_refused_payee
from projections.folds.spending import Fate, Open
from projections.rules.facts import EIP_3009
from projections.rules.networks import is_evm_address

FEW_QUERIES = 8
BALANCE_SAMPLES = 16

_KEY = re.compile(r"(0[xX])?([0-9a-fA-F]{64})")
_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


def authorization_of(signed: PaymentAuthorized, claimed_tx: str | None = None) -> Authorization:
    when = (signed.observed_at // SECOND_MS, signed.valid_before, signed.block_number)
    return Authorization(signed.payer.lower(), signed.nonce.lower(), *when, claimed_tx)


def _domain_of(token: Token) -> dict[str, str]:
    return {"name": token.domain_name, "version": token.domain_version}


class EvmChain(Chain):
    key_variable = KEY_VARIABLE
    transfer_method = EIP_3009

    def __init__(self, settings: PayingChain, reader: ChainReader) -> None:
        super().__init__(settings)
        self.reader = reader

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: PayingChain, transport: httpx.AsyncBaseTransport | None, memory: Memory
    ) -> AsyncIterator[Self]:
        async with open_chain(settings, transport, settings.network, memory) as reader:
            yield cls(settings, reader)

    @staticmethod
    def objection(token: Token, offer: Offer, written: Written | None) -> Refused | None:
        if written is not None and (objection := _objection_to_extra(token, offer, written)):
            return objection
        if not is_evm_address(offer.pay_to) or is_refused_payee(offer):
            return Refused("unpayable", "The token refuses transfers to its payTo.", offer)
        return None

    @staticmethod
    def wallet(key: str) -> Wallet:
        digits = _KEY.fullmatch(key)
        if not (digits and 0 < int(digits[2], 16) < _CURVE_ORDER):
            raise UsageError(f"{KEY_VARIABLE} must be a private key of 64 hex digits.")
        from eth_account import Account  # slow to import, as is the SDK below

        secret = bytes.fromhex(digits[2])
        return Wallet(Address(Account.from_key(secret).address.lower()), secret)

    async def sign(self, wallet: Wallet, offer: Offer, written: Written, validity_s: int) -> Signed:
        """Under the domain in the settings, whatever the seller wrote."""
        from eth_account import Account
        from x402.mechanisms.evm.exact import ExactEvmClientScheme
        from x402.mechanisms.evm.signers import EthAccountSigner
        from x402.mechanisms.evm.utils import normalize_address
        from x402.schemas import PaymentRequirements

        terms = PaymentRequirements(
            scheme=offer.scheme,
            network=self.network,
            asset=normalize_address(self.token.asset),
            amount=offer.amount,
            pay_to=normalize_address(offer.pay_to),
            max_timeout_seconds=validity_s,
            extra=_domain_of(self.token),
        )
        # Both versions carry the same authorization. Its validAfter is 0, so no clock is too fast.
        scheme = ExactEvmClientScheme(EthAccountSigner(Account.from_key(wallet.secret)))
        payload = scheme.create_payment_payload(terms)
        nonce, expiry = (payload["authorization"][name] for name in ("nonce", "validBefore"))
        return Signed(PaymentId(nonce.lower()), int(expiry), payload, payload["signature"])

    async def head(self) -> Block:
        return await self.reader.head()

    async def balance(self, wallet: Address) -> int:
        return await self.reader.usdc_balance(wallet)

    async def check(self, overdue: PaymentAuthorized | None = None) -> None:
        if self.token != BASE_TOKEN:  # which no setting can change
            await check_token(self.reader, self.token)
        if overdue:
            await state_of(self.reader, overdue.payer, overdue.nonce, await self.confirmed())
        await check_resolvable(self.reader)

    async def confirmed(self) -> Block:
        return await self.reader.confirmed()

    async def block_before(self, time: int) -> Block:
        return await self.reader.block_before(time)

    def payments(self, wallet: Address, first: int, last: int) -> AsyncIterator[Payment]:
        return payments_of(self.reader, wallet, first, last)

    def payment_ids(
        self, wallet: Address, first: int, last: int
    ) -> AsyncIterator[tuple[PaymentId, str]]:
        return nonces_used(self.reader, wallet, first, last)

    async def fate(self, purchase: Open, confirmed: Block, now: int) -> Fate | None:
        signed, answer = purchase.authorized, purchase.answered
        sought = authorization_of(signed, answer.claimed_tx if answer else None)
        found = await follow(self.reader, sought, confirmed)
        step = (signed.url, signed.nonce, now)
        if isinstance(found, Use) and found.paid:
            where = (found.tx_hash, found.block.number, found.block.time)
            return PaymentSettled(*step, *where, str(found.paid.amount))
        if found == "untraced":
            # Only a holder of our key could have canceled it, or spent it on other terms.
            return PaymentUsed(*step, confirmed.number, confirmed.time, signed.offer.amount)
        expiry = signed.valid_before + (0 if answer else ANSWER_GRACE_S)
        if found == "too_recent" or confirmed.time < expiry:
            return None
        if found != "unused":
            return expired(purchase, confirmed, now, "canceled")
        try:
            return expired(purchase, confirmed, now, await self._lack_of_funds(purchase, confirmed))
        except ChainUnreadable:
            timely = confirmed.time < signed.valid_before + TIMELY_S
            return None if timely else expired(purchase, confirmed, now, "balance_unknown")

    async def _lack_of_funds(self, purchase: Open, now: Block) -> Cause | None:
        """None only on evidence that the wallet could pay, so no seller is blamed on a guess."""
        if (balance := await self._balance_while_valid(purchase, now)) is None:
            return "balance_unknown"
        return "empty_wallet" if balance < purchase.amount else None

    async def _balance_while_valid(self, purchase: Open, now: Block) -> int | None:
        """The lowest, by the best evidence that there is."""
        chain, signed = self.reader, purchase.authorized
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
        now = max(last, (await self.reader.head()).number)
        return min(await balances(self.reader, wallet, first, last, now))

    async def _lowest_sampled(self, wallet: str, first: int, last: int) -> int:
        """The lowest balance at evenly spaced blocks, which needs no logs."""
        steps = range(1, BALANCE_SAMPLES + 1)
        numbers = {first + (last - first) * step // BALANCE_SAMPLES for step in steps}
        return min([await self.reader.usdc_balance(wallet, n) for n in sorted(numbers)])


def _objection_to_extra(token: Token, offer: Offer, written: Written) -> Refused | None:
    extra = written.get("extra")
    extra = extra if isinstance(extra, Mapping) else {}
    if extra.get("assetTransferMethod") not in (None, EIP_3009):
        wanted = ("extra.assetTransferMethod", EIP_3009)
        return Refused("unsupported_scheme", "It is not paid by EIP-3009.", offer, wanted=wanted)
    contract = str(extra.get("verifyingContract") or token.asset).lower()
    stated = {**extra, "verifyingContract": contract}
    for key, ours in {"verifyingContract": token.asset, **_domain_of(token)}.items():
        if stated.get(key) != ours:
            detail = "It does not name the token's signing domain."
            return Refused("domain_mismatch", detail, offer, wanted=(f"extra.{key}", ours))
    return None
