"""Owns up to the payments that a restored ledger lacks.

For each network that we have paid on, or hold a key for:

1. A restore appends `admission.opened`. From then on nothing is bought there.
2. Every enrolled wallet's payments are read from the chain, and each that the ledger lacks is
   appended as `payment.admitted`. This is repeated, by whoever comes next, until step 3.
3. Once the reading has passed the expiry of anything signed before the restore,
   `admission.closed` lets buying go on.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce

from ledger.days import MINUTE_MS, SECOND_MS, to_iso
from ledger.entries import Entry, decode_entry
from ledger.errors import ClockJumped
from ledger.events.admissions import AdmissionClosed, AdmissionOpened, PaymentAdmitted
from ledger.events.base import Event
from ledger.events.core import ClockConfirmed
from ledger.events.payments import BuyingPaused, PaymentAuthorized, WalletEnrolled
from ledger.events.tokens import Address, Network, Token
from ledger.storage.log import Ledger
from probelog.deployment import Deployment
from probelog.jobs import Job, Standing, has_rpc
from probelog.service.board import Notice, Problem, post, read_notices, record_findings
from probelog.wiring import open_paying
from probers.buying.chains import Chain, key_for, kind_of, wallet_for
from probers.buying.records import enrolment
from probers.buying.stops import MAX_CLOCK_AHEAD_S
from probers.chain.errors import ChainUnreadable
from probers.chain.nonces import Payment
from probers.chain.settings import PayingChain, rpc_setting
from probers.chain.shapes import Block
from projections.answers.spending import read_spending
from projections.folds.spending import Spending, spend

STRETCH_BLOCKS = 20_000  # a search that is cut short repeats at most this many
MAX_DEPTH_WAIT_S = 60
_BY_A_RESTORE = (BuyingPaused, ClockConfirmed, AdmissionOpened)
UNSEARCHED = (
    "The chain could not be searched for payments that the restored ledger lacks, so nothing is "
    "bought. Name a provider that serves logs in {setting}. `serve` and `buy` try again."
)
ADMIT_WITHIN_MS = 10 * MINUTE_MS  # of the last moment at which a lost signature was valid


@dataclass
class Admission:
    admitted: list[PaymentAdmitted] = field(default_factory=list)
    waiting: str | None = None  # why it is not over


class Searched(Notice, frozen=True):
    """How far the search has come. If the board is lost, it begins again."""

    block_number: int


Wallets = dict[Address, int]
"""Each with the block of its newest enrolment."""


async def open_admission(ledger: Ledger, paying: Sequence[PayingChain]) -> None:
    """Bars buying until the chains have been searched. It contacts nobody."""
    blocks = dict[Network, int]()
    # Whatever was lost on a network was signed after the newest of these that the ledger has.
    async for entry in ledger.entries(types=[WalletEnrolled, PaymentAuthorized, AdmissionClosed]):
        match event := entry.event:
            case PaymentAuthorized() if event.block_number is not None:
                blocks[event.offer.network] = event.block_number
            case WalletEnrolled() | AdmissionClosed():
                blocks[event.network] = event.block_number
    opened = [AdmissionOpened(from_block=block, network=n) for n, block in blocks.items()]
    for network in (chain.network for chain in paying):
        if network not in blocks and key_for(network):  # its enrolment may be among what was lost
            entries = (decode_entry(raw) for _, raw in await ledger.read_raw(newest=True))
            copied = next(e for e in entries if not isinstance(e.event, _BY_A_RESTORE))
            since = copied.at // SECOND_MS - MAX_CLOCK_AHEAD_S
            opened.append(AdmissionOpened(from_time=since, network=network))
    if opened:
        await ledger.append(*opened)


async def admit_lost_payments(deployment: Deployment) -> Admission:
    """Carries on with the open admissions. An unreadable chain leaves its own open."""
    done = Admission()
    if networks := (await deployment.spending()).admitting:
        async with deployment.ledger.database.exclusive("admitting"):
            problems = []
            for network in networks:
                try:
                    await _search(deployment, network, done)
                except ChainUnreadable as error:
                    unsearched = UNSEARCHED.format(setting=rpc_setting(network))
                    problems.append(Problem(unsearched, str(error)))
                except ClockJumped as error:
                    done.waiting = f"Nothing can be admitted or bought yet. {error}"
            failures = " ".join(f"{one.sentence} {one.detail}" for one in problems)
            done.waiting = failures or done.waiting
            await record_findings(deployment, ADMISSION.name, problems)
    return done


async def _search(deployment: Deployment, network: Network, done: Admission) -> None:
    ledger, spending = deployment.ledger, await deployment.spending()
    opened = spending.admitting.get(network)
    opening = await ledger.entry(opened.seq) if opened else None
    if not (opened and opening and isinstance(opening.event, AdmissionOpened)):
        return  # another process has just closed it
    tokens = [wallet.pays_with for wallet in spending.enrolled if wallet.network == network]
    tokens += [chain.money for chain in deployment.settings.paying if chain.network == network]
    if not tokens:
        raise ChainUnreadable("None is set.")
    reached = []
    for token in dict.fromkeys(tokens):
        async with open_paying(deployment, token) as chain:
            if (first := opening.event.from_block) is None:
                first = (await chain.block_before(opening.event.from_time or 0)).number
            reached.append(await _search_token(deployment, chain, opening.at, first, done))
    confirmed = min(reached, key=lambda block: block.number)
    valid_s = deployment.settings.buying.max_authorization_seconds + kind_of(network).grace_s
    valid_until = opened.restored_at + valid_s * SECOND_MS
    if confirmed.time * SECOND_MS <= valid_until:
        done.waiting = (
            f"A payment signed before the restore could settle until {to_iso(valid_until)}. "
            "Nothing is bought until `serve` or `buy` has read the chain past that time."
        )
        return

    def close(_: int, later: Sequence[Entry]) -> list[Event]:
        reopened = network in reduce(spend, later, Spending()).admitting
        return [] if reopened else [AdmissionClosed(confirmed.number, network)]

    await ledger.append_if(close, types=[AdmissionOpened], since=opening.seq + 1)


async def _search_token(
    deployment: Deployment, chain: Chain, opened_at: int, first: int, done: Admission
) -> Block:
    """Admits what its wallets paid from the block `first` on, and gives the last block read."""
    wallets = await _enrolments(deployment, chain, first)
    # Another wallet makes it another search.
    name = " ".join((str(opened_at), chain.network, chain.token.asset, *wallets))
    if searched := (await read_notices(deployment, Searched)).get(name):
        first = searched.block_number + 1
    confirmed = await _deep_enough(chain, wallets, first)
    for start in range(first, confirmed.number + 1, STRETCH_BLOCKS):
        end = min(start + STRETCH_BLOCKS - 1, confirmed.number)
        for wallet, enrolled in wallets.items():
            found = [paid async for paid in chain.payments(wallet, max(start, enrolled), end)]
            done.admitted += await _admit(deployment.ledger, chain.token, found)
        await post(deployment, name, Searched(deployment.ledger.clock(), end))
    return confirmed


async def _enrolments(deployment: Deployment, chain: Chain, first: int) -> Wallets:
    """The wallet whose key we hold is enrolled from the block `first`, if the ledger lacks it."""
    token, enrolled = chain.token, (await deployment.spending()).enrolled
    wallets = {one.address: one.block_number for one in enrolled if one.pays_with == token}
    in_use = token in (one.money for one in deployment.settings.paying)
    if in_use and (held := wallet_for(token.network)) and held.address not in wallets:
        await chain.check()  # since an enrolment states the token's decimals for ever
        await deployment.ledger.append(enrolment(held.address, token, first))
        wallets[held.address] = first
    return dict(sorted(wallets.items()))


async def _deep_enough(chain: Chain, wallets: Wallets, first: int) -> Block:
    """The confirmed block, after a short wait if a payment lies between it and the head.

    An admission stands for ever, so none is made from a block that may yet be replaced.
    """
    confirmed, head = await chain.confirmed(), await chain.head()
    start = max(first, confirmed.number + 1)
    recent = [n for wallet in wallets async for n in chain.payment_ids(wallet, start, head.number)]
    with suppress(TimeoutError):
        async with asyncio.timeout(MAX_DEPTH_WAIT_S):
            while recent and confirmed.number < head.number:
                await asyncio.sleep(1)
                confirmed = await chain.confirmed()
    return confirmed


async def _admit(ledger: Ledger, token: Token, found: Sequence[Payment]) -> list[PaymentAdmitted]:
    """Appends those that the ledger lacks. The caller's lock keeps any from being added twice."""
    lacking = {(paid.payer, paid.nonce): paid for paid in found}
    if lacking:
        async for entry in ledger.entries(types=[PaymentAuthorized, PaymentAdmitted]):
            if isinstance(entry.event, PaymentAuthorized | PaymentAdmitted):
                lacking.pop((entry.event.payer, entry.event.nonce), None)
    admitted = [
        PaymentAdmitted(
            p.payer,
            p.nonce,
            p.pay_to,
            str(p.amount),
            p.tx_hash,
            p.block_number,
            p.block_time,
            token,
        )
        for p in lacking.values()
    ]
    if admitted:
        await ledger.append(*admitted)
    return admitted


async def _standing(deployment: Deployment) -> Standing:
    async with deployment.projections.view() as view:
        admitting = (await read_spending(view)).admitting.values()
    at = min((opened.restored_at for opened in admitting), default=None)
    valid_ms = deployment.settings.buying.max_authorization_seconds * SECOND_MS
    if at is None or deployment.ledger.clock() - at < valid_ms + ADMIT_WITHIN_MS:
        return Standing()
    late = (
        f"The chain has not been searched for payments since the restore at {to_iso(at)}. "
        "`serve` or `buy` does that."
    )
    return Standing(overdue=[late])


ADMISSION = Job("admission", admit_lost_payments, poll_s=60, enabled=has_rpc, standing=_standing)
