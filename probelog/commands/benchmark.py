from pathlib import Path

from ledger.errors import UsageError
from probelog.benchmark.label_files import read_labels
from probelog.benchmark.running import Kind, load_labels, score_labels
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, progress_bar, report
from projections.answers.benchmark import Benchmark, Scored, benchmark_of
from projections.rules.outcomes import MIN_SAMPLE


async def benchmark(
    file: Path | None = None,
    /,
    *,
    kind: Kind = "payee",
    load_only: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> int:
    """Score labelled addresses on Base. The labels and the result are public.

    Exits with 1 if the chain could not be read for some of them.

    Parameters
    ----------
    file
        A table with the columns address, label (bad or good) and, if you like, category. It
        replaces the labels loaded before. With none, those are scored again.
    kind
        Which score to test.
    load_only
        Score nothing.
    """
    labels = read_labels(file) if file else None
    async with open_deployment(data) as deployment:
        settings = deployment.settings
        if not (load_only or (settings.chain.rpc_url and settings.counterparties.explorer_url)):
            raise UsageError(
                "Scoring needs [chain] rpc_url and [counterparties] explorer_url in probelog.toml. "
                "Set them, or give --load-only."
            )
        changed = await load_labels(deployment, labels) if labels else 0
        if not load_only:
            with progress_bar("Scoring") as progress:
                await score_labels(deployment, kind, progress)
        async with deployment.projections.current() as view:
            result = await benchmark_of(view)
    if not result.labelled:
        raise UsageError("No address is labelled yet. Name a file of labels.")
    report({"labelsChanged": changed, "benchmark": result}, _text(result, changed), json=json)
    return int(result.degraded > 0 and not load_only)


def _text(result: Benchmark, changed: int) -> str:
    return "\n".join(
        [
            f"Labelled: {result.labelled:,} ({changed:,} changed). "
            f"Not scored: {result.unscored:,}. Degraded: {result.degraded:,}.",
            f"Bad:  {_counts(result.known_bad)}; {result.caught_by_list_alone:,} by a list alone.",
            f"Good: {_counts(result.known_good)}.",
            f"Detection: {_percent(result.detection_rate)} as BLOCK or WARN, "
            f"{_percent(result.strict_detection_rate)} as BLOCK.",
            f"False positives: {_percent(result.false_positive_rate)} as BLOCK, "
            f"{_percent(result.strict_false_positive_rate)} as BLOCK or WARN.",
        ]
    )


def _counts(scored: Scored) -> str:
    return f"{scored.blocked:,} BLOCK, {scored.warned:,} WARN, {scored.allowed:,} ALLOW"


def _percent(rate: float | None) -> str:
    return f"no rate (under {MIN_SAMPLE} scored)" if rate is None else f"{rate:.1%}"
