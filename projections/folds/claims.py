"""The latest claim on each payee and agent, and every signed dispute."""

from collections.abc import Iterable

from msgspec.structs import replace

from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.claims import (
    ClaimAccepted,
    ClaimAcceptedV2,
    DisputeAnswered,
    DisputeMeasured,
    DisputeOpened,
)
from projections.folds.base import NEVER, Columns, EntryOf, Fold, seq_key


class Claimed(Value, frozen=True):
    seq: int
    at: int
    claim: ClaimAccepted | ClaimAcceptedV2


def agent_key(network: str, agent_id: str) -> str:
    return f"{network} {agent_id}"


def _claim_keys(entry: EntryOf[ClaimAccepted]) -> Iterable[str]:
    return (entry.event.agent or entry.event.wallet,)


def _claimed(_: Claimed | None, entry: EntryOf[ClaimAccepted], __: object) -> Claimed:
    return Claimed(entry.seq, entry.at, entry.event)


CLAIMS = Fold("claims", 1, Claimed, (ClaimAccepted,), _claim_keys, _claimed)
"""By wallet in lower case, or by `agent_key`."""


class Dispute(Value, frozen=True):
    seq: int
    at: int
    opened: DisputeOpened
    measurements: tuple[int, ...] | None = None
    measured_at: int | None = None
    answered: DisputeAnswered | None = None  # the latest
    answered_at: int | None = None


def _dispute_keys(entry: Entry) -> Iterable[str]:
    if isinstance(entry.event, DisputeMeasured | DisputeAnswered):
        return (seq_key(entry.event.dispute),)
    return (seq_key(entry.seq),)


def _disputed(dispute: Dispute | None, entry: Entry, _: object) -> Dispute | None:
    match event := entry.event:
        case DisputeOpened():
            return Dispute(entry.seq, entry.at, event)
        case DisputeMeasured() if dispute:
            return replace(dispute, measurements=event.measurements, measured_at=entry.at)
        case DisputeAnswered() if dispute:
            return replace(dispute, answered=event, answered_at=entry.at)
    return dispute


class DisputeColumns(Columns, frozen=True):
    endpoint: str | None
    wallet: str
    agent: str | None
    measured_at: int | None
    answered: int


def _columns(dispute: Dispute, _: int) -> DisputeColumns:
    opened, answered = dispute.opened, int(dispute.answered is not None)
    return DisputeColumns(
        NEVER, opened.endpoint, opened.wallet, opened.agent, dispute.measured_at, answered
    )


DISPUTES = Fold(
    name="disputes",
    version=2,
    state=Dispute,
    events=(DisputeOpened, DisputeMeasured, DisputeAnswered),
    keys=_dispute_keys,
    apply=_disputed,
    columns=DisputeColumns,
    derive=_columns,
    indexes=("measured_at", "answered", "wallet"),
)
