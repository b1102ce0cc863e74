"""For check 6: claims, disputes and samples say what their wallets signed."""

import msgspec

from api.accountability import samples
from api.accountability.claims import host_claimed
from api.accountability.signatures import MAX_AHEAD_MS, message_for, signer
from api.accountability.statements import Statement
from ledger.blobs import Blob
from ledger.entries import Entry
from ledger.events.claims import (
    ClaimAccepted,
    ClaimAcceptedV2,
    DisputeAnswered,
    DisputeMeasured,
    DisputeOpened,
    SampleSigned,
)
from probelog.audit.context import Context
from probelog.audit.replaying import Before, Watch
from probers.buying.inputs import JSON
from projections.folds.base import seq_key
from projections.folds.claims import CLAIMS, DISPUTES
from projections.folds.endpoints import ENDPOINTS
from projections.folds.outcomes import OUTCOMES
from projections.rules.urls import endpoint_id
from projections.store.view import View


class Statements(Watch):
    events = (ClaimAccepted, SampleSigned, DisputeOpened, DisputeMeasured, DisputeAnswered)

    def __init__(self, context: Context) -> None:
        self._context = context

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        event, view = entry.event, await before.view()
        if isinstance(event, DisputeMeasured | DisputeAnswered):
            return await _check_follow_up(event, view)
        if not isinstance(event, ClaimAccepted | DisputeOpened | SampleSigned):
            return None
        if event.issued > entry.at + MAX_AHEAD_MS:
            return "Its message was issued after it was recorded."
        if isinstance(event, ClaimAccepted):
            last = await view.get(CLAIMS, event.agent or event.wallet)
            if last and last.claim.issued >= event.issued:
                return f"It is no newer than the claim in entry {last.seq}."
        if isinstance(event, SampleSigned) and (problem := await _check_sample(event, view)):
            return problem
        if (content := await before.blob(event.statement)) is None:
            self._context.unchecked("signatures", entry)
            return None
        statement = msgspec.json.decode(Blob.of(content).text, type=Statement)
        return self._check_signature(entry, event.wallet, statement) or _check_message(
            event, statement, self._context.origin
        )

    def _check_signature(self, entry: Entry, wallet: str, statement: Statement) -> str | None:
        """The first release did not say which signatures a contract had accepted."""
        if signer(statement.message, bytes.fromhex(statement.signature[2:])) == wallet:
            return None
        if not (statement.by_contract or self._context.first_release_may_write(entry)):
            return f"Its signature is not that of {wallet}."
        self._context.unchecked("contract_signatures", entry)
        return None


def _check_message(
    event: ClaimAccepted | DisputeOpened | SampleSigned, said: Statement, origin: str
) -> str | None:
    """Its domain is a setting, which may have changed since."""
    if isinstance(event, DisputeOpened):
        kind = "public dispute"
        lines = {"Wallet": event.wallet, "Endpoint": event.endpoint, "Agent": event.agent}
        lines |= {"Reason": said.text}
    elif isinstance(event, SampleSigned):
        kind = samples.KIND
        lines = samples.Sample(event.wallet, event.url, event.method, event.example).lines
    else:
        url = said.url if said.url_signed else None
        if isinstance(event, ClaimAcceptedV2) and event.host != host_claimed(url or ""):
            return f"Its message names no URL on {event.host}."
        kind = "agent claim" if event.agent else "payee claim"
        lines = {"Agent": event.agent} if event.agent else {"Wallet": event.wallet}
        lines |= {"Name": said.text, "URL": url}
    domain = said.message.partition("\nDomain: ")[2].partition("\n")[0]
    if said.message != message_for(domain, origin, kind, event.issued, lines):
        return "The message that was signed does not say what this entry says."
    return None


async def _check_sample(event: SampleSigned, view: View) -> str | None:
    """A signer that is no payee gives the sample no force, so that needs no check."""
    if (endpoint := await view.get(ENDPOINTS, endpoint_id(event.url))) is None:
        return "It names an endpoint that nothing lists."
    if (last := endpoint.listings.sample) and last[1].issued >= event.issued:
        return f"It is no newer than the sample in entry {last[0]}."
    example = event.example
    if example.missing or example.content_type != (example.body and JSON):
        return "Its request holds more than the message that was signed."
    return None


async def _check_follow_up(event: DisputeMeasured | DisputeAnswered, view: View) -> str | None:
    if (dispute := await view.get(DISPUTES, seq_key(event.dispute))) is None:
        return "It names an entry that is no dispute."
    if not isinstance(event, DisputeMeasured):
        return None
    if url := dispute.opened.endpoint:
        endpoint = await view.get(ENDPOINTS, endpoint_id(url))
        made = {p.seq for p in endpoint.probes if p.seq > dispute.seq} if endpoint else set()
    else:
        made = {seq for seq in event.measurements if await view.get(OUTCOMES, seq_key(seq))}
    return None if made >= set(event.measurements) else "It names what is no new measurement."
