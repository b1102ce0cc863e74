"""Every tier, in memory and under half a second behind the projections."""

import asyncio
from time import monotonic

from projections.answers.tiers import TierAnswer, all_tiers, tier_among
from projections.store.runner import Projections

RECHECK_S = 0.4


class TierBoard:
    def __init__(self, projections: Projections) -> None:
        self._projections = projections
        self._tiers: dict[str, TierAnswer] = {}
        self._position = (0, 0)
        self._advances = -1
        self._fresh_until = 0.0
        self._loading = asyncio.Lock()

    def at_hand(self, url: str) -> TierAnswer | None:
        """None says only that `find` must be asked."""
        return self._tiers.get(url) if self._is_fresh() else None

    async def find(self, url: str) -> TierAnswer | None:
        """None until a purchase has counted. Raises BadUrl."""
        if not self._is_fresh():
            await self._follow()
        if answer := self._tiers.get(url):
            return answer
        async with self._projections.view() as view:
            return await tier_among(self._tiers, view, url)

    def _is_fresh(self) -> bool:
        return self._advances == self._projections.advances and monotonic() < self._fresh_until

    async def _follow(self) -> None:
        async with self._loading:
            if self._is_fresh():
                return
            advances = self._projections.advances
            async with self._projections.view() as view:
                if (position := (view.size, view.as_of)) != self._position:
                    self._tiers, self._position = await all_tiers(view), position
            self._advances, self._fresh_until = advances, monotonic() + RECHECK_S
