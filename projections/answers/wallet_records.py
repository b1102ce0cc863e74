"""The ledger's evidence on wallets, held in memory so that it can be level with the last entry.

A verdict rests on every entry before its observation. The scorer starts from a view, which may
lag, and takes the entries after it.
"""

from collections.abc import Collection, Iterable
from typing import Any, Self

from ledger.days import SECOND_MS
from ledger.entries import Entry
from ledger.events.base import Event
from ledger.events.core import RulesAdopted
from ledger.events.verdicts import VerdictIssued
from ledger.events.wallets import Subject, WalletObserved
from projections.folds.base import Context, Fold, State
from projections.folds.blocklist import ALL, BLOCKLIST, SANCTIONS_LISTS
from projections.folds.purchases import PURCHASES, Bought
from projections.folds.verdicts import VERDICTS, Issued, subject_key
from projections.folds.wallet_payments import (
    ATTESTED_BY_WALLET,
    HOSTS_BY_PAYEE,
    NONCES_BY_PAYEE,
    SIGNED_HOSTS,
    Named,
    key_on,
)
from projections.rules.counterparties.payments import (
    HostRecord,
    Paid,
    Payment,
    Record,
    owner_of,
    wallet_of,
)
from projections.rules.networks import normalise_address
from projections.rules.terms import WINDOW_MS
from projections.rules.versions import Rules, rules_of
from projections.store.view import View

_FOLDS: tuple[Fold[Any], ...] = (
    BLOCKLIST,
    SANCTIONS_LISTS,
    NONCES_BY_PAYEE,
    HOSTS_BY_PAYEE,
    SIGNED_HOSTS,
    PURCHASES,
    ATTESTED_BY_WALLET,
    VERDICTS,
)
EVIDENCE_TYPES: tuple[type[Event], ...] = (RulesAdopted, *(k for f in _FOLDS for k in f.events))


class WalletRecords:
    def __init__(self, size: int, rules: Rules) -> None:
        self.size, self._rules = size, rules
        self._states: dict[Fold[Any], dict[str, Any]] = {fold: {} for fold in _FOLDS}

    @classmethod
    async def of(cls, view: View, observed: WalletObserved) -> Self:
        """Loads only what bears on this observation, so ask it about no other."""
        records, key = cls(view.size, view.rules), _wallet_key(observed)

        async def load(fold: Fold[Any], keys: Collection[str]) -> None:
            records._states[fold] = await view.get_many(fold, keys)

        await load(BLOCKLIST, _addresses(observed))
        await load(VERDICTS, [subject_key(observed.subject)])
        await load(ATTESTED_BY_WALLET, [key])
        await load(NONCES_BY_PAYEE, [key])
        await load(SANCTIONS_LISTS, [ALL])
        await load(SIGNED_HOSTS, _addresses(observed))
        await load(HOSTS_BY_PAYEE, [key])
        hosts = (records._get(HOSTS_BY_PAYEE, key) or {}).values()
        await load(PURCHASES, [nonce for named in hosts for _, nonce in named.purchases])
        return records

    def take(self, entry: Entry) -> None:
        if isinstance(entry.event, RulesAdopted):
            self._rules = rules_of(entry.event.version)
        for fold, states in self._states.items():
            if isinstance(entry.event, fold.events):
                for key in fold.keys(entry):
                    states[key] = fold.apply(states.get(key), entry, Context(key, self._rules))
        self.size = entry.seq + 1

    def last_verdict(self, subject: Subject) -> Issued | None:
        return self._get(VERDICTS, subject_key(subject))

    def verdict(self, observed: WalletObserved) -> VerdictIssued:
        """Under the rules in force after the entries taken so far."""
        return self._rules.verdict(observed, self.record(observed))

    def record(self, observed: WalletObserved) -> Record:
        key = _wallet_key(observed)
        listings = [found for a in _addresses(observed) if (found := self._get(BLOCKLIST, a))]
        payments, outcomes = list(self._get(ATTESTED_BY_WALLET, key) or ()), []
        for bought in self._bought(self._get(NONCES_BY_PAYEE, key) or ()):
            if (paid := bought.purchase).settled:
                if paid.tx_hash:  # without it, the explorer's copy would count a second time
                    payments.append(_payment(bought))
                if paid.counted and paid.at > observed.observed_at - WINDOW_MS:
                    outcomes.append(paid.outcome)
        signed = self._get(SIGNED_HOSTS, wallet_of(observed) or "") or ()
        hosts = [
            self._host_record(named, host in signed, observed.observed_at - WINDOW_MS)
            for host, named in (self._get(HOSTS_BY_PAYEE, key) or {}).items()
            if named.purchases
        ]
        lists = (self._get(SANCTIONS_LISTS, ALL) or {}).values()
        return Record(
            sanctioned=any(listing.sanctions for listing in listings),
            blacklisted=any(listing.override is not None for listing in listings),
            payments=tuple(payments),
            delivered=outcomes.count("delivered"),
            undelivered=outcomes.count("paid_undelivered"),
            hosts=tuple(hosts),
            sanctions_lists=tuple(loaded.list for loaded in lists),
        )

    def _host_record(self, named: Named, signed: bool, start: int) -> HostRecord:
        paid, outcomes = [], []
        for bought in self._bought(nonce for _, nonce in named.purchases):
            purchase = bought.purchase
            outcome = purchase.outcome if purchase.counted else None
            if purchase.settled or purchase.fate is None:
                paid.append(Paid(_payment(bought), outcome == "delivered"))
            if purchase.recorded_at > start:
                outcomes.append(outcome)
        counts = outcomes.count("delivered"), outcomes.count("paid_undelivered")
        return HostRecord(named.since, signed, tuple(paid), *counts)

    def _bought(self, nonces: Iterable[str]) -> list[Bought]:
        found = (self._get(PURCHASES, nonce) for nonce in nonces)
        return [PURCHASES.read(self._rules, bought) for bought in found if bought]

    def _get(self, fold: Fold[State], key: str) -> State | None:
        state: State | None = self._states[fold].get(key)
        return state


def _payment(bought: Bought) -> Payment:
    """The nonce names one whose transaction is not known."""
    paid = bought.purchase
    payer = normalise_address(bought.payer, paid.network)
    return Payment(
        paid.tx_hash or paid.nonce, paid.at // SECOND_MS, payer, paid.pay_to, str(paid.worth)
    )


def _wallet_key(observed: WalletObserved) -> str:
    return key_on(observed.subject.network, wallet_of(observed) or "")


def _addresses(observed: WalletObserved) -> list[str]:
    """A listing of an agent's owner counts, since the owner can name any wallet."""
    return [address for address in (wallet_of(observed), owner_of(observed)) if address]
