"""What became of an EIP-3009 authorization, and which ones a wallet has used.

The token's own state says whether a nonce is spent. A receipt, checked, says how. Many providers
serve few logs or none, so logs are the last way in which a transaction is sought.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import astuple

from ledger.events.tokens import PaymentId
from probers.chain.errors import CallRefused, ChainUnreadable
from probers.chain.reader import ChainReader
from probers.chain.settlements import (
    AUTHORIZATION_CANCELED,
    AUTHORIZATION_USED,
    Settlement,
    cancels,
    settlements_in,
    topic_of,
)
from probers.chain.shapes import Block, Receipt, is_word

MARGIN_S = 600
"""A payment may lie this long before its signing, by a wrong clock or on a replaced branch."""

MAX_SEARCH_QUERIES = 1000  # for one stretch of blocks
RECEIPT_READS = 8  # of a transaction that is known to exist, since a node may lag


class Authorization(NamedTuple):
    """The payer and nonce are in lower case. The rest only says where to look."""

    payer: str
    nonce: str
    signed_at: int  # Unix seconds, as is `valid_before`
    valid_before: int
    signed_block: int | None = None  # the head just before
    claimed_tx: str | None = None  # anyone's word


class Use(NamedTuple):
    """The transaction that spent a nonce."""

    tx_hash: str
    block: Block
    paid: Settlement | None  # None where the payer canceled the nonce


class Payment(Settlement, frozen=True):
    block_time: int  # Unix seconds


async def follow(
    chain: ChainReader, signed: Authorization, confirmed: Block
) -> Use | Literal["unused", "too_recent", "untraced"]:
    """The nonce as of the confirmed block. "untraced" is spent, by a transaction not found."""
    spent, seen = await state_of(chain, signed.payer, signed.nonce, confirmed)
    if not spent:
        return "unused"
    if use := await find_use(chain, signed, seen):
        return use if use.block.number <= confirmed.number else "too_recent"
    deep = seen.number == confirmed.number or confirmed.time >= signed.valid_before
    return "untraced" if deep else "too_recent"


async def state_of(
    chain: ChainReader, payer: str, nonce: str, confirmed: Block
) -> tuple[bool, Block]:
    """Whether the nonce is spent, and as of which block. No payment's fate needs more than this."""
    with suppress(ChainUnreadable):
        return await chain.nonce_is_spent(payer, nonce, confirmed.number), confirmed
    # Some nodes keep only seconds of state. A nonce that is unspent now was unspent then.
    seen = max(await chain.head(), confirmed, key=lambda block: block.number)
    return await chain.nonce_is_spent(payer, nonce, seen.number), seen


async def find_use(chain: ChainReader, signed: Authorization, last: Block) -> Use | None:
    """For a nonce that is spent as of `last`. None says only that it could not be found."""
    for way in (_by_claim, _by_state, _by_logs):
        with suppress(ChainUnreadable):
            if use := await way(chain, signed, last):
                return use
    return None


async def use_in(chain: ChainReader, signed: Authorization, receipt: Receipt) -> Use | None:
    """None unless the token's own logs in this receipt show the nonce spent."""
    ours = (signed.payer, signed.nonce)
    paid = next(
        (s for s in settlements_in(receipt, chain.token) if (s.payer, s.nonce) == ours), None
    )
    if paid is None and not cancels(receipt, chain.token, *ours):
        return None
    return Use(receipt.tx_hash.lower(), await chain.block(receipt.block_number), paid)


async def known_receipt(chain: ChainReader, tx_hash: str) -> Receipt | None:
    """The receipt of a transaction that should exist, asked for until a node has it."""
    for _ in range(RECEIPT_READS):
        if receipt := await chain.receipt(tx_hash):
            return receipt
    return None


async def _by_claim(chain: ChainReader, signed: Authorization, _: Block) -> Use | None:
    claimed = signed.claimed_tx or ""
    receipt = await chain.receipt(claimed) if is_word(claimed) else None
    return await use_in(chain, signed, receipt) if receipt else None


