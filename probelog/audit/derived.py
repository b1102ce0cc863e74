"""For check 6: the entries that must follow from those before them. `watching` lists the rules."""

from typing import get_args

from msgspec.structs import asdict

from anchoring.headers import Header, check_block
from anchoring.proofs import BadTimestamp, BlockClaim, Proof
from ledger.batches import MAX_BATCH_PROBES, batch_digest, is_signed
from ledger.entries import Entry, event_bytes
from ledger.events.anchors import AnchorVerified
from ledger.events.base import Event
from ledger.events.catalog import EndpointDelisted
from ledger.events.claims import SignedEvent
from ledger.events.core import RulesAdopted
from ledger.events.corrections import (
    CorrectionConcluded,
    CorrectionIssued,
    CorrectionItemized,
    EvidenceRetracted,
)
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.other_payments import PaymentAttested, PaymentRouted, ScoreSold
from ledger.events.outages import OutageFound
from ledger.events.outcomes import (
    AddressBenchmarked,
    OutcomeConfirmed,
    OutcomeDetected,
    OutcomeReported,
)
from ledger.events.payments import PaymentAuthorized, PaymentRefused
from ledger.events.probes import EndpointProbed
from ledger.events.vantages import VantageEnrolled, VantageReported, VantageRevoked
from ledger.events.verdicts import VerdictIssued
from ledger.events.wallets import WalletObserved
from probelog.audit.context import Context
from probelog.audit.corrections import Corrections
from probelog.audit.purchases import Purchases
from probelog.audit.refusals import Refusals
from probelog.audit.replaying import Before, Watch, Watching
from probelog.audit.sightings import Listings, Probes
from probelog.audit.statements import Statements
from probelog.audit.times import Times
from projections.answers.spending import read_outages
from projections.answers.wallet_records import WalletRecords
from projections.folds.base import seq_key
from projections.folds.digests import DIGESTS
from projections.folds.outcomes import OUTCOMES
from projections.folds.vantages import VANTAGES, Vantage, enrolment
from projections.folds.wallet_payments import ATTESTATION_SEQS
from projections.store.view import View

_COUNTERPARTIES = (WalletObserved, VerdictIssued, PaymentAttested, OutcomeReported)
_BY_NONCE = (PaymentRouted, ScoreSold)
_Grade = OutcomeDetected | OutcomeConfirmed | AddressBenchmarked

COUNTED: dict[str, tuple[type[Event], ...]] = {
    "outcomes_and_benchmark_scores": get_args(_Grade),
    "corrections": (CorrectionIssued,),
    "evaluations_and_retractions": (EvidenceRetracted, PurchaseEvaluated),
    "correction_details": (CorrectionItemized,),
    "correction_conclusions": (CorrectionConcluded,),
    "purchases": (PaymentAuthorized,),
    "refusals": (PaymentRefused,),
    "delistings": (EndpointDelisted,),
    "signed_statements": (SignedEvent,),
    "recorded_headers": (AnchorVerified,),
    "shared_outages": (OutageFound,),
    "verdicts": (VerdictIssued,),
    "distinct_attestations": (PaymentAttested,),
    "vantage_batches": (VantageReported,),
}
"""What the report calls the entries that a watch has passed."""


def watching(context: Context) -> Watching:
    probes = Probes(context)
    kinds = (SingleEntries, VantageSignatures, Corrections, Purchases, Refusals, Listings)
    watches = (*(kind(context) for kind in kinds), probes, Statements(context), Times(context))
    return Watching(watches, COUNTED, probes.sieve)


class SingleEntries(Watch):
    """Recomputes each entry that follows from the state just before it."""

    events = (
        *(AnchorVerified, OutageFound, RulesAdopted),
        *(*get_args(_Grade), *_COUNTERPARTIES, *_BY_NONCE),
    )

    def __init__(self, context: Context) -> None:
        self._context = context
        self._observed = context.store.kept("observed", list[Entry])  # the latest alone
        self._booked = context.store.shelf("booked", int)  # routed and sold payments' seqs

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        match event := entry.event:
            case OutcomeDetected() | OutcomeConfirmed() | AddressBenchmarked():
                return await _check_grade(event, entry.at, await before.view())
            case AnchorVerified():
                return await _check_header(event, await before.view())
            case OutageFound():
                return _check_outage(event, (await read_outages(await before.view())).owed)
            case RulesAdopted() if event.version < self._context.rules_version:
                return "A ledger never goes back to earlier rules."
            case RulesAdopted():
                self._context.adopt(event, entry.at)
            case OutcomeReported() if not await (await before.view()).get(
                OUTCOMES, seq_key(event.verdict)
            ):
                return "It names an entry that is no verdict."
            case WalletObserved():
                self._observed[:] = [entry]
            case VerdictIssued():
                observed = next((e.event for e in self._observed if e.seq == entry.seq - 1), None)
                return await _check_verdict(event, observed, await before.view())
            case PaymentRouted() | ScoreSold():
                key = f"{event.type_name()} {event.payer} {event.nonce}".lower()
                if (booked := self._booked.setdefault(key, entry.seq)) != entry.seq:
                    return f"Entry {booked} already books this payment."
            case PaymentAttested():
                [key] = ATTESTATION_SEQS.keys(entry)
                if key != key.lower():  # the same payment would count again
                    return "Its transaction or payer is not in lower case."
                if first := await (await before.view()).get(ATTESTATION_SEQS, key):
                    return f"Entry {first} already attests this payment."
        return None


