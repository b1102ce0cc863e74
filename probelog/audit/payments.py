"""Check 7: the ledger's payments against each chain that has an RPC, in both directions.

Every payment that an enrolled wallet made is in the ledger, and not left pending for good. Every
settlement and admission happened as recorded, and nothing recorded as expired was paid. `chains.py`
says what each kind of chain must show, and `chain_facts.py` has the other entries about Base.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from ledger.events.tokens import BASE_TOKEN, Address, Network, Token, worth
from probelog.audit.chain_facts import (
    MAX_LEAD_S,
    ORDINARY_LEAD_S,
    ChainWrong,
    Stated,
    Unchecked,
    Untrue,
    all_of,
    check_stated,
)
from probelog.audit.chains import ChainAudit, Fate, Recorded, audit_of, networks_of
from probelog.audit.entries import Page
from probelog.audit.evm_payments import EvmAudit
from probelog.audit.report import MAX_NOTES, Check, Wrong
from probelog.audit.sources import Source
from probelog.audit.store import Store
from probers.buying.chains import Chain, kind_of
from probers.chain.errors import CallRefused, ChainUnreadable, NoHistory
from probers.chain.memory import Memory
from probers.chain.nonces import Use
from probers.chain.settings import RpcSettings, paying_with, token_problem
from probers.chain.shapes import Block, is_word
from projections.rules.networks import (
    is_address,
    network_title,
    normalise_address,
    normalise_transaction,
)

ENTRIES_AT_ONCE = 8
ENROLMENT_SLACK_S = 60
"""A wallet is followed from this long after its entry, whatever later block that names."""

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


_FAMILIES = ("payment.", "wallet.", "score.", "claim.", "dispute.", "sample.")
_TABLES = (
    "CREATE TABLE IF NOT EXISTS payments (nonce TEXT PRIMARY KEY, books TEXT, payer TEXT,"
    " signed BLOB, signed_s INTEGER, fate BLOB, type TEXT, seq INTEGER, at INTEGER,"
    " listed_tx TEXT, due INTEGER)",
    "CREATE INDEX IF NOT EXISTS payments_due ON payments (books, seq) WHERE due",
    "CREATE INDEX IF NOT EXISTS payments_by_type ON payments (books, type, listed_tx)",
)
_decode_signed = msgspec.json.Decoder(PaymentAuthorized | PaymentAuthorizedV2).decode
_decode_fate = msgspec.json.Decoder(Fate | PaymentExpiredV2).decode


@dataclass
class _Wallet:
    seq: int  # of its enrolment, as are the next two
    at: int
    block_number: int
    listed: tuple[int, int] | None = None  # the first and last block whose payments were listed


@dataclass
class _Books:
    """Of one token on one network."""

    token: Token
    seq: int = 0  # of the first enrolment
    wallets: dict[Address, _Wallet] = field(default_factory=dict)
    lead_s: int = 0
    resolved_s: int = 0  # when the newest payment with a fate was signed

    @property
    def name(self) -> str:
        return _name(self.token.network, self.token.asset)


def _name(network: Network, asset: str) -> str:
    return f"{network} {normalise_address(asset, network)}"


_BASE = _Books(BASE_TOKEN).name


@dataclass
class _State:
    books: dict[str, _Books] = field(default_factory=lambda: {_BASE: _Books(BASE_TOKEN)})
    last_at: int = 0
    stated: int = 0  # entries that passed `check_stated`
    unchecked: Unchecked = field(default_factory=Unchecked)
    admissions: list[str] = field(default_factory=list)


class PaymentAudit:
    """Feed it the pages in order, then `verify`, which asks the chains only about what is new.

    What belongs to a chain with no RPC waits in the store, for a later run that has one.
    """

    def __init__(self, store: Store, size: int, check: Check) -> None:
        self.size, self._check = size, check  # of the log, as far as the store has it
        self._state = store.kept("payments", _State)
        self._waiting = store.shelf("chain_entries", Entry)  # by books and seq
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
            case WalletEnrolled():
                self._enrolled(entry, event)
            case PaymentAuthorized():
                books = self._opened(entry, event)
                lead_s = entry.at // SECOND_MS - event.block_time if event.block_time else 0
                books.lead_s = min(lead_s, MAX_LEAD_S) if lead_s > ORDINARY_LEAD_S else 0
                self._waiting[f"{books.name} {entry.seq:020}"] = entry
            case PaymentAdmitted():
                self._opened(entry, event)
                self._closed(entry, event)
            case PaymentSettled() | PaymentUsed() | PaymentExpired():
                self._closed(entry, event)
        if isinstance(event, Stated):
            self._waiting[f"{_BASE} {entry.seq:020}"] = entry

    def _enrolled(self, entry: Entry, event: WalletEnrolled) -> None:
        token = event.pays_with
        if token.network != event.network or token_problem(token):
            raise ChainWrong(entry.seq, "it names no token that could be paid with.")
        if not is_address(event.address, event.network):
            raise ChainWrong(entry.seq, "the enrolled wallet is not an address.")
        new = _Books(token, entry.seq)
        books = self._state.books.setdefault(new.name, new)
        if books.token.decimals != token.decimals:
            raise ChainWrong(entry.seq, "its token had other decimals before.")
        wallet = _Wallet(entry.seq, entry.at, event.block_number)
        books.wallets.setdefault(normalise_address(event.address, event.network), wallet)

    def _opened(self, entry: Entry, event: PaymentAuthorized | PaymentAdmitted) -> _Books:
        signed: tuple[bytes | None, int] = (None, 0)
        if isinstance(event, PaymentAuthorized):
            signed = (msgspec.json.encode(event), event.observed_at // SECOND_MS)
        paid = event.offer if isinstance(event, PaymentAuthorized) else event.token
        books = self._state.books.get(_name(paid.network, paid.asset))
        payer = normalise_address(event.payer, paid.network)
        if books is None or payer not in books.wallets:
            raise ChainWrong(entry.seq, "its payer was never enrolled for that token.")
        amount = event.offer.amount if isinstance(event, PaymentAuthorized) else event.amount
        if not re.fullmatch("[0-9]{1,78}", amount):
            raise ChainWrong(entry.seq, "its amount is not a number.")
        if event.worth != worth(amount, books.token.decimals):
            raise ChainWrong(entry.seq, "its decimals are not those of its token.")
        if not is_word(event.nonce):
            raise ChainWrong(entry.seq, "its nonce is not 32 bytes of hex.")
        if not self._db.execute(
            "INSERT OR IGNORE INTO payments (nonce, books, payer, signed, signed_s)"
            " VALUES (?, ?, ?, ?, ?)",
            (event.nonce.lower(), books.name, payer, *signed),
        ).rowcount:
            raise ChainWrong(entry.seq, "its nonce was authorized or admitted before.")
        return books

    def _closed(self, entry: Entry, fate: Fate) -> None:
        """A payment has one fate, but the transaction of a `payment.used` may follow it."""
        sql = "SELECT signed, fate, signed_s, books FROM payments WHERE nonce = ?"
        row = self._db.execute(sql, (fate.nonce.lower(),)).fetchone()
        signed, before, signed_s, name = row or (b"", b"", 0, "")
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
        books = self._state.books[name]
        books.resolved_s = max(books.resolved_s, signed_s)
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

    async def verify(
        self, urls: Sequence[str], transport: httpx.AsyncBaseTransport | None, source: Source
    ) -> None:
        """Raises Wrong, or Unavailable if it cannot tell. No chain's failure hides another's."""
        state, check = self._state, self._check
        providers, unused = await self._providers(urls, transport)
        given = [books for books in state.books.values() if books.token.network in providers]

        async def verify_books(books: _Books) -> None:
            network = books.token.network
            settings = paying_with(books.token, RpcSettings(tuple(providers[network])))
            async with kind_of(network).open(settings, transport, Memory()) as chain:
                await self._verify(books, chain, source)

        try:
            await all_of(map(verify_books, given))
        except ChainUnreadable as error:
            raise Unavailable(str(error)) from None
        left = Counter[Network]()
        for books in state.books.values():
            if books not in given and (entries := self._entries_left(books)):
                left[books.token.network] += entries
        for network, entries in left.items():
            check.note(
                f"Payments on {network_title(network)}: not checked ({entries:,} entries). "
                "Give --rpc the URL of one of its nodes."
            )
        if unused and (left or not given):  # it may have been meant for one of those
            raise Unavailable(unused[0])
        if left and not any(books.wallets for books in given):
            raise Unavailable("No RPC serves a chain on which this ledger has a wallet.")
        check.counts.update(self._counts(given, left.total())._asdict())
        if unchecked := state.unchecked.entries:
            check.note(f"Entries not checked in full: {unchecked:,}. {state.unchecked.first}")
        for line in (*unused, *state.admissions):
            check.note(line)

    async def _providers(
        self, urls: Sequence[str], transport: httpx.AsyncBaseTransport | None
    ) -> tuple[dict[Network, list[str]], list[str]]:
        """The URLs of each network that the ledger uses, and why the others are of no use."""
        used = [books.token.network for books in self._state.books.values()]
        providers, unused = defaultdict[Network, list[str]](list), []
        for n, found in enumerate(await networks_of(urls, used, transport)):
            name = f"RPC {n + 1}" if urls[1:] else "The RPC"
            if isinstance(found, ChainUnreadable):
                unused.append(f"{name} did not say which chain it serves. {found}")
            elif found in used:
                providers[found].append(urls[n])
            else:
                unused.append(
                    f"{name} serves {network_title(found)}, which this ledger never used."
                )
        return providers, unused

    def _waiting_in(self, books: _Books) -> list[str]:
        return sorted(key for key in self._waiting if key.startswith(f"{books.name} "))

    def _entries_left(self, books: _Books) -> int:
        """Each enrolment is among them, since its wallet may have paid at any time."""
        sql = "SELECT COUNT(*) FROM payments WHERE due AND books = ?"
        [(fates,)] = self._db.execute(sql, (books.name,))
        return int(fates) + len(self._waiting_in(books)) + len(books.wallets)

    async def _verify(self, books: _Books, chain: Chain, source: Source) -> None:
        """What a provider refuses is raised last, since the rest may prove the ledger wrong."""
        with _blaming(books.seq):
            audit = await audit_of(chain.network).begin(chain)
        refusal: CallRefused | None = None
        try:
            await self._check_wallets(books, chain, audit.head)
        except CallRefused as error:
            refusal = CallRefused(
                f"Whether the ledger omits a payment was not checked. {error} Give an RPC that "
                "serves logs as old as the ledger."
            )
        for batch in self._resolved(books):
            await audit.refresh()
            try:
                await all_of(self._check_fate(books, audit, payment) for payment in batch)
            except CallRefused as error:
                refusal = refusal or error
        keys = self._waiting_in(books)
        for start in range(0, len(keys), ENTRIES_AT_ONCE):
            some = keys[start : start + ENTRIES_AT_ONCE]
            await all_of(self._check_entry(audit, key, source) for key in some)
        if refusal:
            raise refusal

    async def _check_entry(self, audit: ChainAudit, key: str, source: Source) -> None:
        entry = self._waiting[key]
        with self._state.unchecked.checking(entry.seq):
            if isinstance(entry.event, PaymentAuthorized):
                await audit.check_signing(entry.event, entry.at // SECOND_MS)
            elif isinstance(audit, EvmAudit):  # the others are all about Base
                await check_stated(audit.past, entry, source, self._seen)
                self._state.stated += 1
        del self._waiting[key]

    def _resolved(self, books: _Books) -> Iterator[list[Recorded]]:
        """Those whose fate has yet to be checked."""
        sql = (
            "SELECT payer, signed, fate, seq, at, listed_tx FROM payments"
            " WHERE due AND books = ? AND seq > ? ORDER BY seq LIMIT ?"
        )
        after = -1
        while batch := self._db.execute(sql, (books.name, after, ENTRIES_AT_ONCE)).fetchall():
            after = batch[-1][3]
            yield [
                Recorded(
                    payer, _decode_signed(signed) if signed else None, _decode_fate(fate), *rest
                )
                for payer, signed, fate, *rest in batch
            ]

    def _counts(self, checked: Sequence[_Books], left: int) -> PaymentCounts:
        by_type, listed = Counter[str | None](), 0
        sql = "SELECT type, COUNT(*), COUNT(listed_tx) FROM payments WHERE books = ? GROUP BY type"
        for books in checked:
            for name, count, found in self._db.execute(sql, (books.name,)):
                by_type[name] += count
                listed += found
        settled, used, expired, admitted = (
            sum(by_type[name] for name in names_of([kind]))
            for kind in (PaymentSettled, PaymentUsed, PaymentExpired, PaymentAdmitted)
        )
        wallets = sum(len(books.wallets) for books in checked)
        others = (self._state.stated, self._state.unchecked.entries + left)
        return PaymentCounts(
            wallets, settled + used, expired, by_type[None], listed, admitted, *others
        )

    async def _check_wallets(self, books: _Books, chain: Chain, head: Block) -> None:
        if not books.wallets:
            return
        end_s, title = self._state.last_at // SECOND_MS - books.lead_s, network_title(chain.network)
        if head.time < end_s - MAX_LEAD_S:
            raise ChainUnreadable(f"The RPC's {title} ends before the ledger does. Try another.")
        if (short_s := end_s - head.time) > ORDINARY_LEAD_S:
            self._check.note(
                f"The RPC's {title} ends {short_s} seconds before the ledger does, so a payment "
                "omitted in those seconds would not show."
            )

        async def number_before(time: int) -> int:
            return head.number if head.time < time else (await chain.block_before(time)).number

        last = await number_before(end_s + 1)
        for address, wallet in books.wallets.items():
            if wallet.listed:
                first, read = wallet.listed
            else:
                first = await number_before(wallet.at // SECOND_MS + ENROLMENT_SLACK_S) + 1
                first = min(first, wallet.block_number)
                read = first - 1
            async for nonce, tx_hash in chain.payment_ids(address, read + 1, last):
                sql = (
                    "UPDATE payments SET listed_tx = ? WHERE nonce = ? AND payer = ? AND books = ?"
                )
                if not self._db.execute(sql, (tx_hash, nonce, address, books.name)).rowcount:
                    raise ChainWrong(
                        wallet.seq,
                        f"the wallet enrolled here paid in transaction {tx_hash}, and the ledger "
                        f"has no payment.authorized with its nonce {nonce}.",
                    )
            wallet.listed = (first, max(read, last))
        self._check_pending(books)

    def _check_pending(self, books: _Books) -> None:
        sql = (
            "SELECT payer, nonce, signed, listed_tx FROM payments"
            " WHERE books = ? AND type ISNULL AND listed_tx NOTNULL"
        )
        for payer, nonce, signed, tx_hash in self._db.execute(sql, (books.name,)).fetchall():
            if _decode_signed(signed).valid_before + PASSED_OVER_S < books.resolved_s:
                raise ChainWrong(
                    books.wallets[payer].seq,
                    f"the wallet enrolled here paid in transaction {tx_hash}, and its nonce "
                    f"{nonce} was left pending while later payments were resolved.",
                )

    async def _check_fate(self, books: _Books, audit: ChainAudit, payment: Recorded) -> None:
        fate, state, wallet = payment.fate, self._state, books.wallets[payment.payer]
        with _blaming(payment.seq):
            use = await audit.use_of(payment)
        if problem := _problem(payment, use, books.token.network):
            raise ChainWrong(payment.seq, problem)
        if use and use.paid:
            first, last = wallet.listed or (1, 0)
            if not payment.listed_tx and first <= use.block.number <= last:
                wallet.listed = None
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
            await audit.check_details(payment)
        self._db.execute("UPDATE payments SET due = NULL WHERE nonce = ?", (fate.nonce.lower(),))


@contextmanager
def _blaming(seq: int) -> Iterator[None]:
    try:
        yield
    except Untrue as error:
        raise ChainWrong(seq, str(error)) from None


def _problem(payment: Recorded, use: Use | None, network: Network) -> str | None:
    """How the entry differs from what the chain did with its nonce."""
    fate, tx_hash = payment.fate, payment.tx_hash
    if isinstance(fate, PaymentExpired):
        return _expiry_problem(fate, use, network_title(network))
    if use is None:
        return f"it records a settlement that never happened on {network_title(network)}."
    if use.paid is None:
        return f"it records a settlement, but its nonce was canceled in {use.tx_hash}."
    if tx_hash is not None and normalise_transaction(tx_hash) != use.tx_hash:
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
        and use.paid.pay_to == normalise_address(terms.pay_to, network)
    ):
        return (
            f"the chain shows {use.paid.amount} atomic units paid to {use.paid.pay_to} in block "
            f"{use.block.number}, which is not the amount, payee, block or time recorded."
        )
    return None


def _expiry_problem(fate: PaymentExpired, use: Use | None, title: str) -> str | None:
    if use and use.paid:
        return f"it records as expired an authorization that was used on {title}."
    canceled = use is not None and use.block.number <= fate.block_number
    claimed = fate.canceled or (isinstance(fate, PaymentExpiredV2) and fate.cause == "canceled")
    if claimed and not use:
        return f"it records a cancellation that never happened on {title}."
    if use and canceled and not (fate.canceled and fate.fault == "prober"):
        return f"it does not own up to canceling the nonce in {use.tx_hash}."
    return None
