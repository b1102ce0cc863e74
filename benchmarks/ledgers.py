"""Our side of the ledger's cases. Those that are timed give events a second."""

import asyncio
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from anchoring.exporting import CHECKPOINT, export_log
from anchoring.sealing import seal_days
from benchmarks import history
from ledger.checkpoints import Checkpoint
from ledger.clock import wall_clock
from ledger.days import DAY_MS
from ledger.events.base import Event
from ledger.events.payments import PaymentAuthorized
from ledger.tiles import ENTRIES, WIDTH, Tile, decode_bundle, encode_bundle, tiles_between
from ledger.tree import HASH_BYTES
from probelog.audit.run import Options, audit_log
from probelog.audit.sources import Folder
from probelog.deployment import create_deployment, open_deployment
from probelog.interpreter import collect_less_often

ORIGIN = "benchmark.test/log"
CALLERS = 256
EVENTS_IN_MEMORY = 100 * CALLERS
EVENTS_PER_COMMIT = 1024
SETTINGS = """
[network]
allow = ["127.0.0.0/16"]
[anchoring]
calendars = []
[api]
rate_limit_per_minute = 1000000000
[storage]
url = "{storage}"
"""


async def generate(folder: Path, events: int, storage: str = "sqlite:") -> None:
    """A deployment with at least so many entries and its days sealed, which ends before now."""
    now = start_at = wall_clock() - history.span_ms(events)
    settings = SETTINGS.format(storage=storage)
    await create_deployment(folder, ORIGIN, settings, sandbox=True, clock=lambda: now)
    async with open_deployment(folder, clock=lambda: now) as deployment:
        ledger, size = deployment.ledger, 0
        held: list[Event] = []
        for at, step in history.steps(events, start_at):
            held += step
            prompt = isinstance(step[0], PaymentAuthorized)  # or it would be backdated
            if prompt or len(held) >= min(EVENTS_PER_COMMIT, events - size):
                day_ended, now = at // DAY_MS > now // DAY_MS, at
                if day_ended:
                    await seal_days(ledger, deployment.notary)
                size, held = (await ledger.append(*held)).seqs.stop, []
                if size >= events:
                    return


async def rebuild(folder: Path) -> float:
    async with open_deployment(folder) as deployment:
        started = time.perf_counter()
        position = await deployment.projections.rebuild()
        return position.size / (time.perf_counter() - started)


async def export(folder: Path, to: Path) -> int:
    async with open_deployment(folder) as opened:
        return (await export_log(to, opened.ledger, opened.notary, opened.projections)).size


async def append(scratch: Path, events: int, storage: str = "sqlite:") -> float:
    """Each caller appends one event, and waits until it is on disk. Making them is not timed."""

    async def call(share: Iterator[Event]) -> None:
        for event in share:
            await deployment.ledger.append(event)

    collect_less_often()  # as every process of ours does
    with TemporaryDirectory(dir=scratch) as folder:
        await create_deployment(Path(folder), ORIGIN, SETTINGS.format(storage=storage))
        async with open_deployment(Path(folder)) as deployment:
            coming, spent_s = history.some_events(events), 0.0
            while made := list(islice(coming, EVENTS_IN_MEMORY)):
                waiting, started = iter(made), time.perf_counter()
                await asyncio.gather(*[call(waiting) for _ in range(CALLERS)])
                spent_s += time.perf_counter() - started
    return events / spent_s


async def audit(exported: Path, replay: bool) -> float:
    """Checks 1 to 4, with the last sealed day's checkpoint as the kept one. Or check 6 too."""
    collect_less_often()
    kept = max(exported.glob("digests/*.checkpoint"))
    started = time.perf_counter()
    report = await audit_log(exported, Options(since=kept, replay=replay))
    spent_s = time.perf_counter() - started
    if failed := [check for check in report.checks if check.requested and not check.clear]:
        raise RuntimeError(f"The generated ledger fails its audit: {failed}")
    return (report.size or 0) / spent_s


class _AsItWas(Folder):
    """An export as it was when a sealed day ended."""

    def __init__(self, exported: Path, days_ago: int) -> None:
        super().__init__(exported)
        self._note = sorted(exported.glob("digests/*.checkpoint"))[-1 - days_ago].read_bytes()
        self._last_size = Checkpoint.unverified((exported / CHECKPOINT).read_bytes()).size
        self.size = Checkpoint.unverified(self._note).size
        self.tiles: set[Tile] = set()  # those that were asked for

    async def find(self, path: str, max_bytes: int) -> bytes | None:
        if not (tile := Tile.parse(path)):
            return self._note if path == CHECKPOINT else await super().find(path, max_bytes)
        self.tiles.add(tile)
        wider = Tile.in_tree(tile.level, tile.number, self._last_size)
        content = await super().find(wider.path, max_bytes)
        if content is None or wider == tile:
            return content
        if tile.level == ENTRIES:
            return encode_bundle(decode_bundle(content)[: tile.width])
        return content[: tile.width * HASH_BYTES]


async def audit_to_day(exported: Path, days_ago: int, state: Path | None = None) -> float:
    """A whole audit up to a sealed day's end. With a state, the rate is of its new entries."""
    collect_less_often()
    source, started = _AsItWas(exported, days_ago), time.perf_counter()
    report = await audit_log(source, Options(state=state))
    spent_s = time.perf_counter() - started
    if not report.ok:
        raise RuntimeError(f"The generated ledger fails its audit: {report.text}")
    new = report["entries"].counts.get("new_entries", source.size)
    # The tile with the last old entry is read again, since the first new one must follow it. So is
    # an upper level's last, partial tile even if it has not grown: a fork would show there.
    fresh = set(tiles_between(max(source.size - new - 1, 0), source.size))
    if old := [tile for tile in source.tiles - fresh if tile.level <= 0 or tile.width == WIDTH]:
        raise RuntimeError(f"The audit fetched {len(old):,} tiles that it had checked before.")
    return new / spent_s
