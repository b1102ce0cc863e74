"""Decisions from memory, since an agent asks for one before every payment.

The part that does not depend on the quote is kept for the endpoints asked about lately. It is
never stale: each request waits for a look at the projections, the ledger's soundness and the keys
that began after it came. Requests that wait together share one look.
"""

import asyncio
from itertools import chain
from typing import NamedTuple, TypeVar

from api.scorecards import SignedDecision, signed_decision
from ledger.checkpoints import Checkpoint
from ledger.events.base import EndpointEvent, Event
from ledger.events.core import RulesAdopted
from ledger.storage.log import Ledger
from ledger.storage.notary import Notary
from projections.answers.blocklist import entries_listing
from projections.answers.decisions import GivenQuote, Prepared, prepare_url
from projections.answers.sellers import Asked, Record, seller_record
from projections.answers.stamp import Stamp, stamp
from projections.folds.blocklist import BLOCKLIST
from projections.folds.purchases import PURCHASES
from projections.folds.wallet_payments import SIGNED_HOSTS
from projections.store.runner import Projections
from projections.store.view import View

MAX_URLS = 2048
MAX_PAYEES = 8192
MAX_ENTRIES_FOLLOWED = 4096  # past this, starting afresh is quicker than reading them

_CHANGES_RECORDS: tuple[type[Event], ...] = (*PURCHASES.events, *SIGNED_HOSTS.events, RulesAdopted)

_Key = TypeVar("_Key")
_Kept = TypeVar("_Kept")


class _Moment(NamedTuple):
    """What the memory follows from."""

    build: str
    as_of: int
    stamp: Stamp
    head: Checkpoint


class DecisionBoard:
    def __init__(self, ledger: Ledger, projections: Projections, notary: Notary) -> None:
        self._ledger, self._projections, self._notary = ledger, projections, notary
        self._moment: _Moment | None = None
        self._ready: dict[str, Prepared] = {}  # by URL
        self._listed: dict[str, list[int]] = {}  # by payee: the entries that put it on a list
        self._records: dict[Asked, Record] = {}
        self._next_look: asyncio.Task[_Moment] | None = None
        self._looking = asyncio.Lock()

    async def signed(self, url: str, given: GivenQuote) -> SignedDecision:
        """Raises BadUrl."""
        self._next_look = self._next_look or asyncio.create_task(self._look())
        moment, quote = await asyncio.shield(self._next_look), given.normalised()
        ready = self._ready.get(url) if moment is self._moment else None
        if ready and moment.as_of < ready.standing.until:
            listed = [self._listed.get(payee) for payee in ready.screened(quote)]
            record = self._record(asked := ready.seller(quote), moment.as_of)
            if None not in listed and (record or not asked):
                seqs = chain(*filter(None, listed))
                answer = ready.answer(url, given, quote, seqs, record, moment.as_of, moment.stamp)
                return await signed_decision(answer, self._notary, moment.head)
        async with self._projections.view() as view:
            ready = await prepare_url(view, url)
            found = await entries_listing(view, ready.screened(quote))
            record = None
            if asked := ready.seller(quote):
                record = self._record(asked, view.as_of) if self._is_level(view) else None
                record = record or await seller_record(view, asked)
        if self._is_level(view):
            # Another spelling is not kept, since it may come to mean another endpoint.
            _keep(self._ready, {url: ready} if url == ready.service else {}, MAX_URLS)
            _keep(self._listed, found, MAX_PAYEES)
            _keep(self._records, {asked: record} if asked and record else {}, MAX_URLS)
        seqs = chain(*found.values())
        answer = ready.answer(url, given, quote, seqs, record, view.as_of, stamp(view))
        return await signed_decision(answer, self._notary)

    def _is_level(self, view: View) -> bool:
        return self._moment is not None and self._moment.stamp == stamp(view)

    def _record(self, asked: Asked | None, as_of: int) -> Record | None:
        record = self._records.get(asked) if asked else None
        return record if record and as_of < record.until else None

    async def _look(self) -> _Moment:
        async with self._looking:
            self._next_look = None  # whoever comes from now on needs a later one
            async with self._projections.view(reading=False) as view:
                stamped = stamp(view)
            # It refuses a damaged ledger, and takes in a rotation of the keys.
            head = await self._notary.head(view.size)
            last = self._moment
            if last and (last.build, last.stamp) == (view.build_name, stamped):
                return last
            self._moment = None  # so that nothing is kept or used meanwhile
            await self._forget_changed(last, view)
            self._moment = _Moment(view.build_name, view.as_of, stamped, head)
            return self._moment

    async def _forget_changed(self, last: _Moment | None, view: View) -> None:
        ready, listed, records = self._ready, self._listed, self._records
        self._ready, self._listed, self._records = {}, {}, {}
        if not last or last.build != view.build_name or view.as_of < last.as_of:
            return
        if not 0 <= view.size - last.head.size <= MAX_ENTRIES_FOLLOWED:
            return
        async for entry in self._ledger.entries(last.head.size, view.size):
            if isinstance(entry.event, _CHANGES_RECORDS):
                records = {}
            if isinstance(entry.event, EndpointEvent):
                ready.pop(entry.event.url, None)
            elif isinstance(entry.event, BLOCKLIST.events):
                listed = {}
            elif isinstance(entry.event, RulesAdopted):
                ready = {}
        self._ready, self._listed, self._records = ready, listed, records


def _keep(memory: dict[_Key, _Kept], new: dict[_Key, _Kept], limit: int) -> None:
    """The oldest make room."""
    memory |= new
    while len(memory) > limit:
        del memory[next(iter(memory))]
