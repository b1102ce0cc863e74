"""Reads and answers disputes of both kinds."""

import re
from typing import Literal

from msgspec.structs import replace

from api.accountability import dispute_queue
from api.accountability.desk import Desk
from api.accountability.dispute_queue import Queued
from api.accountability.disputes import MAX_REASON_CHARS
from api.accountability.fields import paragraphs, seq_in
from api.accountability.statements import statement_of, text_of
from api.errors import not_found
from ledger.blobs import Blob
from ledger.days import from_iso, to_iso
from ledger.entries import decode_entry
from ledger.events.claims import DisputeAnswered, Finding
from ledger.events.corrections import CorrectionConcluded, CorrectionItemized
from projections.answers.corrections import correction_count
from projections.answers.stamp import Part, iso_or_null
from projections.folds.base import seq_key
from projections.folds.claims import DISPUTES, Dispute

_CORRECTION_ENTRIES_READ = 200


class DisputeRecord(Part, frozen=True, omit_defaults=True):
    id: str
    signed: bool
    status: Literal["open", "answered"]
    opened_at: str
    url: str | None
    agent: str | None
    wallet: str | None
    reason: str | None  # null once redacted, as is the answer
    measurements: list[int] | None  # seqs; null until measured, and for an unsigned one
    finding: Finding | None
    answer: str | None
    answered_at: str | None
    contact: str | None = None  # for the operator alone


async def dispute_record(desk: Desk, dispute_id: str) -> DisputeRecord:
    dispute_id = dispute_id.strip().lower()
    if (seq := seq_in(dispute_id)) is not None:
        if dispute := await desk.projections.latest(DISPUTES, seq_key(seq)):
            return await _signed(desk, dispute)
    elif dispute_id.isalnum() and (queued := await dispute_queue.find_queued(desk, dispute_id)):
        return _unsigned(queued)
    raise not_found("No dispute has this id.")


async def corrections_for(desk: Desk, record: DisputeRecord) -> list[str]:
    """Those that its answer names, and later ones that touch what it is about, by their ids."""
    async with desk.projections.view() as view:
        count = await correction_count(view)
    named = re.findall(r"correction #?([0-9]{1,9})\b", record.answer or "", re.IGNORECASE)
    found = {int(number) for number in named if 0 < int(number) <= count}
    start = (
        int(record.id)
        if record.signed
        else await desk.ledger.size_before(from_iso(record.opened_at))
    )
    types = [CorrectionItemized.type_name(), CorrectionConcluded.type_name()]
    for _, raw in await desk.ledger.read_raw(start, types=types, limit=_CORRECTION_ENTRIES_READ):
        match decode_entry(raw).event:
            case CorrectionItemized(number, endpoints=items) if record.url:
                found.update(int(number) for item in items if item.url == record.url)
            case CorrectionConcluded(number, payees) if not (record.url or record.agent):
                found.update(int(number) for item in payees if item.subject.id == record.wallet)
    return [str(number) for number in sorted(found)]


async def operator_list(desk: Desk, *, answered_too: bool) -> list[DisputeRecord]:
    """Signed ones first, each kind oldest first, with their private contacts."""
    async with desk.projections.view() as view:
        rows = await view.select(
            f"SELECT key FROM {view.table(DISPUTES)} WHERE answered <= ? ORDER BY key",
            (int(answered_too),),
        )
        signed = (await view.get_many(DISPUTES, [key for (key,) in rows])).values()
    contacts: dict[int, str] = dict(
        await desk.private.fetch("SELECT dispute, contact FROM dispute_contacts")
    )
    queued = await dispute_queue.all_queued(desk, answered_too=answered_too)
    return [
        *[replace(await _signed(desk, one), contact=contacts.get(one.seq)) for one in signed],
        *[replace(_unsigned(one), contact=one.contact) for one in queued],
    ]


async def answer_dispute(desk: Desk, dispute_id: str, finding: Finding, text: str) -> DisputeRecord:
    """A signed one is answered in public. A later answer takes the place of an earlier one."""
    text, record = (
        paragraphs("text", text, MAX_REASON_CHARS),
        await dispute_record(desk, dispute_id),
    )
    if not record.signed:
        await dispute_queue.answer_queued(desk, record.id, finding, text)
    elif (record.finding, record.answer) != (finding, text):
        blob = Blob.of_text(text)
        await desk.ledger.append(
            DisputeAnswered(int(record.id), finding, blob.digest), blobs=[blob]
        )
    return await dispute_record(desk, record.id)


async def _signed(desk: Desk, dispute: Dispute) -> DisputeRecord:
    opened, answered = dispute.opened, dispute.answered
    said = await statement_of(desk.ledger, opened)
    return DisputeRecord(
        id=str(dispute.seq),
        signed=True,
        status="answered" if answered else "open",
        opened_at=to_iso(dispute.at),
        url=opened.endpoint,
        agent=opened.agent,
        wallet=opened.wallet,
        reason=said.text if said else None,
        measurements=None if dispute.measurements is None else list(dispute.measurements),
        finding=answered.finding if answered else None,
        answer=await text_of(desk.ledger, answered.answer) if answered else None,
        answered_at=iso_or_null(dispute.answered_at),
    )


def _unsigned(queued: Queued) -> DisputeRecord:
    return DisputeRecord(
        id=queued.id,
        signed=False,
        status="answered" if queued.answer else "open",
        opened_at=to_iso(queued.at),
        url=queued.about.endpoint,
        agent=queued.about.agent,
        wallet=queued.about.wallet,
        reason=queued.reason,
        measurements=None,
        finding=queued.finding,
        answer=queued.answer,
        answered_at=iso_or_null(queued.answered_at),
    )
