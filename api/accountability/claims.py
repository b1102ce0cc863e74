"""Claims on a payee's wallet or on an agent. One shows who holds the key, and raises no score."""

from api.accountability import signatures
from api.accountability.agents import Agent, registered_wallet
from api.accountability.desk import Desk
from api.accountability.fields import link, one_line
from api.accountability.signatures import ToSign
from api.accountability.statements import Statement, append_signed, require_new, require_room
from api.errors import ApiError
from ledger.days import to_iso
from ledger.events.claims import ClaimAccepted, ClaimAcceptedV2
from projections.answers.stamp import Part
from projections.rules.urls import BadUrl, host_of, normalise_url

MAX_NAME_CHARS = 80


class SignedClaim(Part, frozen=True, kw_only=True):
    name: str
    issued: str
    signature: str
    url: str | None = None


class Accepted(Part, frozen=True):
    ok: bool
    wallet: str
    seq: int
    profile: str
    badge: str


def claim_to_sign(desk: Desk, subject: str | Agent, name: str, url: str | None) -> ToSign:
    """The subject is a wallet in lower case, or an agent. Nothing is written or read."""
    now, name = desk.ledger.clock(), one_line("name", name, MAX_NAME_CHARS)
    return ToSign(message=_message(desk, subject, now, name, link("url", url)), issued=to_iso(now))


async def claimant(desk: Desk, subject: str | Agent, typed: str | None) -> str:
    """The wallet that must sign. Refuses what no signature could make acceptable."""
    wallet = await _wallet_of(desk, subject)
    if typed and typed != wallet:
        reason = f"wallet: only this agent's registered wallet, {wallet}, can claim it."
        raise ApiError(403, "wallet_not_concerned", reason)
    await require_room(desk, ClaimAccepted, wallet, desk.limits.claims_per_hour)
    return wallet


async def accept_claim(desk: Desk, subject: str | Agent, claim: SignedClaim) -> Accepted:
    name, url = one_line("name", claim.name, MAX_NAME_CHARS), link("url", claim.url)
    signature = signatures.signature_bytes(claim.signature)
    issued = signatures.issued_time(claim.issued)
    # Existing clients ask for the message without the URL, and then post one.
    messages = [_message(desk, subject, issued, name, one) for one in dict.fromkeys((url, None))]
    await require_new(desk, ClaimAccepted, issued, messages, signature)
    wallet, agent = await _wallet_of(desk, subject), subject if isinstance(subject, Agent) else None
    message = await signatures.signed_message(desk, wallet, agent, signature, messages)
    url_signed = url is not None and message == messages[0]
    by_contract = signatures.signer(message, signature) != wallet
    blob = Statement(message, f"0x{signature.hex()}", name, url, url_signed, by_contract).blob()
    said = (wallet, issued, blob.digest, agent.key if agent else None)
    host = host_claimed(url) if url and url_signed else None
    seq = await append_signed(
        desk,
        ClaimAccepted,
        ClaimAcceptedV2(*said, host=host) if host else ClaimAccepted(*said),
        blob,
        per_hour=desk.limits.claims_per_hour,
        about=lambda event: event.agent or event.wallet,
    )
    return accepted_as(desk, subject, wallet, seq)


def accepted_as(desk: Desk, subject: str | Agent, wallet: str, seq: int) -> Accepted:
    if isinstance(subject, Agent):
        profile = f"/agent/{subject.id}{subject.query}"
        badge = f"/api/badge/agent/{subject.id}.svg{subject.query}"
    else:
        profile, badge = f"/payee/{wallet}", f"/api/badge/{wallet}.svg"
    return Accepted(
        ok=True,
        wallet=wallet,
        seq=seq,
        profile=desk.public_url + profile,
        badge=desk.public_url + badge,
    )


def host_claimed(url: str) -> str | None:
    """As endpoints spell it. None for a URL that no endpoint could have."""
    try:
        return host_of(normalise_url(url))
    except BadUrl:
        return None


async def _wallet_of(desk: Desk, subject: str | Agent) -> str:
    return await registered_wallet(desk, subject) if isinstance(subject, Agent) else subject


def _message(desk: Desk, subject: str | Agent, issued: int, name: str, url: str | None) -> str:
    if isinstance(subject, Agent):
        lines = {"Agent": subject.key, "Name": name, "URL": url}
        return signatures.message_of(desk, "agent claim", issued, lines)
    lines = {"Wallet": subject, "Name": name, "URL": url}
    return signatures.message_of(desk, "payee claim", issued, lines)
