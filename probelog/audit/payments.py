"""Check 7: the ledger's payments against Base, in both directions.

Every authorization that an enrolled wallet used is in the ledger, and not left pending for good.
Every settlement and admission happened as recorded, and nothing recorded as expired was used. An
expiry is blamed on our wallet exactly where that lacked the funds. `chain_facts.py` has the rest.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx
import msgspec

from anchoring.fetching import Unavailable
from ledger.days import SECOND_MS
from ledger.entries import Entry, decode_entry
from ledger.errors import InvalidEvent
from ledger.events import names_of
from ledger.events.admissions import PaymentAdmitted
from ledger.events.payments import (
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentSettled,
    PaymentUsed,
    WalletEnrolled,
)
from probelog.audit.chain_facts import (
    MAX_LEAD_S,
    ORDINARY_LEAD_S,
    ChainWrong,
    Past,
    Stated,
    Unchecked,
    Untrue,
    all_of,
    check_stated,
)
from probelog.audit.entries import Page
from probelog.audit.report import MAX_NOTES, Check, Wrong
from probelog.audit.sources import Source
from probelog.audit.store import Store
from probers.buying.evm import authorization_of
from probers.buying.reconciling import TIMELY_S
from probers.buying.stops import MAX_CLOCK_AHEAD_S, MAX_CLOCK_BEHIND_S
from probers.chain.errors import CallRefused, ChainUnreadable, NoHistory
from probers.chain.nonces import (
    MARGIN_S,
    Authorization,
    Use,
    find_use,
    known_receipt,
    nonces_used,
    signing_block,
    use_in,
)
from probers.chain.reader import ChainReader, open_chain
from probers.chain.settings import ChainSettings, RpcUrls
from probers.chain.shapes import Block, is_word
from projections.rules.networks import is_evm_address

ENTRIES_AT_ONCE = 8
ENROLMENT_SLACK_S = 60
"""A wallet is followed from this long after its entry, whatever later block that names."""

CLOCK_SLACK_S = 60
"""Added to how far the buyer lets its clock be from the chain's, since signing takes time."""

PASSED_OVER_S = 3600
"""A used authorization may be pending until one signed this long after its expiry is resolved."""


class PaymentCounts(NamedTuple):
    wallets: int
    settled: int
    expired: int
    pending: int
    used_on_chain: int
    admitted: int
    other_entries: int
    not_checked: int


_Fate = PaymentSettled | PaymentUsed | PaymentExpired | PaymentAdmitted


class _Payment(NamedTuple):
    signed: PaymentAuthorized | None  # an admission has none
    fate: _Fate
    seq: int  # of the fate, as is `at`
    at: int
    listed_tx: str | None  # where the wallet's logs show its nonce used


_FAMILIES = ("payment.", "wallet.", "score.", "claim.", "dispute.", "sample.")
_TABLES = (
    "CREATE TABLE IF NOT EXISTS payments (nonce TEXT PRIMARY KEY, payer TEXT, signed BLOB, signed_s"
    " INTEGER, fate BLOB, type TEXT, seq INTEGER, at INTEGER, listed_tx TEXT, due INTEGER)",
    "CREATE INDEX IF NOT EXISTS payments_due ON payments (seq) WHERE due",
    "CREATE INDEX IF NOT EXISTS payments_by_type ON payments (type, listed_tx)",
)
_decode_signed = msgspec.json.Decoder(PaymentAuthorized | PaymentAuthorizedV2).decode
_decode_fate = msgspec.json.Decoder(_Fate | PaymentExpiredV2).decode


@dataclass
class _Wallet:
    seq: int  # of its enrolment, as are the next two
    at: int
    block_number: int
    listed: tuple[int, int] | None = None  # the first and last block whose logs were read


@dataclass
class _State:
    wallets: dict[str, _Wallet] = field(default_factory=dict)
    last_at: int = 0
    lead_s: int = 0
    resolved_s: int = 0  # when the newest payment with a fate was signed
    stated: int = 0  # entries that passed `check_stated`
    unchecked: Unchecked = field(default_factory=Unchecked)
    admissions: list[str] = field(default_factory=list)


