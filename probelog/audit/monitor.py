"""`audit --follow`: a resuming audit in a loop, with a line for each look that brings news."""

import asyncio
import random
from collections.abc import AsyncIterator
from typing import Literal

from msgspec import Struct

from ledger.clock import wall_clock
from ledger.days import to_iso
from probelog.audit.run import Auditor

Status = Literal["ok", "not_checked", "failed", "forked"]
EXIT_CODES: dict[Status, int] = {"ok": 0, "not_checked": 3, "failed": 1, "forked": 1}
SAMPLE_EVERY_S = 900  # on average, so that the service cannot tell when


class Look(Struct, frozen=True, rename="camel"):
    at: str
    status: Status
    size: int  # of the last good checkpoint
    new_entries: int
    reason: str | None
    notes: list[str]
    checked: list[str]  # the audit's checks that an `ok` stands for

    @property
    def text(self) -> str:
        state = f"{self.status.replace('_', ' ')}: {self.size:,} entries, {self.new_entries:,} new."
        checked = f"Checked: {', '.join(self.checked)}." if self.checked else None
        return " ".join(filter(None, (self.at, state, checked, self.reason, *self.notes)))


async def look(auditor: Auditor, *, sample: bool = True) -> Look:
    memory, before = auditor.memory, auditor.memory.size
    checks = (await auditor.run(following=True, sample=sample)).checks
    failed = [check for check in checks if check.status == "failed"]
    unmade = [check for check in checks if check.requested and check.status == "not_checked"]
    status: Status = "failed" if failed else "not_checked" if unmade else "ok"
    # A check that only waits for another says less than that one.
    reasons = sorted((c.reason or "" for c in failed or unmade), key=lambda r: "needs check" in r)
    return Look(
        to_iso(wall_clock()),
        "forked" if memory.fork else status,
        memory.size,
        memory.size - before,
        memory.fork or next(iter(reasons), None),
        [note for check in checks for note in check.notes],
        [check.name for check in checks if check.status == "passed" and status == "ok"],
    )


async def news(auditor: Auditor, every_s: float, *, once: bool) -> AsyncIterator[Look]:
    """The looks at which the log had grown or the status had changed, until evidence is wrong."""
    said: tuple[Status, str | None] | None = ("ok", None) if once else None
    sample = True
    while True:
        seen = await look(auditor, sample=sample)
        if seen.new_entries or (seen.status, seen.reason) != said:
            yield seen
        said = seen.status, seen.reason
        if once or EXIT_CODES[seen.status] == 1:
            return
        await asyncio.sleep(every_s)
        sample = random.SystemRandom().random() < every_s / SAMPLE_EVERY_S
