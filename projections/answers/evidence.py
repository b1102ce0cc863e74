"""Exactly the entries that a published figure was computed from."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from projections.answers.accuracy import Basis, caught_by_list_alone, column_of, latest_run
from projections.answers.decisions import graded_purchases
from projections.folds.base import seq_key
from projections.folds.endpoints import Endpoint
from projections.folds.outcomes import OUTCOMES, Followed
from projections.rules import terms
from projections.rules.facts import Purchase, within
from projections.rules.l2 import conformed
from projections.rules.networks import is_test_network
from projections.rules.terms import TREND_WINDOW_MS, WINDOW_MS
from projections.store.view import View

Result = Literal["any", "resolved", "good", "bad"]
Grade = Literal["any", "resolved", "good", "bad", "undelivered", "mismatch", "wrong_value"]
BenchmarkPart = Literal["bad", "good", "listed", "labelled", "unscored"]

_FLAWS: tuple[terms.Result, ...] = ("undelivered", "mismatch", "wrong_value")
_GRADES: dict[str, tuple[terms.Result | None, ...]] = {
    "any": (None, "good", *_FLAWS),
    "resolved": ("good", *_FLAWS),
    "good": ("good",),
    "bad": _FLAWS,
    **{flaw: (flaw,) for flaw in _FLAWS},
}


class Evidence(NamedTuple):
    total: int
    seqs: list[int]  # one page, newest first


class Paging(NamedTuple):
    before: int
    limit: int

    def of(self, seqs: Iterable[int | None]) -> Evidence:
        found = sorted((seq for seq in seqs if seq is not None), reverse=True)
        return Evidence(len(found), [seq for seq in found if seq < self.before][: self.limit])


def _evaluation(purchase: Purchase, has_a_say: bool) -> int | None:
    return purchase.evaluation.seq if purchase.evaluation and has_a_say else None


# From a counted purchase to its entry behind a figure, if it has one.
OF_COUNTED: dict[str, Callable[[Purchase], int | None]] = {
    "counted": lambda p: p.seq,
    "settled": lambda p: p.fate.seq if p.fate and p.settled else None,
    "paid-latency": lambda p: (
        p.reply.seq
        if p.reply and p.reply.latency_us is not None and p.outcome == "delivered"
        else None
    ),
    "schema": lambda p: _evaluation(p, conformed(p) is not None),
    "reference": lambda p: _evaluation(p, getattr(p.evaluation, "truth_ppm", None) is not None),
    "opinion": lambda p: _evaluation(p, getattr(p.evaluation, "opinion_ppm", None) is not None),
}


def behind_endpoint(
    endpoint: Endpoint, figure: str, as_of: int, vantage: str | None, outcome: str | None
) -> Sequence[int | None]:
    if figure in ("samples", "latency"):
        probes = [p for p in endpoint.probing.sampled(as_of) if vantage in (None, p.vantage)]
        return [p.seq for p in probes if p.latencies_us or figure == "samples"]
    if figure == "uncounted":
        recent = within(endpoint.purchases, WINDOW_MS, as_of)
        return [p.seq for p in recent if not (p.counted or is_test_network(p.network))]
    counted = [p for p in endpoint.quality(as_of).counted if outcome in (None, p.outcome)]
    if figure == "trend":
        return [p.seq for p in within(counted, TREND_WINDOW_MS, as_of)]
    return [OF_COUNTED[figure](p) for p in counted]


async def behind_decisions(view: View, said: str, result: Grade) -> list[int]:
    """The authorizations of the purchases that graded them."""
    return await graded_purchases(view, said, _GRADES[result])


async def behind_verdicts(
    view: View, said: str, result: Result, paging: Paging, basis: Basis
) -> Evidence:
    """`said` is a recommendation, or `degraded`."""
    column = column_of(view, basis)
    tests, params = ["counted = 1 AND degraded = 1"], []
    if said != "degraded":
        tests, params = ["counted = 1 AND degraded = 0 AND recommendation = ?"], [said]
    if result == "resolved":
        tests.append(f"{column} IN ('good', 'bad')")
    elif result != "any":
        tests, params = [*tests, f"{column} = ?"], [*params, result]
    rows = f"FROM {view.table(OUTCOMES)} WHERE {' AND '.join(tests)}"
    [(total,)] = await view.select(f"SELECT COUNT(*) {rows}", params)
    keys = await view.select(
        f"SELECT key {rows} AND key < ? ORDER BY key DESC LIMIT ?",
        (*params, seq_key(paging.before), paging.limit),
    )
    return Evidence(total, [int(key) for (key,) in keys])


async def behind_benchmark(view: View, part: BenchmarkPart) -> list[int]:
    """Verdicts or, for `labelled` and `unscored`, labels."""
    run = await latest_run(view)
    if part in ("labelled", "unscored"):
        return [one.seq for one, v in run if part == "labelled" or not v or v.degraded]
    label = "good" if part == "good" else "bad"
    read = [v for one, v in run if v and not v.degraded and one.label == label]
    return [v.seq for v in read if part != "listed" or caught_by_list_alone(v)]


async def what_followed(view: View, seqs: Iterable[int]) -> dict[int, Followed]:
    """For those of these entries that are verdicts."""
    found = await view.get_many(OUTCOMES, [seq_key(seq) for seq in seqs])
    return {followed.seq: followed for followed in found.values()}