class PaymentAudit:
    """Feed it the pages in order, then `verify`, which asks the chain only about what is new."""

    def __init__(self, store: Store, size: int, check: Check) -> None:
        self.size, self._check = size, check  # of the log, as far as the store has it
        self._state = store.kept("payments", _State)
        self._wallets = self._state.wallets
        self._waiting = store.shelf("chain_entries", Entry)  # by seq
        self._seen = store.shelf("transfers", int)
        self._db = store.db
        for sql in _TABLES:
            self._db.execute(sql)

    async def feed(self, page: Page, origin: str) -> None:
        first, self.size, self._state.last_at = self.size, page.end, page.envelopes[-1].at
        if not self._check.clear:
            return
        with self._check.attempt():
            for envelope, name, raw in zip(page.envelopes, page.names, page.raw, strict=True):
                if name.startswith(_FAMILIES) and envelope.seq >= first:
                    try:
                        self._take(decode_entry(raw))
                    except InvalidEvent as error:
                        raise Wrong(str(error), seq=envelope.seq) from None

    def _take(self, entry: Entry) -> None:
        match event := entry.event:
            case WalletEnrolled() if is_evm_address(event.address):
                wallet = _Wallet(entry.seq, entry.at, event.block_number)
                self._wallets.setdefault(event.address.lower(), wallet)
            case WalletEnrolled():
                raise ChainWrong(entry.seq, "the enrolled wallet is not an address.")
            case PaymentAuthorized():
                self._opened(entry, event)
                lead_s = entry.at // SECOND_MS - event.block_time if event.block_time else 0
                self._state.lead_s = min(lead_s, MAX_LEAD_S) if lead_s > ORDINARY_LEAD_S else 0
            case PaymentAdmitted():
                self._opened(entry, event)
                self._closed(entry, event)
            case PaymentSettled() | PaymentUsed() | PaymentExpired():
                self._closed(entry, event)
        if isinstance(event, PaymentAuthorized | Stated):
            self._waiting[f"{entry.seq:020}"] = entry

    async def verify(
        self, rpc: RpcUrls | None, transport: httpx.AsyncBaseTransport | None, source: Source
    ) -> None:
        """Raises Wrong, or Unavailable when it cannot tell."""
        try:
            async with open_chain(ChainSettings(rpc_url=rpc), transport) as chain:
                await self._verify(chain.patient(), source)
        except ChainUnreadable as error:
            raise Unavailable(str(error)) from None
        state, check = self._state, self._check
        check.counts.update(self._counts()._asdict())
        if unchecked := state.unchecked.entries:
            check.note(f"Entries not checked in full: {unchecked:,}. {state.unchecked.first}")
        for line in state.admissions:
            check.note(line)

    async def _verify(self, chain: ChainReader, source: Source) -> None:
        """What a provider refuses is raised last, since the rest may prove the ledger wrong."""
        state = self._state
        past = Past(chain, await chain.head(highest=True))
        refusal: CallRefused | None = None
        try:
            await self._check_wallets(chain, past.head, state.last_at // SECOND_MS - state.lead_s)
        except CallRefused as error:
            refusal = CallRefused(
                f"Whether the ledger omits a payment was not checked. {error} Give an RPC that "
                "serves logs as old as the ledger."
            )
        for batch in self._resolved():
            past.head = max(past.head, await chain.head(), key=lambda block: block.number)
            try:
                await all_of(self._check_fate(past, payment) for payment in batch)
            except CallRefused as error:
                refusal = refusal or error
        keys = sorted(self._waiting)
        for start in range(0, len(keys), ENTRIES_AT_ONCE):
            some = keys[start : start + ENTRIES_AT_ONCE]
            await all_of(self._check_entry(past, key, source) for key in some)
        if refusal:
            raise refusal

    async def _check_entry(self, past: Past, key: str, source: Source) -> None:
        entry = self._waiting[key]
        with self._state.unchecked.checking(entry.seq):
            if isinstance(entry.event, PaymentAuthorized):
                await _check_signing(past, entry.event, entry.at // SECOND_MS)
            else:
                await check_stated(past, entry, source, self._seen)
                self._state.stated += 1
        del self._waiting[key]

    def _opened(self, entry: Entry, event: PaymentAuthorized | PaymentAdmitted) -> None:
        signed: tuple[bytes | None, int] = (None, 0)
        if isinstance(event, PaymentAuthorized):
            signed = (msgspec.json.encode(event), event.observed_at // SECOND_MS)
        if event.payer.lower() not in self._wallets:
            raise ChainWrong(entry.seq, "its payer was never enrolled.")
        if isinstance(event, PaymentAuthorized) and not re.fullmatch(
            "[0-9]{1,78}", event.offer.amount
        ):
            raise ChainWrong(entry.seq, "its amount is not a number.")
        if not is_word(event.nonce):
            raise ChainWrong(entry.seq, "its nonce is not 32 bytes of hex.")
        if not self._db.execute(
            "INSERT OR IGNORE INTO payments (nonce, payer, signed, signed_s) VALUES (?, ?, ?, ?)",
            (event.nonce.lower(), event.payer.lower(), *signed),
        ).rowcount:
            raise ChainWrong(entry.seq, "its nonce was authorized or admitted before.")

    def _closed(self, entry: Entry, fate: _Fate) -> None:
        """A payment has one fate, but the transaction of a `payment.used` may follow it."""
        sql = "SELECT signed, fate, signed_s FROM payments WHERE nonce = ?"
        signed, before, signed_s = self._db.execute(sql, (fate.nonce.lower(),)).fetchone() or (
            b"",
            b"",
            0,
        )
        traces = isinstance(fate, PaymentSettled) or (
            isinstance(fate, PaymentExpired) and fate.canceled
        )
        if before:
            is_open = traces and isinstance(_decode_fate(before), PaymentUsed)
        else:
            is_open = bool(signed) or isinstance(fate, PaymentAdmitted)
        if not is_open:
            raise ChainWrong(entry.seq, f"{fate.type_name()} has no open payment.authorized.")
        if isinstance(fate, PaymentUsed) and fate.amount != _decode_signed(signed).offer.amount:
            raise ChainWrong(entry.seq, "its amount is not the one that was authorized.")
        self._state.resolved_s = max(self._state.resolved_s, signed_s)
        self._db.execute(
            "UPDATE payments SET fate = ?, type = ?, seq = ?, at = ?, due = 1 WHERE nonce = ?",
            (
                msgspec.json.encode(fate),
                fate.type_name(),
                entry.seq,
                entry.at,
                fate.nonce.lower(),
            ),
        )

    def _resolved(self) -> Iterator[list[_Payment]]:
        """Those whose fate has yet to be checked."""
        sql = (
            "SELECT signed, fate, seq, at, listed_tx FROM payments WHERE due AND seq > ?"
            " ORDER BY seq LIMIT ?"
        )
        after = -1
        while batch := self._db.execute(sql, (after, ENTRIES_AT_ONCE)).fetchall():
            after = batch[-1][2]
            yield [
                _Payment(_decode_signed(signed) if signed else None, _decode_fate(fate), *rest)
                for signed, fate, *rest in batch
            ]

    def _counts(self) -> PaymentCounts:
        by_type = dict(self._db.execute("SELECT type, COUNT(*) FROM payments GROUP BY type"))
        [(listed,)] = self._db.execute("SELECT COUNT(listed_tx) FROM payments")
        settled, used, expired, admitted = (
            sum(by_type.get(name, 0) for name in names_of([kind]))
            for kind in (PaymentSettled, PaymentUsed, PaymentExpired, PaymentAdmitted)
        )
        pending = by_type.get(None, 0)
        others = (self._state.stated, self._state.unchecked.entries)
        return PaymentCounts(
            len(self._wallets), settled + used, expired, pending, listed, admitted, *others
        )

    async def _check_wallets(self, chain: ChainReader, head: Block, end_s: int) -> None:
        if not self._wallets:
            return
        if head.time < end_s - MAX_LEAD_S:
            raise ChainUnreadable("The RPC's chain ends before the ledger does. Try another.")
        if (short_s := end_s - head.time) > ORDINARY_LEAD_S:
            self._check.note(
                f"The RPC's chain ends {short_s} seconds before the ledger does, so a payment "
                "omitted in those seconds would not show."
            )
        last = (await chain.block_before(end_s + 1, head)).number
        for address, wallet in self._wallets.items():
            if wallet.listed:
                first, read = wallet.listed
            else:
                begun_s = wallet.at // SECOND_MS + ENROLMENT_SLACK_S
                first = (await chain.block_before(begun_s, head)).number + 1
                first = min(first, wallet.block_number)
                read = first - 1
            await self._check_wallet(chain, address, read + 1, last)
            wallet.listed = (first, max(read, last))
        self._check_pending()

    async def _check_wallet(self, chain: ChainReader, wallet: str, first: int, last: int) -> None:
        async for nonce, tx_hash in nonces_used(chain, wallet, first, last):
            sql = "UPDATE payments SET listed_tx = ? WHERE nonce = ? AND payer = ?"
            if not self._db.execute(sql, (tx_hash, nonce, wallet)).rowcount:
                raise ChainWrong(
                    self._wallets[wallet].seq,
                    f"the wallet enrolled here paid in transaction {tx_hash}, and the ledger has "
                    f"no payment.authorized with its nonce {nonce}.",
                )

    def _check_pending(self) -> None:
        sql = (
            "SELECT payer, nonce, signed, listed_tx FROM payments"
            " WHERE type ISNULL AND listed_tx NOTNULL"
        )
        for payer, nonce, signed, tx_hash in self._db.execute(sql).fetchall():
            if _decode_signed(signed).valid_before + PASSED_OVER_S < self._state.resolved_s:
                raise ChainWrong(
                    self._wallets[payer].seq,
                    f"the wallet enrolled here paid in transaction {tx_hash}, and its nonce "
                    f"{nonce} was left pending while later payments were resolved.",
                )

    async def _check_fate(self, past: Past, payment: _Payment) -> None:
        fate, sought, state = payment.fate, _sought(payment), self._state
        if isinstance(fate, PaymentExpired) and fate.block_time < sought.valid_before:
            early = "it records an expiry while the authorization was still valid."
            raise ChainWrong(payment.seq, early)
        use = await _use_on_chain(past.chain, past.head, payment, sought)
        if problem := _problem(payment, use) or _untimely(payment.signed, use):
            raise ChainWrong(payment.seq, problem)
        if use and use.paid:
            first, last = self._wallets[sought.payer].listed or (1, 0)
            if not payment.listed_tx and first <= use.block.number <= last:
                self._wallets[sought.payer].listed = None
                raise NoHistory(
                    f"The RPC's logs lack {use.tx_hash}, so they are not whole. Try another."
                )
            if isinstance(fate, PaymentAdmitted) and len(state.admissions) < MAX_NOTES:
                state.admissions.append(
                    f"Entry {payment.seq} admits a payment that the ledger had lost: "
                    f"{use.paid.amount} atomic units to {use.paid.pay_to} in transaction "
                    f"{use.tx_hash}."
                )
        with state.unchecked.checking(payment.seq):
            if isinstance(fate, PaymentUsed | PaymentExpired):
                await past.check_block(fate.block_number, fate.block_time, payment.at // SECOND_MS)
            if isinstance(fate, PaymentExpired) and payment.signed and not fate.canceled:
                await _check_funds(past, payment.signed, fate)
        self._db.execute("UPDATE payments SET due = NULL WHERE nonce = ?", (sought.nonce,))


async def _check_signing(past: Past, signed: PaymentAuthorized, at_s: int) -> None:
    """Since the second shape, the buyer signs only while its clock agrees with the newest block."""
    await past.check_block(signed.block_number, signed.block_time, at_s)
    if isinstance(signed, PaymentAuthorizedV2) and signed.block_time is not None:
        ahead_s = signed.observed_at // SECOND_MS - signed.block_time
        if not -MAX_CLOCK_BEHIND_S - CLOCK_SLACK_S <= ahead_s <= MAX_CLOCK_AHEAD_S + CLOCK_SLACK_S:
            raise Untrue(f"its time is {abs(ahead_s):,} seconds from that of its block on Base.")


def _untimely(signed: PaymentAuthorized | None, use: Use | None) -> str | None:
    """USDC takes an authorization only before its expiry, and none before it has been signed."""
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


def _sought(payment: _Payment) -> Authorization:
    if payment.signed:
        return authorization_of(payment.signed, payment.listed_tx)
    payer = payment.fate.payer if isinstance(payment.fate, PaymentAdmitted) else ""
    at_s = payment.at // SECOND_MS
    return Authorization(
        payer.lower(), payment.fate.nonce.lower(), at_s, at_s, claimed_tx=payment.listed_tx
    )


def _recorded_tx(fate: _Fate) -> str | None:
    return fate.tx_hash if isinstance(fate, PaymentSettled | PaymentAdmitted) else None


async def _use_on_chain(
    chain: ChainReader, head: Block, payment: _Payment, sought: Authorization
) -> Use | None:
    """None where the nonce is unspent. Raises CallRefused where its transaction cannot be found."""
    fate, tx_hash = payment.fate, _recorded_tx(payment.fate)
    if tx_hash and is_word(tx_hash) and (receipt := await known_receipt(chain, tx_hash)):
        if use := await use_in(chain, sought, receipt):
            return use
        problem = f"the payment that it records never happened in transaction {tx_hash}."
        raise ChainWrong(payment.seq, problem)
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


def _is_behind(head: Block, payment: _Payment) -> bool:
    """Whether the entry could be true of a block past the head."""
    fate, at_s = payment.fate, payment.at // SECOND_MS
    if fate.block_number is None or fate.block_time is None:
        return head.time < at_s - ORDINARY_LEAD_S
    return head.number < fate.block_number and head.time <= min(fate.block_time, at_s + MAX_LEAD_S)


def _problem(payment: _Payment, use: Use | None) -> str | None:
    """How the entry differs from what the chain did with its nonce."""
    fate, tx_hash = payment.fate, _recorded_tx(payment.fate)
    if isinstance(fate, PaymentExpired):
        return _expiry_problem(fate, use)
    if use is None:
        return "it records a settlement that never happened on Base."
    if use.paid is None:
        return f"it records a settlement, but its nonce was canceled in {use.tx_hash}."
    if tx_hash is not None and tx_hash.lower() != use.tx_hash:
        return f"its transaction is not {use.tx_hash}, the one that used its nonce."
    terms = fate if isinstance(fate, PaymentAdmitted) else payment.signed and payment.signed.offer
    if tx_hash is None:  # it says only that the nonce was used by then
        in_place = fate.block_number is None or use.block.number <= fate.block_number
    else:
        in_place = (use.block.number, use.block.time) == (fate.block_number, fate.block_time)
    if not (
        terms
        and in_place
        and str(use.paid.amount) == fate.amount == terms.amount
        and use.paid.pay_to == terms.pay_to.lower()
    ):
        return (
            f"the chain shows {use.paid.amount} atomic units paid to {use.paid.pay_to} in block "
            f"{use.block.number}, which is not the amount, payee, block or time recorded."
        )
    return None


def _expiry_problem(fate: PaymentExpired, use: Use | None) -> str | None:
    if use and use.paid:
        return "it records as expired an authorization that was used on Base."
    canceled = use is not None and use.block.number <= fate.block_number
    claimed = fate.canceled or (isinstance(fate, PaymentExpiredV2) and fate.cause == "canceled")
    if claimed and not use:
        return "it records a cancellation that never happened on Base."
    if use and canceled and not (fate.canceled and fate.fault == "prober"):
        return f"it does not own up to canceling the nonce in {use.tx_hash}."
    return None
