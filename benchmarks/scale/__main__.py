"""`make bench-scale`: each part on each ledger, side by side."""

import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, get_args

import cyclopts
from cyclopts.validators import Number

from benchmarks import history
from benchmarks.scale import answers, disk, growth, hard_sweep, sweeping, table
from benchmarks.scale.subjects import Subject, on_postgres

Part = Literal[
    "rebuild", "audit", "disk", "restart", "pages", "finding", "recording", "busy", "sweep"
]
ON_LEDGERS = {
    "rebuild": growth.rebuild,
    "audit": growth.audit,
    "disk": disk.disk,
    "restart": answers.restart,
    "pages": answers.pages,
    "finding": answers.finding,
    "recording": growth.recording,
    "busy": sweeping.busy,
}
Events = Annotated[int, cyclopts.Parameter(validator=Number(gte=50_000))]


def main(
    *parts: Part,
    events: Annotated[tuple[Events, ...], cyclopts.Parameter(negative=())] = (
        1_000_000,
        10_000_000,
    ),
    postgres: Events | None = None,
    endpoints: Annotated[int, cyclopts.Parameter(validator=Number(gte=100, lte=300_000))] = (
        history.FULL_CATALOG
    ),
    keep: Path | None = None,
) -> None:
    """Measure the named parts, or all. It needs Linux, wrk, and 2 GB of disk for each million.

    Parameters
    ----------
    events
        The size of a ledger on SQLite. Give it once for each.
    postgres
        Add a ledger of this size on PostgreSQL, in a server that is started for the run.
    endpoints
        How many the part `sweep` probes.
    keep
        Keep the SQLite ledgers and their exports in this folder, and reuse those that it holds.
        They can be appended to for four days.
    """
    print(f"{os.cpu_count()} cores. A last column is the second ledger's figure over the first's.")
    with ExitStack() as stack:
        folder = keep or Path(stack.enter_context(TemporaryDirectory(prefix="probelog-bench-")))
        subjects = [Subject(folder / str(size), size) for size in events]
        if postgres:
            subjects.append(stack.enter_context(on_postgres(postgres)))
        for part in parts or get_args(Part):
            if part == "sweep":
                table.heading(part)
                hard_sweep.sweep(endpoints)
            else:
                table.heading(part, [subject.name for subject in subjects])
                ON_LEDGERS[part](subjects)
            table.load()


if __name__ == "__main__":
    cyclopts.run(main)
