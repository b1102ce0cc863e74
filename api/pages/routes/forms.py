"""The forms of the site. A refused one comes back with all that was typed.

Each is safe to repeat. A form that leads to a secret carries a random *ticket*, which only its
browser has, and a repeat is shown the secret again only with that ticket.
"""

import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import parse_qsl

from litestar import get, route
from litestar.params import FromPath

from api.accountability import claims, samples, submissions
from api.accountability.agents import agent_named
from api.accountability.desk import Desk
from api.accountability.dispute_records import corrections_for, dispute_record
from api.accountability.disputes import DisputeForm, dispute_to_sign, open_dispute, require_signable
from api.accountability.statements import Repeated
from api.accounts.keys import sign_up
from api.accounts.store import Accounts
from api.context import Injected
from api.edge.front import CLIENT
from api.errors import ApiError, invalid_request
from api.pages.site import Page, Visit
from api.parameters import wallet_address
from probers.outbound.client import Outbound

Form: TypeAlias = defaultdict[str, str]
Result: TypeAlias = dict[str, object]


async def _form_page(
    visit: Visit, template: str, submit: Callable[[Form], Awaitable[Result]], **values: object
) -> Page:
    """A GET only fills the fields from its query. The template gets what `submit` gives."""
    posted = visit.request.method == "POST"
    sent = await visit.request.body() if posted else visit.request.scope["query_string"]
    try:
        form: Form = defaultdict(str, parse_qsl(sent.decode(), errors="strict"))
    except UnicodeDecodeError:
        raise invalid_request("The form is not UTF-8 text.") from None
    status, result = 200, dict[str, object](error=None, done=None, to_sign=None, published=None)
    try:
        result |= await submit(form) if posted else {}
    except ApiError as error:
        status, result["error"] = error.status, error
    form["ticket"] = secrets.token_hex(16)
    return visit.page(template, status, form=form, **result, **values)


def _signature(form: Form) -> str:
    if not form["signature"].strip():
        raise invalid_request("signature: sign the message with your wallet, and paste the result.")
    return form["signature"]


@route("/signup", http_method=["GET", "POST"])
async def signup(
    visit: Injected[Visit], desk: Injected[Desk], accounts: Injected[Accounts]
) -> Page:
    async def submit(form: Form) -> Result:
        client = str(visit.request.scope.get(CLIENT))
        name, email = form["name"], form["email"]
        secret = form["ticket"] and desk.keyed_hash(f"key {[form['ticket'], name, email]}")
        return {"done": await sign_up(accounts, client, name=name, email=email, secret=secret)}

    return await _form_page(visit, "signup.html", submit, settings=accounts.settings)


@route("/claim", http_method=["GET", "POST"])
async def claim(visit: Injected[Visit], desk: Injected[Desk]) -> Page:
    async def submit(form: Form) -> Result:
        name, url = form["name"], form["url"] or None
        subject = (
            agent_named(desk, form["agentId"], form["chain"])
            if form["agentId"]
            else wallet_address(form["wallet"])
        )
        if not form["issued"]:
            to_sign = claims.claim_to_sign(desk, subject, name, url)
            typed = form["wallet"].strip() and wallet_address(form["wallet"])
            form["wallet"] = await claims.claimant(desk, subject, typed)
            return {"to_sign": to_sign}
        signature = _signature(form)
        signed = claims.SignedClaim(name=name, url=url, issued=form["issued"], signature=signature)
        try:
            return {"done": await claims.accept_claim(desk, subject, signed)}
        except Repeated as repeat:
            return {"done": claims.accepted_as(desk, subject, repeat.event.wallet, repeat.seq)}

    return await _form_page(visit, "claim.html", submit)


@route("/dispute", http_method=["GET", "POST"])
async def dispute(visit: Injected[Visit], desk: Injected[Desk]) -> Page:
    async def submit(form: Form) -> Result:
        filled = DisputeForm(
            reason=form["reason"],
            url=form["url"].strip(),
            agent_id=form["agentId"].strip(),
            chain=form["chain"],
            wallet=form["wallet"].strip(),
            contact=form["contact"],
            issued=form["issued"],
            signature=_signature(form) if form["issued"] else None,
            # The first step is on cached pages, so the address is its ticket. A stranger who
            # shares that still lacks the private words.
            ticket=form["ticket"] if form["issued"] else str(visit.request.scope.get(CLIENT)),
        )
        if form["action"] == "sign":
            to_sign = await dispute_to_sign(desk, filled)
            await require_signable(desk, filled)
            return {"to_sign": to_sign}
        try:
            return {"done": await open_dispute(desk, filled)}
        except Repeated as repeat:
            return {"published": repeat.seq}

    return await _form_page(visit, "dispute.html", submit)


@get("/dispute/{id:str}")
async def dispute_status(visit: Injected[Visit], desk: Injected[Desk], id: FromPath[str]) -> Page:
    record = await dispute_record(desk, id)
    corrections = await corrections_for(desk, record)
    return visit.page("dispute_status.html", dispute=record, corrections=corrections)


@route("/submit", http_method=["GET", "POST"])
async def submission(
    visit: Injected[Visit], desk: Injected[Desk], router_outbound: Injected[Outbound]
) -> Page:
    async def submit(form: Form) -> Result:
        client = str(visit.request.scope.get(CLIENT))
        return {"done": await submissions.submit(desk, router_outbound, client, form["url"])}

    return await _form_page(visit, "submit.html", submit)


@get("/submit/{id:str}")
async def submission_status(
    visit: Injected[Visit], desk: Injected[Desk], id: FromPath[str]
) -> Page:
    return visit.page("submit.html", done=await submissions.submission_of(desk, id))


@route("/sample", http_method=["GET", "POST"])
async def sample(
    visit: Injected[Visit], desk: Injected[Desk], router_outbound: Injected[Outbound]
) -> Page:
    async def submit(form: Form) -> Result:
        typed = form["wallet"], form["url"], form["method"], form["body"]
        if not form["issued"]:
            return {"to_sign": await samples.sample_to_sign(desk, samples.SampleForm(*typed))}
        signed = samples.SampleForm(*typed, form["issued"], _signature(form))
        try:
            return {"done": await samples.accept_sample(desk, router_outbound, signed)}
        except Repeated as repeat:
            return {"published": repeat.seq}

    return await _form_page(visit, "sample.html", submit)


HANDLERS = [signup, claim, dispute, dispute_status, submission, submission_status, sample]
