"""Check 7: the ledger's payments against each chain that has an RPC, in both directions.

Every payment that an enrolled wallet made is in the ledger, and not left pending for good. Every
settlement and admission happened as recorded, and nothing recorded as expired was paid. `chains.py`
says what each kind of chain must show, and `chain_facts.py` has the other entries about Base.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import httpx

from anchoring.fetching import Unavailable
from ledger.days import SECOND_MS
from ledger.events.admissions import PaymentAdmitted
from ledger.events.payments import (
    PaymentAuthorized,
    PaymentExpired,
    PaymentExpiredV2,
)
from ledger.events.tokens import Network
from probelog.audit.chain_facts import (
    MAX_LEAD_S,
    ORDINARY_LEAD_S,
    ChainWrong,
    Untrue,
    all_of,
    check_stated,
)
from probelog.audit.chains import ChainAudit, Recorded, audit_of, providers_of
from probelog.audit.evm_payments import EvmAudit
from probelog.audit.payment_books import ENTRIES_AT_ONCE, Books, PaymentBooks, decode_signed
from probelog.audit.report import MAX_NOTES
from probelog.audit.sources import Source
from probers.buying.chains import Chain, kind_of
from probers.chain.errors import CallRefused, ChainUnreadable, NoHistory
from probers.chain.memory import Memory
from probers.chain.nonces import Use
from probers.chain.settings import RpcSettings, paying_with
from probers.chain.shapes import Block
from projections.rules.networks import (
    network_title,
    normalise_address,
    normalise_transaction,
)

ENROLMENT_SLACK_S = 60
"""A wallet is followed from this long after its entry, whatever later block that names."""

PASSED_OVER_S = 3600
"""A used authorization may be pending until one signed this long after its expiry is resolved."""


class PaymentAudit:
    """Asks the chains only about what is new in the books."""

    def __init__(self, told: PaymentBooks) -> None:
        self._told, self._check, self._state, self._db = told, told.check, told.state, told.db

    async def verify(
        self, urls: Sequence[str], transport: httpx.AsyncBaseTransport | None, source: Source
    ) -> None:
        """Raises Wrong, or Unavailable if it cannot tell. No chain's failure hides another's."""
        state, check = self._state, self._check
        used = [books.token.network for books in state.books.values()]
        providers, unused = await providers_of(urls, used, transport)
        given = [books for books in state.books.values() if books.token.network in providers]

        async def verify_books(books: Books) -> None:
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
            if books not in given and (entries := self._told.entries_left(books)):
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
        check.counts.update(self._told.counts(given, left.total())._asdict())
        if unchecked := state.unchecked.entries:
            check.note(f"Entries not checked in full: {unchecked:,}. {state.unchecked.first}")
        for line in (*unused, *state.admissions):
            check.note(line)

    async def _verify(self, books: Books, chain: Chain, source: Source) -> None:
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
        for batch in self._told.resolved(books):
            await audit.refresh()
            try:
                await all_of(self._check_fate(books, audit, payment) for payment in batch)
            except CallRefused as error:
                refusal = refusal or error
        keys = self._told.waiting_in(books)
        for start in range(0, len(keys), ENTRIES_AT_ONCE):
            some = keys[start : start + ENTRIES_AT_ONCE]
            await all_of(self._check_entry(audit, key, source) for key in some)
        if refusal:
            raise refusal

    async def _check_entry(self, audit: ChainAudit, key: str, source: Source) -> None:
        entry = self._told.waiting[key]
        with self._state.unchecked.checking(entry.seq):
            if isinstance(entry.event, PaymentAuthorized):
                await audit.check_signing(entry.event, entry.at // SECOND_MS)
            elif isinstance(audit, EvmAudit):  # the others are all about Base
                await check_stated(audit.past, entry, source, self._told.seen)
                self._state.stated += 1
        del self._told.waiting[key]

    async def _check_wallets(self, books: Books, chain: Chain, head: Block) -> None:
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

    def _check_pending(self, books: Books) -> None:
        sql = (
            "SELECT payer, nonce, signed, listed_tx FROM payments"
            " WHERE books = ? AND type ISNULL AND listed_tx NOTNULL"
        )
        for payer, nonce, signed, tx_hash in self._db.execute(sql, (books.name,)).fetchall():
            if decode_signed(signed).valid_before + PASSED_OVER_S < books.resolved_s:
                raise ChainWrong(
                    books.wallets[payer].seq,
                    f"the wallet enrolled here paid in transaction {tx_hash}, and its nonce "
                    f"{nonce} was left pending while later payments were resolved.",
                )

    async def _check_fate(self, books: Books, audit: ChainAudit, payment: Recorded) -> None:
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
