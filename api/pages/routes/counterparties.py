"""Payees and agents. These pages read the ledger alone, and score nobody."""

from typing import NamedTuple

from litestar import get
from litestar.params import FromPath
from litestar.response import Redirect

from api.accountability.agents import agent_named
from api.accountability.desk import Desk
from api.accountability.passports import LastScore, identity_of, last_score, standing_claim
from api.context import Injected
from api.pages.site import Page, Visit
from api.parameters import MAX_SEQ, Before, Text, network_of, wallet_address
from api.rendering import BRIEFLY
from ledger.events.verdicts import VerdictIssued
from ledger.events.wallets import Subject
from projections.answers.blocklist import listing_of
from projections.answers.dealings import dealings_with
from projections.answers.disputed import disputes_of
from projections.answers.stamp import stamp
from projections.folds.verdicts import COMPLETE_VERDICTS, subject_key
from projections.rules.networks import SOLANA, is_evm_address, wallet_spelled
from projections.store.view import View

VERDICTS_SHOWN = 10


class Record(NamedTuple):
    score: LastScore
    verdict: VerdictIssued
    earlier: list[int]


async def _record(view: View, subject: Subject) -> Record | None:
    key = subject_key(subject)
    if (last := await view.get(COMPLETE_VERDICTS, key)) is None:
        return None
    earlier = await view.history(
        COMPLETE_VERDICTS, key, before=last.seq, limit=VERDICTS_SHOWN, newest=True
    )
    return Record(await last_score(view, last), last.verdict, earlier)


@get("/payee", cache_control=BRIEFLY)
async def find_payee(visit: Injected[Visit], wallet: Text = None) -> Page | Redirect:
    if wallet:
        return Redirect(f"/payee/{wallet_spelled(wallet) or wallet_address(wallet)}")
    return visit.page("payees.html")


@get("/payee/{address:str}", cache_control=BRIEFLY)
async def payee(
    visit: Injected[Visit],
    desk: Injected[Desk],
    address: FromPath[str],
    chain: Text = None,
    before: Before = MAX_SEQ,
) -> Page:
    wallet = wallet_spelled(address) or wallet_address(address)
    network = network_of(chain, desk.observers) if is_evm_address(wallet) else SOLANA
    async with desk.projections.view() as view:
        claimed = await standing_claim(view, wallet)
        values = {
            "as_payee": await _record(view, Subject("payee", network, wallet)),
            "as_payer": await _record(view, Subject("wallet", network, wallet)),
            "listing": await listing_of(view, wallet),
            "dealings": await dealings_with(view, "pay_to", wallet, before),
            "disputes": await disputes_of(view, "wallet", wallet),
            "stamp": stamp(view),
        }
    identity = await identity_of(desk, claimed) if claimed else None
    return visit.page(
        "payee.html", 200, wallet=wallet, network=network, identity=identity, **values
    )


@get("/agent/{id:str}", cache_control=BRIEFLY)
async def agent(
    visit: Injected[Visit], desk: Injected[Desk], id: FromPath[str], chain: Text = None
) -> Page:
    named = agent_named(desk, id, chain)
    async with desk.projections.view() as view:
        claimed, stamped = await standing_claim(view, named), stamp(view)
        record = await _record(view, Subject("agent", *named))
        disputes = await disputes_of(view, "agent", named.key)
    identity = await identity_of(desk, claimed) if claimed else None
    return visit.page(
        "agent.html",
        agent=named,
        record=record,
        identity=identity,
        disputes=disputes,
        stamp=stamped,
    )


HANDLERS = [find_payee, payee, agent]
