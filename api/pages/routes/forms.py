"""The forms of the site. A refused one comes back with all that was typed."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import parse_qsl

from litestar import get, route
from litestar.params import FromPath

from api.accountability import samples, submissions
from api.accountability.agents import agent_named
from api.accountability.claims import SignedClaim, accept_claim, claim_to_sign
from api.accountability.desk import Desk
from api.accountability.dispute_records import dispute_record
from api.accountability.disputes import DisputeForm, dispute_to_sign, open_dispute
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
    """A GET only fills the fields from its query. The template gets `done`, or else `to_sign`."""
    posted = visit.request.method == "POST"
    sent = await visit.request.body() if posted else visit.request.scope["query_string"]
    try:
        form: Form = defaultdict(str, parse_qsl(sent.decode(), errors="strict"))
    except UnicodeDecodeError:
        raise invalid_request("The form is not UTF-8 text.") from None
    status, result = 200, dict[str, object](error=None, done=None, to_sign=None)
    try:
        result |= await submit(form) if posted else {}
    except ApiError as error:
        status, result["error"] = error.status, error
    return visit.page(template, status, form=form, **result, **values)


def _signature(form: Form) -> str:
    if not form["signature"].strip():
        raise invalid_request("signature: sign the message with your wallet, and paste the result.")
    return form["signature"]


@route("/signup", http_method=["GET", "POST"])
async def signup(visit: Injected[Visit], accounts: Injected[Accounts]) -> Page:
    async def submit(form: Form) -> Result:
        client = str(visit.request.scope.get(CLIENT))
        return {"done": await sign_up(accounts, client, name=form["name"], email=form["email"])}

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
            return {"to_sign": claim_to_sign(desk, subject, name, url)}
        signed = SignedClaim(name=name, url=url, issued=form["issued"], signature=_signature(form))
        return {"done": await accept_claim(desk, subject, signed)}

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
        )
        if form["action"] == "sign":
            return {"to_sign": await dispute_to_sign(desk, filled)}
        return {"done": await open_dispute(desk, filled)}

    return await _form_page(visit, "dispute.html", submit)


@get("/dispute/{id:str}")
async def dispute_status(visit: Injected[Visit], desk: Injected[Desk], id: FromPath[str]) -> Page:
    return visit.page("dispute_status.html", dispute=await dispute_record(desk, id))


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
        return {"done": await samples.accept_sample(desk, router_outbound, signed)}

    return await _form_page(visit, "sample.html", submit)


HANDLERS = [signup, claim, dispute, dispute_status, submission, submission_status, sample]
