"""Opens disputes. One signed by the wallet concerned is public; any other waits in private."""

from api.accountability import signatures
from api.accountability.agents import Agent, agent_named, registered_wallet
from api.accountability.desk import Desk
from api.accountability.dispute_queue import About, enqueue
from api.accountability.evidence import TOKEN_VALID_MS, evidence_token
from api.accountability.fields import one_line, paragraphs
from api.accountability.signatures import ToSign
from api.accountability.statements import (
    Repeated,
    Statement,
    append_signed,
    require_new,
    require_room,
)
from api.errors import ApiError, invalid_request, not_found
from api.parameters import endpoint_url, wallet_address
from ledger.days import to_iso
from ledger.events.claims import DisputeOpened
from projections.answers.blocklist import is_blocked
from projections.answers.disputed import disputed_subjects
from projections.answers.lookup import find_endpoint, find_pasted, tracked_host
from projections.answers.stamp import Part
from projections.rules.networks import normalise_address
from projections.rules.urls import bracketed, pasted_urls

MAX_REASON_CHARS = 2000
MAX_CONTACT_CHARS = 200
MAX_TICKET_CHARS = 200


class DisputeForm(Part, frozen=True):
    """With a URL or an agent, `wallet` is the signer. Alone, it is also what is disputed."""

    reason: str
    url: str | None = None
    agent_id: str | int | None = None
    chain: str | None = None
    wallet: str | None = None
    contact: str | None = None  # always private
    issued: str | None = None
    signature: str | None = None
    ticket: str | None = None  # a secret of the sender's: a repeat with it gets the same answer


class Opened(Part, frozen=True):
    ok: bool
    id: str
    signed: bool
    status_url: str
    responses_url: str | None = None  # secret: whoever has it can download the responses


async def dispute_to_sign(desk: Desk, form: DisputeForm) -> ToSign:
    about, now = await _about(desk, form), desk.ledger.clock()
    return ToSign(message=_message(desk, about, now, _reason(form.reason)), issued=to_iso(now))


async def require_signable(desk: Desk, form: DisputeForm) -> None:
    """Refuses what no signature could make acceptable."""
    _contact(form.contact)
    about = await _about(desk, form)
    await _require_concerned(desk, about)
    await require_room(desk, DisputeOpened, _signer(about), desk.limits.signed_disputes_per_hour)


async def open_dispute(desk: Desk, form: DisputeForm) -> Opened:
    reason, contact, about = _reason(form.reason), _contact(form.contact), await _about(desk, form)
    ticket = one_line("ticket", form.ticket, MAX_TICKET_CHARS) if form.ticket else None
    if form.signature:
        seq = await _publish_once(desk, about, reason, form, ticket)
        return await _opened_signed(desk, seq, about, contact)
    queued = await enqueue(desk, about, reason, contact, ticket)
    return Opened(ok=True, id=queued, signed=False, status_url=_status_url(desk, queued))


async def _about(desk: Desk, form: DisputeForm) -> About:
    wallet = wallet_address(form.wallet) if form.wallet else None
    if form.agent_id is not None and form.agent_id != "":
        if form.url:
            raise invalid_request("url: give it or agentId, not both.")
        return About(wallet, agent=agent_named(desk, form.agent_id, form.chain).key)
    if not form.url:
        if wallet is None:
            raise invalid_request("url: name what you dispute with url, agentId or wallet.")
        return About(wallet)
    async with desk.projections.view() as view:
        endpoint = await find_pasted(view, form.url)
        host = None if endpoint else await tracked_host(view, form.url, any_path=True)
    if endpoint is None:
        endpoint_url(pasted_urls(form.url)[0])  # says what is wrong with one that is no URL
        others = (
            f" Those that we know on its host are at /seller/{bracketed(host)}." if host else ""
        )
        raise not_found(f"url: we publish nothing about this endpoint.{others}")
    return About(wallet, endpoint=endpoint.url)