async def _check_grade(event: _Grade, at: int, view: View) -> str | None:
    """These are the entries by which the operator could flatter the accuracy ledger."""
    if not (followed := await view.get(OUTCOMES, seq_key(event.verdict))):
        return "It names an entry that is no verdict."
    if isinstance(event, OutcomeConfirmed):
        fits = any(report.seq == event.report for report in followed.reports)
        return None if fits else "It names an entry that is no report on that verdict."
    if isinstance(event, AddressBenchmarked):
        fits = (followed.subject.kind, followed.subject.id) == (event.kind, event.address)
        return None if fits else "Its verdict is about another subject."
    if followed.outcome_by(event.seen, min(event.observed_at, at)) != event.outcome:
        return "Its outcome does not follow from what it says was seen."
    return None


async def _check_header(event: AnchorVerified, view: View) -> str | None:
    """Whether the recorded header is Bitcoin's, with enough work, is for check 5."""
    if not (day := await view.get(DIGESTS, event.day)):
        return "Its day has no seal."
    header = Header(bytes.fromhex(event.header))
    if (header.hash, header.time_ms) != (event.block_hash, event.block_time):
        return "Its block hash or time is not its header's."
    claim = BlockClaim(event.block_height, header.merkle_root)
    proofs = [anchor.proof for anchor in day.anchors if anchor.calendar == event.calendar]
    try:
        if claim not in Proof(day.seal.checkpoint.encode()).add_recorded(proofs).blocks:
            return "No recorded proof leads to its header."
        check_block(claim, header, event.day, min_work_bits=1)
    except BadTimestamp as error:
        return str(error)
    return None


def _check_outage(event: OutageFound, owed: tuple[OutageFound, ...]) -> str | None:
    """They are recorded in the order found, so that the operator cannot choose whom to excuse."""
    if event not in owed:
        return "The payments before it show no such outage."
    return None if event == owed[0] else f"It passes over {owed[0].url}, which an outage excuses."


async def _check_verdict(event: Event, observed: Event | None, view: View) -> str | None:
    if not isinstance(observed, WalletObserved):
        return "The entry before it is not an observation."
    verdict = (await WalletRecords.of(view, observed)).verdict(observed)
    if type(event) is not type(verdict):
        return f"The rules in force give a {verdict.type_name()}."
    expected = asdict(verdict)
    for name, stated in asdict(event).items():
        if stated != expected[name]:
            return f"Its {name} is {stated!r}, and the rules give {expected[name]!r}."
    return None


class VantageSignatures(Watch):
    events = VANTAGES.events

    def __init__(self, context: Context) -> None:
        self._origin = context.origin
        self._known = context.store.kept("vantages", dict[str, Vantage | None])
        self._batches = context.store.shelf("batches", bool)  # by digest
        self._report: VantageReported | None = None  # no run ends well inside a batch
        self._signed: list[bytes] = []

    @property
    def alert(self) -> bool:
        return bool(self._known)

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        event = entry.event
        if self._report:
            return self._in_batch(self._report, entry, raw)
        if isinstance(event, VantageEnrolled | VantageRevoked):
            self._known[event.vantage] = enrolment(self._known.get(event.vantage), entry)
        elif isinstance(event, EndpointProbed | VantageReported):
            vantage = self._known.get(event.vantage)
            if isinstance(event, VantageReported):
                return self._begin(event, vantage)
            if vantage:
                return f"It bears the name of the vantage {event.vantage}, which did not sign it."
        return None

    def end(self) -> str | None:
        """A batch is one commit, so no honest checkpoint falls inside it."""
        if self._report:
            return f"The log ends inside a batch, so {self._report.vantage} signed none of it."
        return None

    def _begin(self, report: VantageReported, vantage: Vantage | None) -> str | None:
        if vantage is None or vantage.revoked_at is not None:
            return f"The vantage {report.vantage} was not enrolled, or was revoked."
        if not is_signed(self._origin, report, vantage.public_key):
            return f"Its signature is not that of the vantage {report.vantage}."
        if not 1 <= report.probes <= MAX_BATCH_PROBES:
            return f"A batch holds from 1 to {MAX_BATCH_PROBES} probes."
        if report.digest in self._batches:
            return f"This batch by {report.vantage} is in the log already."
        self._batches[report.digest] = True
        self._report = report
        return None

    def _in_batch(self, report: VantageReported, entry: Entry, raw: bytes) -> str | None:
        if not isinstance(entry.event, EndpointProbed) or entry.event.vantage != report.vantage:
            return f"A probe by {report.vantage} was due here, as part of its batch."
        self._signed.append(event_bytes(raw))
        if len(self._signed) == report.probes:
            digest, self._report, self._signed = batch_digest(self._signed), None, []
            if digest != report.digest:
                return f"The batch that ends here is not what {report.vantage} signed."
        return None
