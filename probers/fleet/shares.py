"""Which vantage is to probe what. Every process reaches the same answer from the same facts."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from zlib import crc32

from probers.due import Wanted

MAX_PER_HOST = 500
MAX_PER_ROUND = 2000


@dataclass(frozen=True)
class Shares:
    live: tuple[str, ...]  # sorted
    interval: int  # since 1970: hosts move on to the next vantage with each
    main: str
    with_secrets: Collection[str]  # endpoints whose template only the main host can fill

    def owner(self, one: Wanted) -> str:
        if one.challenge_only and one.reached_by in self.live:
            return one.reached_by
        if not one.challenge_only and one.key in self.with_secrets and self.main in self.live:
            return self.main
        others = [name for name in self.live if name != one.failed_by] or self.live
        return others[(crc32(one.host.encode()) + self.interval) % len(others)]

    def of(self, vantage: str, wanted: Iterable[Wanted]) -> dict[str, list[Wanted]]:
        """A host's turn goes to the owner of its most urgent endpoint, so a retry never starves."""
        by_host: dict[str, list[Wanted]] = defaultdict(list)
        for one in sorted(wanted, key=lambda one: not one.challenge_only):
            by_host[one.host].append(one)
        share, room = {}, MAX_PER_ROUND
        for host, waiting in by_host.items():
            if room and self.owner(waiting[0]) == vantage:
                ours = [one for one in waiting if self.owner(one) == vantage]
                share[host] = ours[: min(room, MAX_PER_HOST)]
                room -= len(share[host])
        return share
