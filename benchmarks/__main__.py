"""`make bench`: each case beside its baseline, in turns, as the median of several runs."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from json import dumps
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, NamedTuple

import cyclopts
from cyclopts.validators import Number

from benchmarks import baselines, history, ledgers, probing, serving
from benchmarks.isolation import Measured, alone

Case = Literal["append", "verify", "replay", "resume", "tier", "decision", "sweep"]
TARGETS: dict[Case, float] = {
    "append": 1,
    "verify": 0.9,
    "replay": 1.5,
    "resume": 0.5,
    "tier": 0.9,
    "decision": 0.25,
    "sweep": 0.2,
}
WRK_S = 5
MAX_SWEPT = 16_000


class Run(NamedTuple):
    ours: float
    baseline: float
    peak_mb: int

    @classmethod
    def of(cls, ours: Measured, baseline: Measured) -> "Run":
        return cls(ours.value, baseline.value, ours.peak_mb)


class Cases:
    """Each case is an endless series of runs, ours and then the baseline's."""

    def __init__(self, scratch: Path, events: int) -> None:
        self._scratch, self._events = scratch, events
        self._their_store = scratch / "eventsourcing.sqlite"

    @cached_property
    def _data(self) -> Path:
        print(f"Generating {self._events:,} events ...", file=sys.stderr)
        alone(ledgers.generate, self._scratch / "data", self._events)
        alone(ledgers.rebuild, self._scratch / "data")
        return self._scratch / "data"

    @cached_property
    def _export(self) -> tuple[Path, int]:
        folder = self._scratch / "export"
        return folder, alone(ledgers.export, self._data, folder).value

    def append(self) -> Iterator[Run]:
        while True:
            ours = alone(ledgers.append, self._scratch, self._events)
            yield Run.of(ours, self._their_append())

    def verify(self) -> Iterator[Run]:
        while True:
            yield Run.of(self._audit(replay=False), alone(baselines.bare_verify, *self._export))

    def replay(self) -> Iterator[Run]:
        if not self._their_store.exists():
            self._their_append()
        while True:
            ours = self._audit(replay=True)
            yield Run.of(ours, alone(baselines.eventsourcing_replay, self._their_store))

    def resume(self) -> Iterator[Run]:
        """One more day with `--state`, beside the whole audit that ends with that day."""
        exported, before, state = self._export[0], self._scratch / "before", self._scratch / "state"
        alone(ledgers.audit_to_day, exported, 1, before)
        while True:
            shutil.rmtree(state, ignore_errors=True)
            ours = alone(ledgers.audit_to_day, exported, 0, shutil.copytree(before, state))
            yield Run.of(ours, alone(ledgers.audit_to_day, exported, 0))

    def tier(self) -> Iterator[Run]:
        return self._served(serving.tier_paths)

    def decision(self) -> Iterator[Run]:
        return self._served(serving.decision_paths)

    def sweep(self) -> Iterator[Run]:
        with probing.sellers(min(history.endpoint_count(self._events), MAX_SWEPT)) as urls:
            while True:
                yield Run.of(alone(probing.probed, urls), alone(probing.bare, urls))

    def _served(self, paths_of: Callable[[serving.Server], list[str]]) -> Iterator[Run]:
        with serving.service(self._data) as service, serving.bare_route() as bare:
            paths = paths_of(service)
            while True:
                ours = serving.wrk(service, paths, WRK_S)
                theirs = serving.wrk(bare, ["/tier"], WRK_S)
                yield Run(ours.per_s, theirs.per_s, max(service.peaks_mb()))

    def _their_append(self) -> Measured:
        return alone(baselines.eventsourcing_append, self._their_store, self._events)

    def _audit(self, *, replay: bool) -> Measured:
        return alone(ledgers.audit, self._export[0], replay)


def main(
    *cases: Case,
    events: Annotated[int, cyclopts.Parameter(validator=Number(gte=10_000))] = 1_000_000,
    runs: Annotated[int, cyclopts.Parameter(validator=Number(gte=1))] = 3,
    json: bool = False,
    aggregates: bool = False,
) -> None:
    """Measure the named cases, or all. It needs Linux, and about 3 GB in TMPDIR for each million.

    Parameters
    ----------
    events
        The size of the generated ledger.
    runs
        How many runs each median is taken over.
    json
        Print only {case: {"ours": n, "baseline": n}}.
    aggregates
        Also show, from one run, how `eventsourcing` does with an aggregate for each endpoint.
    """
    document, table = {}, sys.stderr if json else sys.stdout
    print(f"{events:,} events, median of {runs}, {os.cpu_count()} cores", file=table)
    print("case        ours/s  baseline/s   ratio  target  peak MB   load", file=table, flush=True)
    with TemporaryDirectory(prefix="probelog-bench-") as scratch:
        bench = Cases(Path(scratch), events)
        for case in cases or TARGETS:
            if case in ("tier", "decision") and not shutil.which("wrk"):
                print(f"{case} is left out: it needs wrk (apt-get install wrk).", file=sys.stderr)
                continue
            series = getattr(bench, case)()
            done = [next(series) for _ in range(runs)]
            series.close()
            ours, baseline = median(r.ours for r in done), median(r.baseline for r in done)
            document[case] = {"ours": round(ours), "baseline": round(baseline)}
            print(
                f"{case:8}{ours:10,.0f}{baseline:12,.0f}{ours / baseline:8.2f}{TARGETS[case]:8.2f}"
                f"{max(r.peak_mb for r in done):9}{os.getloadavg()[0]:7.1f}",
                file=table,
                flush=True,
            )
        if aggregates:
            rates = alone(baselines.aggregates, Path(scratch, "aggregates.sqlite"), events).value
            print("With aggregates: append {:,.0f}/s, replay {:,.0f}/s".format(*rates), file=table)
    if json:
        print(dumps(document))


if __name__ == "__main__":
    cyclopts.run(main)
