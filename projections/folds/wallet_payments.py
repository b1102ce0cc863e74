"""The payments that the ledger holds, by wallet: our own, and attested ones. And who named it."""

from collections.abc import Iterable

from ledger.days import SECOND_MS
from ledger.events.base import Value
from ledger.events.catalog import ListingEvent
from ledger.events.claims import ClaimAcceptedV2
from ledger.events.other_payments import PaymentAttested
from ledger.events.payments import PaymentAuthorized
from projections.folds.base import NEVER, Columns, EntryOf, Fold, by_field
from projections.rules.counterparties.payments import Payment
from projections.rules.networks import normalise_address
from projections.rules.terms import WINDOW_MS
from projections.rules.urls import host_of

MAX_KEPT = 100

_Names = tuple[str, ...]


def key_on(network: str, name: str) -> str:
    """For an address or a transaction hash."""
    return f"{network} {name}"


def _payees(entry: EntryOf[PaymentAuthorized | ListingEvent]) -> Iterable[str]:
    if isinstance(event := entry.event, PaymentAuthorized):
        offers = [event.offer]
    else:  # only wallets on EVM chains are scored
        offers = [o for o in event.listing.offers if o.network.startswith("eip155:")]
    return dict.fromkeys(key_on(o.network, normalise_address(o.pay_to, o.network)) for o in offers)


def _with_nonce(nonces: _Names | None, entry: EntryOf[PaymentAuthorized], _: object) -> _Names:
    return (*(nonces or ()), entry.event.nonce)[-MAX_KEPT:]


NONCES_BY_PAYEE = Fold("payee_nonces", 1, _Names, (PaymentAuthorized,), _payees, _with_nonce)


class Named(Value, frozen=True, array_like=True):
    """One host's use of a wallet as its payee."""

    since: int
    purchases: tuple[tuple[int, str], ...] = ()  # each entry's `at` and nonce, oldest first


def _with_host(
    hosts: dict[str, Named] | None, entry: EntryOf[PaymentAuthorized | ListingEvent], _: object
) -> dict[str, Named]:
    hosts, event, host = hosts or {}, entry.event, host_of(entry.event.url)
    if isinstance(event, ListingEvent):
        return hosts if host in hosts else hosts | {host: Named(entry.at)}
    named = hosts.get(host) or Named(entry.at)
    purchases = (*named.purchases, (entry.at, event.nonce))
    recent = [one for one in purchases[:-MAX_KEPT] if one[0] > entry.at - WINDOW_MS]
    return hosts | {host: Named(named.since, (*recent, *purchases[-MAX_KEPT:]))}


HOSTS_BY_PAYEE = Fold(
    "payee_hosts", 1, dict[str, Named], (PaymentAuthorized, ListingEvent), _payees, _with_host
)
"""The window's purchases and the newest before it, by host, so that none crowds out another's."""


def _with_claim(hosts: _Names | None, entry: EntryOf[ClaimAcceptedV2], _: object) -> _Names:
    return tuple(dict.fromkeys((*(hosts or ()), entry.event.host)))


SIGNED_HOSTS = Fold("signed_hosts", 1, _Names, (ClaimAcceptedV2,), by_field("wallet"), _with_claim)
"""By wallet. A later claim takes none back."""


def _parties(entry: EntryOf[PaymentAttested]) -> Iterable[str]:
    event = entry.event
    return dict.fromkeys(key_on(event.network, party) for party in (event.payer, event.pay_to))


def _with_payment(
    payments: tuple[Payment, ...] | None, entry: EntryOf[PaymentAttested], _: object
) -> tuple[Payment, ...]:
    event = entry.event
    new = Payment(event.tx_hash, event.block_time, event.payer, event.pay_to, event.amount)
    return tuple(sorted((*(payments or ()), new), key=lambda payment: payment.time))[-MAX_KEPT:]


ATTESTED_BY_WALLET = Fold(
    "wallet_attestations", 1, tuple[Payment, ...], (PaymentAttested,), _parties, _with_payment
)


def attestation_key(network: str, tx_hash: str, payer: str) -> str:
    """A relayer may settle for several payers in one transaction."""
    return f"{network} {tx_hash} {payer}"


def _attestation(entry: EntryOf[PaymentAttested]) -> Iterable[str]:
    return (attestation_key(entry.event.network, entry.event.tx_hash, entry.event.payer),)


ATTESTATION_SEQS: Fold[int] = Fold(
    name="attestations",
    version=1,
    state=int,
    events=(PaymentAttested,),
    keys=_attestation,
    apply=lambda first, entry, _: first or entry.seq,
)


class AttestedColumns(Columns, frozen=True):
    payer: str
    recent: int  # within the scoring window


def _attested_columns(payer_and_time: tuple[str, int], as_of: int) -> AttestedColumns:
    ages_at = payer_and_time[1] * SECOND_MS + WINDOW_MS
    recent = ages_at > as_of
    return AttestedColumns(
        until=ages_at if recent else NEVER, payer=payer_and_time[0], recent=int(recent)
    )


ATTESTED_PAYERS: Fold[tuple[str, int]] = Fold(
    name="attested_payers",
    version=1,
    state=tuple[str, int],
    events=(PaymentAttested,),
    keys=_attestation,
    apply=lambda _, entry, __: (entry.event.payer, entry.event.block_time),
    columns=AttestedColumns,
    derive=_attested_columns,
    indexes=("payer, recent",),
)

FOLDS = (
    NONCES_BY_PAYEE,
    HOSTS_BY_PAYEE,
    SIGNED_HOSTS,
    ATTESTED_BY_WALLET,
    ATTESTATION_SEQS,
    ATTESTED_PAYERS,
)