async def _by_state(chain: ChainReader, signed: Authorization, last: Block) -> Use | None:
    """Bisects for the block in which the nonce became spent, then looks inside it."""

    async def spent_at(number: int) -> bool:
        return await chain.nonce_is_spent(signed.payer, signed.nonce, number)

    unspent, spent = await signing_block(chain, signed, last), last.number
    if await spent_at(unspent):
        unspent, spent = await _before_margin(chain, signed, last), unspent
    while spent - unspent > 1:
        middle = (unspent + spent) // 2
        unspent, spent = (unspent, middle) if await spent_at(middle) else (middle, spent)
    for sent in (await chain.full_block(spent)).transactions:
        # The nonce is an argument of the call, even where another contract passes it on.
        if signed.nonce[2:] in sent.input.lower() and (use := await _in(chain, signed, sent.hash)):
            return use
    return await _in_logs(chain, signed, spent, spent)


async def _by_logs(chain: ChainReader, signed: Authorization, last: Block) -> Use | None:
    """While it was valid; then before, and last of all after, when it can only be canceled."""
    first = await signing_block(chain, signed, last)
    expiry = (await chain.block_before(signed.valid_before, last)).number
    if use := await _in_logs(chain, signed, first, expiry):
        return use
    with suppress(CallRefused):
        if use := await _in_logs(chain, signed, await _before_margin(chain, signed, last), first):
            return use
    return await _in_logs(chain, signed, expiry + 1, last.number)


async def _in_logs(chain: ChainReader, signed: Authorization, first: int, last: int) -> Use | None:
    topics = [[AUTHORIZATION_USED, AUTHORIZATION_CANCELED], topic_of(signed.payer), signed.nonce]
    async for log in chain.logs(chain.token, topics, first, last, max_queries=MAX_SEARCH_QUERIES):
        if use := await _in(chain, signed, log.tx_hash):
            return use
    return None


async def _in(chain: ChainReader, signed: Authorization, tx_hash: str) -> Use | None:
    receipt = await known_receipt(chain, tx_hash)
    return await use_in(chain, signed, receipt) if receipt else None


async def signing_block(chain: ChainReader, signed: Authorization, last: Block) -> int:
    """The head when it was signed, but no block after `last`."""
    if signed.signed_block:
        return min(signed.signed_block, last.number)
    return (await chain.block_before(signed.signed_at, last, exact=False)).number


async def _before_margin(chain: ChainReader, signed: Authorization, last: Block) -> int:
    return (await chain.block_before(signed.signed_at - MARGIN_S, last, exact=False)).number


async def nonces_used(
    chain: ChainReader, wallet: str, first: int, last: int | None = None
) -> AsyncIterator[tuple[PaymentId, str]]:
    """Each nonce with which a wallet paid, and its transaction, from `first` to `last` or the head.

    It needs logs: the token's state cannot be listed.
    """
    chain = chain.patient()
    last = (await chain.head(highest=True)).number if last is None else last
    topics = [AUTHORIZATION_USED, topic_of(wallet)]
    async for log in chain.logs(chain.token, topics, first, last, whole=True):
        yield PaymentId(log.topics[-1].lower()), log.tx_hash.lower()


async def payments_of(
    chain: ChainReader, wallet: str, first: int, last: int | None = None
) -> AsyncIterator[Payment]:
    """The payments of `nonces_used`, each as its receipt shows it."""
    chain = chain.patient()
    async for nonce, tx_hash in nonces_used(chain, wallet, first, last):
        use = await _in(chain, Authorization(wallet.lower(), nonce, 0, 0), tx_hash)
        if use is None or use.paid is None:
            raise ChainUnreadable(f"No RPC has the receipt of {tx_hash}, which its logs name.")
        yield Payment(*astuple(use.paid), use.block.time)  # type: ignore[call-arg]
