"""Verdicts on wallets, payees and agents, with the attestations and overrides behind them."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import asdict

from ledger.entries import Entry
from ledger.events.attestations import PaymentAttested
from ledger.events.verdicts import VerdictIssued
from probelog.audit.replays.base import Before, Derived, Route
from projections.answers.blocklist import override_log
from projections.answers.wallet_records import WalletRecords
from projections.folds.base import Fold
from projections.folds.verdicts import LATEST, LATEST_OBSERVATION
from projections.folds.wallet_payments import ATTESTATION_SEQS
from projections.rules.counterparties.verdict import judge


async def _check_verdict(entry: Entry, before: Before) -> str | None:
    async def get_many(fold: Fold[Any], keys: Collection[str]) -> dict[str, Any]:
        return {key: await before.get(fold, key) for key in keys}

    latest = await before.get(LATEST_OBSERVATION, LATEST)
    if latest is None or latest.seq != entry.seq - 1:
        return "The entry before it is not an observation."
    records = await WalletRecords.load(get_many, entry.seq, latest.observed)
    expected = asdict(judge(latest.observed, records.record(latest.observed)))
    for name, stated in asdict(entry.event).items():
        if stated != expected[name]:
            return f"Its {name} is {stated!r}, and the rules give {expected[name]!r}."
    return None


async def _check_attestation(entry: Entry, before: Before) -> str | None:
    for key in ATTESTATION_SEQS.keys(entry):
        if first := await before.get(ATTESTATION_SEQS, key):
            return f"Entry {first} already attests this payment."
    return None


VERDICTS = Derived("verdicts", (VerdictIssued,), _check_verdict)
ATTESTATIONS = Derived("distinct_attestations", (PaymentAttested,), _check_attestation)
OVERRIDES = Route("/api/transparency/operator-overrides", lambda view, _: override_log(view))
