"""Check 7: the ledger's payments against Base, in both directions.

Every settlement happened as recorded, nothing recorded as expired was used, and every
authorization that an enrolled wallet used is in the ledger, and not left pending for good.
"""

import asyncio
import sqlite3
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ledger.days import SECOND_MS
from ledger.entries import Entry
from ledger.errors import ProbelogError
from ledger.events.payments import PaymentAuthorized, PaymentExpired, PaymentSettled, WalletEnrolled
from probers.chain.errors import ChainUnreadable
from probers.chain.settlements import (
    AUTHORIZATION_CANCELED,
    AUTHORIZATION_USED,
    Settlement,
    settlements_in,
    topic_of,
)
from probers.chain.shapes import Block, Word
from projections.rules.networks import BASE_USDC, is_evm_address

if TYPE_CHECKING:
    from probers.chain.reader import ChainReader

PURCHASES_AT_ONCE = 8
ENROLMENT_SLACK_S = 60
"""A wallet is followed from this long after its entry, whatever later block that names."""

ORDINARY_LEAD_S = 10
MAX_LEAD_S = 600
"""How far the ledger's clock may run ahead of the chain's, and so shorten what it must cover."""

PASSED_OVER_S = 3600
"""A used authorization may be pending until one signed this long after its expiry is resolved."""


class PaymentsWrong(ProbelogError):
    """The chain contradicts the ledger."""

    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Entry {seq}: {problem}")
        self.seq = seq


class PaymentCounts(NamedTuple):
    wallets: int
    settled: int
    expired: int
    pending: int
    used_on_chain: int


class _Purchase(NamedTuple):
    signed: PaymentAuthorized
    fate: PaymentSettled | PaymentExpired
    seq: int  # of the fate, as is `at`
    at: int


_decode_signed = msgspec.json.Decoder(PaymentAuthorized).decode
_decode_fate = msgspec.json.Decoder(PaymentSettled | PaymentExpired).decode


