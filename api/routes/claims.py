"""Signed claims on payees and agents, with passports, badges and validation records."""

from typing import Annotated

from litestar import Response, Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from api.accountability.agents import Agent, agent_named
from api.accountability.claims import Accepted, SignedClaim, accept_claim, claim_to_sign
from api.accountability.desk import Desk
from api.accountability.passports import Passport, identity_of, passport_of, standing_claim
from api.accountability.signatures import SIGNATURE_ERRORS, ToSign
from api.accountability.validation import ValidationRecord, validation_record
from api.accounts.access import claiming_account, tie_wallet
from api.accounts.store import Accounts
from api.context import Injected
from api.errors import AnyRequest, not_found
from api.pages.formats import short, xml_text
from api.parameters import wallet_address
from api.rendering import BRIEFLY, SVG, badge

_NAME_CHARS = 24  # kept from the start of a long name

AgentId = Annotated[str, QueryParameter(name="agentId")]
Optional = FromQuery[str | None]
RequestHash = Annotated[
    str | None,
    QueryParameter(
        name="requestHash",
        pattern="^0[xX][0-9a-fA-F]{64}$",
        description="Of a validationRequest that the agent's owner has already made.",
    ),
]


class PayeeClaim(SignedClaim, frozen=True):
    wallet: str


class AgentClaim(SignedClaim, frozen=True):
    agent_id: str | int
    chain: str | None = None


@get("/v1/payees/verify")
async def get_payee_message(
    desk: Injected[Desk], wallet: FromQuery[str], name: FromQuery[str], url: Optional = None
) -> ToSign:
    """The message that claims a wallet. It writes nothing."""
    return claim_to_sign(desk, wallet_address(wallet), name, url)


@post("/v1/payees/verify", status_code=200, opt={"errors": SIGNATURE_ERRORS})
async def claim_payee(
    desk: Injected[Desk],
    accounts: Injected[Accounts],
    request: AnyRequest,
    data: JSONBody[PayeeClaim],
) -> Accepted:
    """Publishes a signed claim. An API key, if sent, ties its account to the wallet in private."""
    return await _accept(desk, accounts, request, wallet_address(data.wallet), data)


@get("/v1/agents/verify")
async def get_agent_message(
    desk: Injected[Desk],
    agent_id: AgentId,
    name: FromQuery[str],
    url: Optional = None,
    chain: Optional = None,
) -> ToSign:
    """The message that claims an ERC-8004 agent, for its registered wallet to sign."""
    return claim_to_sign(desk, agent_named(desk, agent_id, chain), name, url)


@post("/v1/agents/verify", status_code=200, opt={"errors": SIGNATURE_ERRORS})
async def claim_agent(
    desk: Injected[Desk],
    accounts: Injected[Accounts],
    request: AnyRequest,
    data: JSONBody[AgentClaim],
) -> Accepted:
    """Publishes a claim signed by the agent's registered wallet."""
    return await _accept(
        desk, accounts, request, agent_named(desk, data.agent_id, data.chain), data
    )


async def _accept(
    desk: Desk, accounts: Accounts, request: AnyRequest, subject: str | Agent, claim: SignedClaim
) -> Accepted:
    account = await claiming_account(accounts, request.scope)
    accepted = await accept_claim(desk, subject, claim)
    if account:
        await tie_wallet(accounts, account, accepted.wallet)
    return accepted


@get("/v1/agents/{id:str}/passport", cache_control=BRIEFLY)
async def get_passport(desk: Injected[Desk], id: FromPath[str], chain: Optional = None) -> Passport:
    """The agent's claim with its proof, and its last verdict if it has one."""
    return await passport_of(desk, agent_named(desk, id, chain))


@get(
    "/v1/agents/{id:str}/validation-record",
    cache_control=BRIEFLY,
    opt={"errors": {409: "A list has overtaken the last verdict."}},
)
async def get_validation_record(
    desk: Injected[Desk],
    id: FromPath[str],
    chain: Optional = None,
    request_hash: RequestHash = None,
) -> ValidationRecord:
    """The last verdict, ready for ERC-8004's Validation Registry. Nothing is sent on chain."""
    return await validation_record(desk, agent_named(desk, id, chain), request_hash)


@get("/badge/{file:str}", media_type=SVG, cache_control=BRIEFLY)
async def get_payee_badge(desk: Injected[Desk], file: FromPath[str]) -> Response[str]:
    """`ADDRESS.svg`: the claimed name, or unclaimed. A score would go stale on another's page."""
    return await _badge(desk, "payee", wallet_address(_stem(file)))


@get("/badge/agent/{file:str}", media_type=SVG, cache_control=BRIEFLY)
async def get_agent_badge(
    desk: Injected[Desk], file: FromPath[str], chain: Optional = None
) -> Response[str]:
    """`ID.svg`: claimed or unclaimed."""
    return await _badge(desk, "agent", agent_named(desk, _stem(file), chain))


def _stem(file: str) -> str:
    if not file.lower().endswith(".svg"):
        raise not_found("A badge's path ends in .svg.")
    return file[: -len(".svg")]


async def _badge(desk: Desk, kind: str, subject: str | Agent) -> Response[str]:
    async with desk.projections.view() as view:
        claimed = await standing_claim(view, subject)
    said, colour = ("claimed", "#1f5fa8") if claimed else ("unclaimed", "#6b6b6b")
    name = claimed and (await identity_of(desk, claimed)).name
    # In quotes, since nobody checked it.
    named = f" “{xml_text(short(name, _NAME_CHARS))}”" if name else ""
    return badge(f"Probelog {kind}{named}", said, colour)


ROUTER = Router(
    "/api",
    route_handlers=[
        get_payee_message,
        claim_payee,
        get_agent_message,
        claim_agent,
        get_passport,
        get_validation_record,
        get_payee_badge,
        get_agent_badge,
    ],
    tags=["Claims"],
)
