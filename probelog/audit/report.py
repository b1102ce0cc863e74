"""What an audit found. Passed, failed and not checked are kept apart, each with its counts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from anchoring.fetching import Unavailable
from anchoring.proofs import BadTimestamp
from ledger.errors import BadNote, ProbelogError, TooOld
from ledger.masking import masked
from ledger.text import clean

MAX_SENTENCE_CHARS = 600
MAX_NOTES = 20
MAX_SELLERS_SHOWN = 10
MAX_RETRACTIONS_SHOWN = 3

TITLES = {
    "signature": "Checkpoint signature",
    "entries": "Entries, tiles and root",
    "since": "Extends a kept checkpoint",
    "seals": "Seals and timestamp files",
    "bitcoin": "Bitcoin blocks",
    "replay": "Replay of the log",
    "payments": "Payments on chain",
    "witnesses": "Cosigned by witnesses",
}
SIMULATED = "This ledger says that it is SIMULATED: its sellers, payments and blocks are not real."


class Wrong(ProbelogError):
    """The evidence is wrong, at a place that the message names too."""

    def __init__(self, reason: str, *, seq: int | None = None, file: str | None = None) -> None:
        super().__init__(reason)
        self.seq = seq
        self.file = file


@contextmanager
def blaming(file: str) -> Iterator[None]:
    """Turns a bad signature or timestamp into a finding about this file."""
    try:
        yield
    except (BadNote, BadTimestamp) as error:
        raise Wrong(f"{file}: {error}", file=file) from None


class Check(Struct, kw_only=True):
    number: int
    name: str
    requested: bool = True
    status: Literal["passed", "failed", "not_checked"] = "not_checked"
    reason: str | None = None  # why it did not pass
    seq: int | None = None  # the first bad entry
    file: str | None = None  # the first bad file or route
    counts: dict[str, int] = {}
    notes: list[str] = []

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Keeps the first failure, or else the first reason why a step could not be made."""
        try:
            yield
        except Wrong as error:
            if self.status != "failed":
                self.status, self.seq, self.file = "failed", error.seq, error.file
                self.reason = clean(masked(str(error)), MAX_SENTENCE_CHARS)
        except (Unavailable, TooOld) as error:
            self.reason = self.reason or clean(masked(str(error)), MAX_SENTENCE_CHARS)

    @property
    def clear(self) -> bool:
        """It was asked for, and nothing has gone wrong so far."""
        return self.requested and self.reason is None

    def conclude(self) -> None:
        if self.clear:
            self.status = "passed"

    def waive(self, reason: str) -> None:
        """Takes back a pass that had nothing to rest on. It leaves the exit code alone."""
        if self.status == "passed":
            self.status, self.requested, self.reason = "not_checked", False, reason

    def count(self, what: str, more: int = 1) -> None:
        self.counts[what] = self.counts.get(what, 0) + more

    def note(self, sentence: str) -> None:
        sentence = clean(sentence, MAX_SENTENCE_CHARS)
        if sentence not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(sentence)


class Rate(Struct, rename="camel"):
    count: int
    of: int
    rate: float | None
    market_rate: float | None  # the same, over all sellers

    @property
    def text(self) -> str:
        shares = f"{self.rate or 0:.1%}; the market {self.market_rate or 0:.1%}"
        return f"{self.count:,} of {self.of:,} ({shares})"


class Retraction(Struct):
    """What one correction took out of one seller's evidence, or judged again."""

    correction: str
    reason: str
    probes: int = 0
    purchases: int = 0
    evaluations: int = 0
    reevaluations: int = 0

    @property
    def text(self) -> str:
        taken = f"purchases {self.purchases}, evaluations {self.evaluations}, probes {self.probes}"
        reason = json.dumps(clean(self.reason, MAX_SENTENCE_CHARS), ensure_ascii=False)
        did = (
            f"evaluated {self.reevaluations} again" if self.reevaluations else f"retracted {taken}"
        )
        return f"correction {clean(self.correction, 20)} {did}, for the reason {reason}"