async def _publish_once(
    desk: Desk, about: About, reason: str, form: DisputeForm, ticket: str | None
) -> int:
    """Returns the seq, and again for a repeat whose ticket came before the signature was public."""
    wallet, signed = _signer(about), signatures.signature_bytes(form.signature or "")
    issued = signatures.issued_time(form.issued or "")
    message = _message(desk, about, issued, reason)
    by_contract = signatures.signer(message, signed) != wallet
    blob = Statement(message, f"0x{signed.hex()}", reason, by_contract=by_contract).blob()
    stub = desk.keyed_hash(f"ticket {[ticket, message, signed.hex()]}") if ticket else ""
    try:
        await require_new(desk, DisputeOpened, issued, [message], signed)
        await _require_concerned(desk, about)
        await signatures.signed_message(desk, wallet, _agent(about), signed, [message])
        if ticket:
            await _keep_ticket(desk, stub)
        return await append_signed(
            desk,
            DisputeOpened,
            DisputeOpened(wallet, issued, blob.digest, about.endpoint, about.agent),
            blob,
            per_hour=desk.limits.signed_disputes_per_hour,
            about=lambda event: (event.wallet, event.endpoint, event.agent),
        )
    except Repeated as repeat:
        if await desk.private.fetch("SELECT 1 FROM dispute_tickets WHERE ticket = ?", (stub,)):
            return repeat.seq
        raise


async def _keep_ticket(desk: Desk, stub: str) -> None:
    now = desk.ledger.clock()
    async with desk.private.write() as tx:
        await tx.execute("DELETE FROM dispute_tickets WHERE at < ?", (now - TOKEN_VALID_MS,))
        await tx.execute(
            "INSERT INTO dispute_tickets VALUES (?, ?) ON CONFLICT DO NOTHING", (stub, now)
        )


async def _opened_signed(desk: Desk, seq: int, about: About, contact: str | None) -> Opened:
    if contact:
        async with desk.private.write() as tx:
            await tx.execute(
                "INSERT INTO dispute_contacts VALUES (?, ?)"
                " ON CONFLICT (dispute) DO UPDATE SET contact = excluded.contact",
                (seq, contact),
            )
    status_url = _status_url(desk, str(seq))
    responses = f"{status_url}/responses?token={evidence_token(desk, seq)}"
    return Opened(
        ok=True,
        id=str(seq),
        signed=True,
        status_url=status_url,
        responses_url=responses if about.endpoint else None,
    )


async def _require_concerned(desk: Desk, about: About) -> None:
    """So a wallet made for the occasion can neither reach the ledger nor have itself scored."""
    wallet, url, agent = _signer(about), about.endpoint, _agent(about)
    async with desk.projections.view() as view:
        if url and (endpoint := await find_endpoint(view, url)):
            paid = {normalise_address(offer.pay_to, offer.network) for offer in endpoint.offers}
            if wallet not in paid | {purchase.pay_to for purchase in endpoint.purchases}:
                raise _not_concerned("a payTo of this endpoint")
            return
        scored = await disputed_subjects(view, wallet, agent.key if agent else None)
        if not (scored or (not agent and await is_blocked(view, wallet))):
            raise not_found(f"{'agentId' if agent else 'wallet'}: we have no verdict on it.")
    if agent and wallet != await registered_wallet(desk, agent):
        raise _not_concerned("this agent's registered wallet")


def _not_concerned(role: str) -> ApiError:
    reason = f"wallet: it is not {role}. Sign with that wallet, or send the dispute unsigned."
    return ApiError(403, "wallet_not_concerned", reason)


def _message(desk: Desk, about: About, issued: int, reason: str) -> str:
    lines = {"Wallet": _signer(about), "Endpoint": about.endpoint, "Agent": about.agent}
    return signatures.message_of(desk, "public dispute", issued, {**lines, "Reason": reason})


def _signer(about: About) -> str:
    if about.wallet is None:
        raise invalid_request("wallet: a signed dispute names the wallet that signs it.")
    return about.wallet


def _agent(about: About) -> Agent | None:
    return Agent(*about.agent.split()) if about.agent else None


def _reason(typed: str) -> str:
    return paragraphs("reason", typed, MAX_REASON_CHARS)


def _contact(typed: str | None) -> str | None:
    return one_line("contact", typed, MAX_CONTACT_CHARS) if typed and typed.strip() else None


def _status_url(desk: Desk, dispute_id: str) -> str:
    return f"{desk.public_url}/api/v1/disputes/{dispute_id}"
