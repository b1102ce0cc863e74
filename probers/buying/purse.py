"""The wallet's balance beside the ledger's account of it, read in the order that is safe."""

import asyncio
from dataclasses import dataclass

from ledger.days import SECOND_MS
from ledger.events.payments import WalletEnrolled
from ledger.storage.log import Ledger
from probers.buying.records import enrol
from probers.buying.shares import Draws
from probers.buying.stops import Preconditions
from probers.chain.reader import ChainReader
from probers.chain.shapes import Block
from projections.answers.spending import read_spending
from projections.folds.spending import Spending
from projections.rules.networks import BASE
from projections.store.runner import Projections

FRESH_S = 3


@dataclass(frozen=True)
class Funds:
    """`spending` is of the first `size` entries, and older than `balance`.

    The other way round, a payment that settled in between would be in neither.
    """

    size: int
    spending: Spending
    head: Block
    balance: int
    draws: Draws  # of at least `size` entries


class Purse:
    """Purchases that begin together share one reading."""

    def __init__(
        self,
        ledger: Ledger,
        projections: Projections,
        chain: ChainReader,
        address: str,
        preconditions: Preconditions,
        draws: Draws,
    ) -> None:
        self._ledger, self._projections, self._chain = ledger, projections, chain
        self._address, self.preconditions = address, preconditions
        self._draws, self._reading = draws, asyncio.Lock()
        self._funds: Funds | None = None
        self._read_at_s = (0.0, 0.0)

    async def funds(self) -> Funds:
        """Enrols the wallet if it is new. Raises ChainUnreadable or Stopped."""
        async with self._reading:
            ages_s = (now - then for now, then in zip(self._now_s(), self._read_at_s, strict=True))
            if self._funds is None or max(map(abs, ages_s)) > FRESH_S:
                self._funds, self._read_at_s = await self._read(), self._now_s()
            self.preconditions.check_at_once(self._funds.head)
            return self._funds

    def _now_s(self) -> tuple[float, float]:
        """By both clocks: the loop's misses a suspension, and the wall clock can jump."""
        return asyncio.get_running_loop().time(), self._ledger.clock() / SECOND_MS

    async def _read(self) -> Funds:
        async with self._projections.current() as view:
            spending, size = await read_spending(view), view.size
        head = await self._chain.head()
        await self.preconditions.check(spending, head)
        if spending.wallets[-1:] != (self._address,):
            await enrol(self._ledger, WalletEnrolled(self._address, BASE, head.number + 1), size)
        await self._draws.catch_up(self._ledger, size)
        balance = await self._chain.usdc_balance(self._address)
        return Funds(size, spending, head, balance, self._draws)