class SellerConduct(Struct, kw_only=True, rename="camel"):
    host: str
    purchases: int
    retracted: Rate
    retracted_failures: Rate
    retractions: list[Retraction]
    off_schedule: Rate
    by_hand: int  # among those off the schedule
    no_trace: Rate
    our_faults: Rate
    causes: dict[str, int]  # of our faults
    inconclusive: Rate
    unfinished: Rate
    unlisted_terms: Rate
    unchecked: Rate

    @property
    def rates(self) -> dict[str, Rate]:
        causes = ", ".join(f"{cause} {n:,}" for cause, n in self.causes.items())
        return {
            "purchases retracted": self.retracted,
            "failures retracted": self.retracted_failures,
            f"purchases off the schedule (by hand {self.by_hand:,})": self.off_schedule,
            "failures with no trace on chain": self.no_trace,
            f"faults taken as ours ({causes})": self.our_faults,
            "purchases that count neither way": self.inconclusive,
            "purchases left with no fate or evaluation": self.unfinished,
            "purchases with a payee or amount that is not listed": self.unlisted_terms,
            "purchases whose challenge or listing is missing": self.unchecked,
        }

    @property
    def excess(self) -> float:
        """How many more cases it has than the market's rates would give it."""
        return sum(max(0, r.count - r.of * (r.market_rate or 0)) for r in self.rates.values())

    @property
    def lines(self) -> list[str]:
        lines = [f"{name}: {rate.text}" for name, rate in self.rates.items() if rate.count]
        lines += [one.text for one in self.retractions[-MAX_RETRACTIONS_SHOWN:]]
        if (earlier := len(self.retractions) - MAX_RETRACTIONS_SHOWN) > 0:
            lines.append(f"earlier corrections, which --json lists: {earlier:,}")
        return lines


class Conduct(Struct):
    """What no audit can disprove, so it changes no exit code. `conduct.py` works it out."""

    purchases: int
    sellers: list[SellerConduct]

    @property
    def lines(self) -> list[str]:
        shown = [seller for seller in self.sellers if seller.lines]
        lines = [
            f"Conduct, which no audit can disprove: purchases {self.purchases:,}, sellers "
            f"{len(self.sellers):,}, with something to show {len(shown):,}"
        ]
        for seller in shown[:MAX_SELLERS_SHOWN]:
            lines += [f"   {clean(seller.host, 253)}", *(f"      {one}" for one in seller.lines)]
        if shown[MAX_SELLERS_SHOWN:]:
            lines.append("   These are the furthest above the market. --json lists all.")
        return lines


class Report(Struct, kw_only=True, rename="camel"):
    checks: list[Check]
    ok: bool = False
    exit_code: int = 3
    origin: str | None = None
    size: int | None = None
    root: str | None = None
    key: str | None = None
    checkpoint: str | None = None  # as signed: what to keep for `--since`
    simulated: bool | None = None
    counts: dict[str, int] = {}  # of checks, by status
    conduct: Conduct | None = None  # none without a whole replay

    def __getitem__(self, name: str) -> Check:
        return next(check for check in self.checks if check.name == name)

    def close(self) -> None:
        for status in ("passed", "failed", "not_checked"):
            self.counts[status] = sum(check.status == status for check in self.checks)
        unmade = any(check.requested and check.status == "not_checked" for check in self.checks)
        self.exit_code = 1 if self.counts["failed"] else 3 if unmade else 0
        self.ok = self.exit_code == 0

    @property
    def text(self) -> str:
        lines = [f"{self.origin}: {self.size:,} entries, root {self.root}"] if self.origin else []
        for check in self.checks:
            counts = ", ".join(f"{k.replace('_', ' ')} {n:,}" for k, n in check.counts.items())
            title = TITLES[check.name] + (f": {counts}" if counts else "")
            lines.append(f"{check.number}. {check.status.replace('_', ' '):<12}{title}")
            lines += [" " * 15 + line for line in (check.reason, *check.notes) if line]
        lines += self.conduct.lines if self.conduct and self.conduct.sellers else ()
        verdict = {0: "Nothing failed", 1: "The evidence is WRONG", 3: "The audit is incomplete"}
        tally = ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in self.counts.items())
        lines.append(f"{verdict[self.exit_code]}: {tally}.")
        return "\n".join([*lines, SIMULATED] if self.simulated else lines)
