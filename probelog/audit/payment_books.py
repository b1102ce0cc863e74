"""For check 7: our wallets and payments as the ledger tells them, kept until a chain is asked."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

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
)
from probelog.audit.chains import Fate, Recorded
from probelog.audit.entries import Page
from probelog.audit.report import Check, Wrong
from probelog.audit.store import Store
from probers.chain.settings import token_problem
from probers.chain.shapes import is_word
from projections.rules.networks import (
    is_address,
    normalise_address,
)

ENTRIES_AT_ONCE = 8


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
decode_signed = msgspec.json.Decoder(PaymentAuthorized | PaymentAuthorizedV2).decode
_decode_fate = msgspec.json.Decoder(Fate | PaymentExpiredV2).decode


@dataclass
class _Wallet:
    seq: int  # of its enrolment, as are the next two
    at: int
    block_number: int
    listed: tuple[int, int] | None = None  # the first and last block whose payments were listed


@dataclass
class Books:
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


_BASE = Books(BASE_TOKEN).name


@dataclass
class _State:
    books: dict[str, Books] = field(default_factory=lambda: {_BASE: Books(BASE_TOKEN)})
    last_at: int = 0
    stated: int = 0  # entries that passed `check_stated`
    unchecked: Unchecked = field(default_factory=Unchecked)
    admissions: list[str] = field(default_factory=list)


class PaymentBooks:
    """Feed it the pages in order. It finds what is wrong even before any chain is read.

    What belongs to a chain with no RPC waits in the store, for a later run that has one.
    """

    def __init__(self, store: Store, size: int, check: Check) -> None:
        self.size, self.check = size, check  # of the log, as far as the store has it
        self.state = store.kept("payments", _State)
        self.waiting = store.shelf("chain_entries", Entry)  # by books and seq
        self.seen = store.shelf("transfers", int)
        self.db = store.db
        for sql in _TABLES:
            self.db.execute(sql)

    async def feed(self, page: Page, origin: str) -> None:
        first, self.size, self.state.last_at = self.size, page.end, page.envelopes[-1].at
        if not self.check.clear:
            return
        with self.check.attempt():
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
                self.waiting[f"{books.name} {entry.seq:020}"] = entry
            case PaymentAdmitted():
                self._opened(entry, event)
                self._closed(entry, event)
            case PaymentSettled() | PaymentUsed() | PaymentExpired():
                self._closed(entry, event)
        if isinstance(event, Stated):
            self.waiting[f"{_BASE} {entry.seq:020}"] = entry

    def _enrolled(self, entry: Entry, event: WalletEnrolled) -> None:
        token = event.pays_with
        if token.network != event.network or token_problem(token):
            raise ChainWrong(entry.seq, "it names no token that could be paid with.")
        if not is_address(event.address, event.network):
            raise ChainWrong(entry.seq, "the enrolled wallet is not an address.")
        new = Books(token, entry.seq)
        books = self.state.books.setdefault(new.name, new)
        if books.token.decimals != token.decimals:
            raise ChainWrong(entry.seq, "its token had other decimals before.")
        wallet = _Wallet(entry.seq, entry.at, event.block_number)
        books.wallets.setdefault(normalise_address(event.address, event.network), wallet)

    def _opened(self, entry: Entry, event: PaymentAuthorized | PaymentAdmitted) -> Books:
        signed: tuple[bytes | None, int] = (None, 0)
        if isinstance(event, PaymentAuthorized):
            signed = (msgspec.json.encode(event), event.observed_at // SECOND_MS)
        paid = event.offer if isinstance(event, PaymentAuthorized) else event.token
        books = self.state.books.get(_name(paid.network, paid.asset))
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
        if not self.db.execute(
            "INSERT OR IGNORE INTO payments (nonce, books, payer, signed, signed_s)"
            " VALUES (?, ?, ?, ?, ?)",
            (event.nonce.lower(), books.name, payer, *signed),
        ).rowcount:
            raise ChainWrong(entry.seq, "its nonce was authorized or admitted before.")
        return books

    def _closed(self, entry: Entry, fate: Fate) -> None:
        """A payment has one fate, but the transaction of a `payment.used` may follow it."""
        sql = "SELECT signed, fate, signed_s, books FROM payments WHERE nonce = ?"
        row = self.db.execute(sql, (fate.nonce.lower(),)).fetchone()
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
        if isinstance(fate, PaymentUsed) and fate.amount != decode_signed(signed).offer.amount:
            raise ChainWrong(entry.seq, "its amount is not the one that was authorized.")
        books = self.state.books[name]
        books.resolved_s = max(books.resolved_s, signed_s)
        self.db.execute(
            "UPDATE payments SET fate = ?, type = ?, seq = ?, at = ?, due = 1 WHERE nonce = ?",
            (
                msgspec.json.encode(fate),
                fate.type_name(),
                entry.seq,
                entry.at,
                fate.nonce.lower(),
            ),
        )

    def waiting_in(self, books: Books) -> list[str]:
        return sorted(key for key in self.waiting if key.startswith(f"{books.name} "))

    def entries_left(self, books: Books) -> int:
        """Each enrolment is among them, since its wallet may have paid at any time."""
        sql = "SELECT COUNT(*) FROM payments WHERE due AND books = ?"
        [(fates,)] = self.db.execute(sql, (books.name,))
        return int(fates) + len(self.waiting_in(books)) + len(books.wallets)

    def resolved(self, books: Books) -> Iterator[list[Recorded]]:
        """Those whose fate has yet to be checked."""
        sql = (
            "SELECT payer, signed, fate, seq, at, listed_tx FROM payments"
            " WHERE due AND books = ? AND seq > ? ORDER BY seq LIMIT ?"
        )
        after = -1
        while batch := self.db.execute(sql, (books.name, after, ENTRIES_AT_ONCE)).fetchall():
            after = batch[-1][3]
            yield [
                Recorded(
                    payer, decode_signed(signed) if signed else None, _decode_fate(fate), *rest
                )
                for payer, signed, fate, *rest in batch
            ]

    def counts(self, checked: Sequence[Books], left: int) -> PaymentCounts:
        by_type, listed = Counter[str | None](), 0
        sql = "SELECT type, COUNT(*), COUNT(listed_tx) FROM payments WHERE books = ? GROUP BY type"
        for books in checked:
            for name, count, found in self.db.execute(sql, (books.name,)):
                by_type[name] += count
                listed += found
        settled, used, expired, admitted = (
            sum(by_type[name] for name in names_of([kind]))
            for kind in (PaymentSettled, PaymentUsed, PaymentExpired, PaymentAdmitted)
        )
        wallets = sum(len(books.wallets) for books in checked)
        others = (self.state.stated, self.state.unchecked.entries + left)
        return PaymentCounts(
            wallets, settled + used, expired, by_type[None], listed, admitted, *others
        )
