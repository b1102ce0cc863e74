"""Resolves open payments on chain, earlier wallets' too, even while buying is paused or keyless."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ledger.entries import Entry
from ledger.events.base import Event
from ledger.events.outages import OutageFound
from ledger.events.payments import (
    PaymentAnsweredV2,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentSettled,
    PaymentUsed,
)
from ledger.events.tokens import Token
from probelog.deployment import Deployment
from probelog.jobs import Job, Standing, has_rpc
from probelog.wiring import memory_of, open_paying, search_for
from probers.buying.alarms import unresolved_payments
from probers.buying.chains import Chain
from probers.buying.reconciling import lost_answer
from probers.buying.records import record_once
from probers.chain.errors import CallRefused
from probers.chain.shapes import Block
from projections.answers.spending import read_outages, read_spending
from projections.folds.spending import Fate, Open, Spending

MAX_TRACED_AT_ONCE = 20


class Reconciled(Struct, frozen=True):
    settled: int = 0
    expired: int = 0
    interrupted: int = 0  # the buyer died before it could record an answer
    pending: int = 0
    traced: int = 0  # earlier settlements whose transactions were found now
    untraced: int = 0  # settlements whose transactions are still unknown
    excused: int = 0  # unsettled payments that were now recorded as part of a shared outage


async def reconcile_payments(deployment: Deployment, *, trace_all: bool = False) -> Reconciled:
    """Raises ChainUnreadable, keeping what it found. The rest stays pending.

    A transaction that was not found is sought again ever less often, or now with `trace_all`.
    """
    try:
        resolved = await _resolve(deployment, trace_all)
    finally:
        excused = await _record_outages(deployment)
    return replace(resolved, excused=excused)


async def _record_outages(deployment: Deployment) -> int:
    """Appends what the projections have found, unless another process has."""
    async with deployment.projections.current() as view:
        owed, since = (await read_outages(view)).owed, view.size

    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        recorded = {entry.event for entry in unseen}
        return [found for found in owed if found not in recorded]

    if not owed:
        return 0
    return len((await deployment.ledger.append_if(decide, types=[OutageFound], since=since)).seqs)


async def _resolve(deployment: Deployment, trace_all: bool) -> Reconciled:
    """The chains are read side by side, and one that fails holds up no other."""
    memory = memory_of(deployment)
    async with deployment.projections.current() as view:
        spending, since = await read_spending(view), view.size
    due = [
        p for p in spending.untraced if trace_all or not await memory.recall(_search(deployment, p))
    ]
    due = due[: None if trace_all else MAX_TRACED_AT_ONCE]
    found = Counter[type | str]()

    async def on_chain(token: Token) -> None:
        mine = [p for p in spending.open if _token_of(p, spending) == token]
        async with open_paying(deployment, token) as chain:
            confirmed = await chain.confirmed()
            await _find_fates(deployment, chain, confirmed, mine, since, found)
            for purchase in (p for p in due if _token_of(p, spending) == token):
                await memory.put_off(_search(deployment, purchase), purchase.at)
                fate = await chain.fate(purchase, confirmed, deployment.ledger.clock())
                if fate and _is_traced(fate):
                    recorded = await record_once(deployment.ledger, fate, since)
                    found["traced"] += recorded

    tokens = dict.fromkeys(_token_of(purchase, spending) for purchase in (*spending.open, *due))
    for failure in await asyncio.gather(*map(on_chain, tokens), return_exceptions=True):
        if failure:
            raise failure
    spending = await deployment.spending() if tokens else spending
    return Reconciled(
        settled=found[PaymentSettled] + found[PaymentUsed],
        expired=found[PaymentExpiredV2],
        interrupted=found[PaymentAnsweredV2],
        pending=sum(not purchase.resolved for purchase in spending.open),
        traced=found["traced"],
        untraced=len(spending.untraced),
    )


async def _find_fates(
    deployment: Deployment,
    chain: Chain,
    confirmed: Block,
    purchases: Sequence[Open],
    since: int,
    found: Counter[type | str],
) -> None:
    ledger, refused = deployment.ledger, None
    for purchase in purchases:
        try:
            fate = (
                None if purchase.resolved else await chain.fate(purchase, confirmed, ledger.clock())
            )
        except CallRefused as error:  # the provider is up, so the others may still resolve
            fate, refused = None, error
        for finding in filter(None, (fate, lost_answer(purchase, confirmed, ledger.clock()))):
            recorded = await record_once(ledger, finding, since)
            found[type(finding)] += recorded
        if isinstance(fate, PaymentUsed):
            await memory_of(deployment).put_off(_search(deployment, purchase), purchase.at)
    if refused:
        raise refused


def _token_of(purchase: Open, spending: Spending) -> Token:
    """The one that was signed for, even if the settings have since named another."""
    offer = purchase.authorized.offer
    known = {(w.network, w.pays_with.asset): w.pays_with for w in spending.enrolled}
    return known.get((offer.network, offer.asset)) or Token(offer.network, offer.asset)


def _is_traced(fate: Fate) -> bool:
    """Whether it may follow a `payment.used`."""
    return fate.canceled if isinstance(fate, PaymentExpired) else isinstance(fate, PaymentSettled)


def _search(deployment: Deployment, purchase: Open) -> str:
    return search_for(deployment, purchase.authorized.nonce, purchase.network)


async def _standing(deployment: Deployment) -> Standing:
    async with deployment.projections.view() as view:
        spending = await read_spending(view)
    return Standing(spending.settled_at, unresolved_payments(spending, deployment.ledger.clock()))


RECONCILE = Job(
    "reconcile",
    reconcile_payments,
    poll_s=10,
    enabled=has_rpc,
    standing=_standing,
    max_pause_s=20,  # one chain's outage fails the job, and must not delay the others' payments
)