class PaymentAudit:
    """Feed it the entries in order, then `verify`. Purchases wait in a temporary file."""

    def __init__(self) -> None:
        self._wallets: dict[str, Entry] = {}
        self._lead_s = 0
        self._resolved_up_to_s = 0  # when the newest purchase that has a fate was signed
        self._wrong: PaymentsWrong | None = None
        self._db = sqlite3.connect("")
        self._db.execute(
            "CREATE TABLE purchases (nonce TEXT PRIMARY KEY, payer TEXT, signed BLOB,"
            " fate BLOB, seq INTEGER, at INTEGER)"
        )

    def close(self) -> None:
        self._db.close()

    def feed(self, entry: Entry) -> None:
        match event := entry.event:
            case WalletEnrolled() if is_evm_address(event.address):
                self._wallets.setdefault(event.address.lower(), entry)
            case WalletEnrolled():
                self._note(entry, "the enrolled wallet is not an address.")
            case PaymentAuthorized():
                self._authorized(entry, event)
            case PaymentSettled() | PaymentExpired():
                changed = self._db.execute(
                    "UPDATE purchases SET fate = ?, seq = ?, at = ?"
                    " WHERE nonce = ? AND fate ISNULL",
                    (msgspec.json.encode(event), entry.seq, entry.at, event.nonce.lower()),
                )
                if not changed.rowcount:
                    self._note(entry, f"{event.type_name()} has no open payment.authorized.")

    async def verify(self, chain: "ChainReader", last_at: int) -> PaymentCounts:
        """Raises PaymentsWrong, or ChainUnreadable when it cannot tell."""
        if self._wrong:
            raise self._wrong
        head, settled, expired = await chain.head(), 0, 0
        for batch in self._resolved():
            checks = (_check_fate(chain, head, purchase) for purchase in batch)
            problems = await asyncio.gather(*checks, return_exceptions=True)
            if problem := next(filter(None, problems), None):
                raise problem
            signed_s = (p.signed.observed_at // SECOND_MS for p in batch)
            self._resolved_up_to_s = max(self._resolved_up_to_s, *signed_s)
            settled += sum(isinstance(p.fate, PaymentSettled) for p in batch)
            expired += sum(isinstance(p.fate, PaymentExpired) for p in batch)
        end_s, used = last_at // SECOND_MS - self._lead_s, 0
        if self._wallets and head.time < end_s - MAX_LEAD_S:
            raise ChainUnreadable("The RPC's chain ends before the ledger does. Try another.")
        last = await chain.block_before(end_s + 1)
        for wallet, enrolment in self._wallets.items():
            used += await self._check_wallet(chain, wallet, enrolment, last)
        [(pending,)] = self._db.execute("SELECT COUNT(*) FROM purchases WHERE fate ISNULL")
        return PaymentCounts(len(self._wallets), settled, expired, pending, used)

    def _authorized(self, entry: Entry, event: PaymentAuthorized) -> None:
        if event.payer.lower() not in self._wallets:
            self._note(entry, "its payer was never enrolled.")
        elif not _is_word(event.nonce):
            self._note(entry, "its nonce is not 32 bytes of hex.")
        elif not self._db.execute(
            "INSERT OR IGNORE INTO purchases (nonce, payer, signed) VALUES (?, ?, ?)",
            (event.nonce.lower(), event.payer.lower(), msgspec.json.encode(event)),
        ).rowcount:
            self._note(entry, "its nonce was authorized before.")
        lead_s = entry.at // SECOND_MS - event.block_time if event.block_time else 0
        self._lead_s = min(lead_s, MAX_LEAD_S) if lead_s > ORDINARY_LEAD_S else 0

    def _note(self, entry: Entry, problem: str) -> None:
        self._wrong = self._wrong or PaymentsWrong(entry.seq, problem)

    def _resolved(self) -> Iterator[list[_Purchase]]:
        rows = self._db.execute(
            "SELECT signed, fate, seq, at FROM purchases WHERE fate NOTNULL ORDER BY seq"
        )
        while batch := rows.fetchmany(PURCHASES_AT_ONCE):
            yield [_Purchase(_decode_signed(s), _decode_fate(f), n, at) for s, f, n, at in batch]

    async def _check_wallet(
        self, chain: "ChainReader", wallet: str, enrolment: Entry, last: Block
    ) -> int:
        first = (await chain.block_before(enrolment.at // SECOND_MS + ENROLMENT_SLACK_S)).number + 1
        if isinstance(enrolment.event, WalletEnrolled):
            first = min(first, enrolment.event.block_number)
        used, topics = 0, [AUTHORIZATION_USED, topic_of(wallet)]
        async for log in chain.logs(BASE_USDC, topics, first, last.number):
            key = (log.topics[-1].lower(), wallet)
            sql = "SELECT signed, fate FROM purchases WHERE nonce = ? AND payer = ?"
            if not (known := self._db.execute(sql, key).fetchone()):
                raise PaymentsWrong(
                    enrolment.seq,
                    f"the wallet enrolled here paid in transaction {log.tx_hash}, and the ledger "
                    f"has no payment.authorized with its nonce {key[0]}.",
                )
            signed, fate = known
            if not fate and self._passed_over(_decode_signed(signed)):
                raise PaymentsWrong(
                    enrolment.seq,
                    f"the wallet enrolled here paid in transaction {log.tx_hash}, and its nonce "
                    f"{key[0]} was left pending while later payments were resolved.",
                )
            used += 1
        return used

    def _passed_over(self, signed: PaymentAuthorized) -> bool:
        return signed.valid_before + PASSED_OVER_S < self._resolved_up_to_s


async def _check_fate(chain: "ChainReader", head: Block, purchase: _Purchase) -> None:
    fate = purchase.fate
    if head.number < fate.block_number and head.time < min(
        fate.block_time, purchase.at // SECOND_MS
    ):
        raise ChainUnreadable(f"The RPC has not reached block {fate.block_number}. Try again.")
    if isinstance(fate, PaymentSettled):
        problem = await _settlement_problem(chain, purchase.signed, fate)
    else:
        problem = await _expiry_problem(chain, head, purchase.signed, fate)
    if problem:
        raise PaymentsWrong(purchase.seq, problem)


async def _settlement_problem(
    chain: "ChainReader", signed: PaymentAuthorized, fate: PaymentSettled
) -> str | None:
    if not (_is_word(fate.tx_hash) and await chain.nonce_is_spent(signed.payer, signed.nonce)):
        return "it records a settlement that never happened on Base."
    if (receipt := await chain.receipt(fate.tx_hash)) is None:
        # Nodes drop old transactions from their index, so only the logs can show it is false.
        if await _used_in(chain, signed, fate.tx_hash):
            raise ChainUnreadable(f"The RPC has no receipt for {fate.tx_hash}. Try an archive.")
        return f"its transaction {fate.tx_hash} is not the one that used its nonce."
    ours = (signed.payer.lower(), signed.nonce.lower())
    paid = next((s for s in settlements_in(receipt) if (s.payer, s.nonce) == ours), None)
    if paid is None:
        return f"its transaction {fate.tx_hash} is not the one that used its nonce."
    if not _as_recorded(paid, await chain.block(paid.block_number), signed, fate):
        return (
            f"the chain shows {paid.amount} atomic units paid to {paid.pay_to} in block "
            f"{paid.block_number}, which is not the amount, payee, block or time recorded."
        )
    return None


def _as_recorded(
    paid: Settlement, block: Block, signed: PaymentAuthorized, fate: PaymentSettled
) -> bool:
    return (
        str(paid.amount) == fate.amount == signed.offer.amount
        and paid.pay_to == signed.offer.pay_to.lower()
        and (block.number, block.time) == (fate.block_number, fate.block_time)
    )


async def _expiry_problem(
    chain: "ChainReader", head: Block, signed: PaymentAuthorized, fate: PaymentExpired
) -> str | None:
    if fate.block_time < signed.valid_before:
        return "it records an expiry while the authorization was still valid."
    if not await chain.nonce_is_spent(signed.payer, signed.nonce):
        return None
    topics = [AUTHORIZATION_CANCELED, topic_of(signed.payer), signed.nonce]
    first = await _before_signing(chain, signed)
    if [log async for log in chain.logs(BASE_USDC, topics, first, head.number)]:
        return None
    return "it records as expired an authorization that was used on Base."


async def _used_in(chain: "ChainReader", signed: PaymentAuthorized, tx_hash: str) -> bool:
    topics = [AUTHORIZATION_USED, topic_of(signed.payer), signed.nonce]
    last = (await chain.block_before(signed.valid_before)).number
    logs = chain.logs(BASE_USDC, topics, await _before_signing(chain, signed), last)
    return tx_hash.lower() in [log.tx_hash.lower() async for log in logs]


async def _before_signing(chain: "ChainReader", signed: PaymentAuthorized) -> int:
    return (await chain.block_before(signed.observed_at // SECOND_MS - MAX_LEAD_S)).number


def _is_word(text: str) -> bool:
    try:
        return msgspec.convert(text, Word) == text.strip()
    except msgspec.ValidationError:
        return False
