"""What a score needs of the explorer: a wallet's recent history, its age, and who funded it."""

from collections.abc import Collection, Sequence

from ledger.clock import Clock
from ledger.days import DAY_MS, SECOND_MS
from ledger.events.wallets import Funding, History, Movement
from probers.wallets.blockscout import Blockscout, TokenTransfer, unix_seconds
from projections.rules.counterparties.payments import DUST, funder_in
from projections.rules.counterparties.signals import AGE_DAYS, DAY_S

MAX_ROWS = 100  # the top rung of activity
MAX_FUNDING_ROWS = 50
MAX_FUNDINGS_KEPT = 50_000


class Histories:
    def __init__(
        self, explorer: Blockscout, block_ms: int, public_funders: Collection[str], clock: Clock
    ) -> None:
        self._explorer, self._block_ms, self._clock = explorer, block_ms, clock
        self._public_funders = {funder.lower() for funder in public_funders}
        # Kept for a day, so that an attempt which a rate limit cut short helps the next.
        self._fundings: dict[str, tuple[int, Funding]] = {}

    async def history(self, wallet: str) -> History:
        transfers = (await self._explorer.transfers(wallet, MAX_ROWS))[:MAX_ROWS]
        movements = tuple(transfer.seen_from(wallet) for transfer in transfers)
        # Oldest first, so that the same pages give both the age and the count.
        wanted = max(1, MAX_ROWS - len(movements))
        sent = await self._explorer.transactions(wallet, wanted, oldest_first=True)
        mined = {tx.hash.lower(): unix_seconds(tx.timestamp) for tx in sent if tx.timestamp}
        first_seen = min((*mined.values(), *(m.time for m in movements)), default=None)
        if first_seen is not None and len(transfers) == MAX_ROWS:
            first_seen = await self._earlier(wallet, transfers[-1], first_seen)
        others = len(mined.keys() - {movement.tx_hash for movement in movements})
        return History(first_seen, others, movements)

    def funding_in(self, wallet: str, movements: Sequence[Movement]) -> Funding:
        funder = funder_in(movements)
        return Funding(wallet, None if funder in self._public_funders else funder)

    async def funding(self, wallet: str) -> Funding:
        kept = self._fundings.get(wallet)
        if kept and 0 <= self._clock() - kept[0] < DAY_MS:
            return kept[1]
        received = await self._explorer.transfers(wallet, MAX_FUNDING_ROWS, side="to")
        funding = self.funding_in(wallet, [transfer.seen_from(wallet) for transfer in received])
        if len(self._fundings) >= MAX_FUNDINGS_KEPT:
            del self._fundings[next(iter(self._fundings))]
        self._fundings[wallet] = (self._clock(), funding)
        return funding

    async def funded_alike(self, funding: Funding) -> int:
        """Payments are left out: an agent that buys from five sellers has not created them."""
        if (funder := funding.funder) is None:
            return 0
        transfers = await self._explorer.transfers(funder, MAX_FUNDING_ROWS, side="from")
        sent = [transfer.seen_from(funder) for transfer in transfers]
        funded = {m.other for m in sent if not m.authorized and int(m.amount) >= DUST}
        return len(funded | {funding.wallet})

    async def _earlier(self, wallet: str, last: TokenTransfer, first_seen: int) -> int:
        """Transfers come only newest first, so look just beyond each age that earns points."""
        now_s = self._clock() // SECOND_MS
        for days, _ in reversed(AGE_DAYS):
            rung_s = now_s - days * DAY_S
            if first_seen <= rung_s:
                break
            blocks_back = (unix_seconds(last.timestamp) - rung_s) * SECOND_MS // self._block_ms
            block = last.block_number - blocks_back
            if block > 0 and (old := await self._explorer.transfers(wallet, 1, before_block=block)):
                return min(first_seen, unix_seconds(old[-1].timestamp))
        return first_seen
