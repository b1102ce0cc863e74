"""A wallet's balance on one chain, beside the ledger's account of it, read in a safe order."""

import asyncio
from dataclasses import dataclass

from ledger.days import SECOND_MS
from ledger.storage.log import Ledger
from probers.buying.chains import Chain
from probers.buying.records import enrol, enrolment, is_in_use
from probers.buying.stops import Preconditions
from probers.buying.wallet import Wallet
from probers.chain.shapes import Block
from projections.answers.spending import read_spending
from projections.folds.spending import Spending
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
    balance: int  # in the token's atomic units


class Purse:
    """Purchases that begin together share one reading."""

    def __init__(
        self,
        ledger: Ledger,
        projections: Projections,
        chain: Chain,
        wallet: Wallet,
        preconditions: Preconditions,
    ) -> None:
        self.chain, self.wallet, self.preconditions = chain, wallet, preconditions
        self._ledger, self._projections, self._reading = ledger, projections, asyncio.Lock()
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
        head = await self.chain.head()
        await self.preconditions.check(spending, head)
        address, token = self.wallet.address, self.chain.token
        if not is_in_use(spending, address, token):
            await enrol(self._ledger, enrolment(address, token, head.number + 1), size)
        return Funds(size, spending, head, await self.chain.balance(address))
