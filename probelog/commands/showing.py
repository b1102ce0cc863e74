"""The command that shows one endpoint, now or on a past day."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from api.pages import wording
from ledger.clock import wall_clock
from ledger.days import typed_day
from ledger.errors import UsageError
from ledger.text import clean
from probelog.deployment import open_deployment
from probelog.evidence.lookback import OnDay, Shown, endpoint_named, final_view, shown, shown_on
from probelog.evidence.reading import open_log
from probelog.terminal import DEFAULT_DATA, Copy, CopyKey, Data, Json, progress_bar, report
from projections.answers.quality import QualityAnswer
from projections.rules.terms import MIN_DAYS, MIN_PURCHASES


async def show(
    url: str,
    /,
    *,
    at: str | None = None,
    data: Data = DEFAULT_DATA,
    log: Copy = None,
    key: CopyKey = None,
    json: Json = False,
) -> None:
    """Show one endpoint: its verdicts, purchases and scores.

    Parameters
    ----------
    url
        Its URL, or its id.
    at
        A UTC day, such as 2026-03-25. Show it as published when that day ended, and as corrected.
    """
    if at is None and log is None and key is None:
        current, findings = await _current(data, url, diagnosed=not json)
        report(current, _endpoint_text(current, findings), json=json)
        return
    day = None if at is None else _day(at)
    answer: Shown | OnDay
    async with open_log(data, log, key) as opened:
        with progress_bar("Reading") as progress:
            if day:
                text = _day_text(answer := await shown_on(opened, url, day, progress))
            else:
                async with final_view(opened, url, progress) as view:
                    answer = await shown(view, await endpoint_named(view, url))
                text = _endpoint_text(answer)
    report(answer, text, json=json)


async def _current(data: Path, url: str, *, diagnosed: bool) -> tuple[Shown, list[str]]:
    """With what its seller should fix, which takes the blobs that a replay lacks."""
    findings = []
    async with open_deployment(data) as deployment:
        async with deployment.projections.current() as view:
            answer = await shown(view, endpoint := await endpoint_named(view, url))
            if diagnosed:
                from api.diagnosis.findings import diagnose  # the buyer is slow to load

                findings = await diagnose(deployment.ledger, view, endpoint)
        if endpoint.has_counted:
            from api.scorecards import signed_quality  # Litestar is slow to load

            signed = await signed_quality(answer.quality, deployment.notary)
            answer = replace(answer, quality=signed)
    return answer, [f"\n{one.text}\n  {one.history}" for one in findings if one.still_happens]


def _day(typed: str) -> str:
    try:
        return typed_day(typed, wall_clock())
    except ValueError as error:
        raise UsageError(f"--at {clean(typed, 60)!r} {error}.") from None


def _day_text(found: OnDay) -> str:
    lines = [f"As published on {found.day}:", _endpoint_text(found.as_published), ""]
    named = [f"Correction {c.id}, of {c.created_at}: {c.reason}" for c in found.corrections]
    if found.as_corrected == found.as_published:
        return "\n".join([*lines, "No correction since then changes this.", *named])
    return "\n".join([*lines, "As corrected since:", _endpoint_text(found.as_corrected), *named])


def _endpoint_text(endpoint: Shown, findings: Sequence[str] = ()) -> str:
    quality, decision = endpoint.quality, endpoint.decision
    l0, live, l1, l2 = endpoint.l0, endpoint.liveness, endpoint.l1, endpoint.l2
    rows = [
        ("Name", f"{endpoint.name} ({endpoint.capability})"),
        ("Listed", "yes" if endpoint.listed else "no"),
        *([("Excluded", endpoint.excluded.reason)] if endpoint.excluded else []),
        *[
            ("Offer", f"{o.amount} of {o.asset} on {o.network} to {o.pay_to}")
            for o in endpoint.offers
        ],
        (
            "Liveness",
            f"{live.score}, from {live.samples} samples"
            + (f", p50 {live.p50} ms, p95 {live.p95} ms" if live.p50 is not None else "")
            if live.samples
            else "not measured",
        ),
        ("L0", _noted(l0.verdict, l0.reason, *l0.notes)),
        *([] if findings else _explained(wording.L0, l0.reason, *l0.notes)),
        (
            "L1",
            f"{l1.settled} settled and {l1.delivered} delivered of {l1.attempts} counted; "
            f"{l1.pending} pending, {l1.inconclusive} inconclusive, {l1.retracted} retracted",
        ),
        *([("", f"{l1.doubtful} of {l1.paid} payments are doubtful.")] if l1.doubtful else []),
        *_explained(wording.CAUSES, *(payment.cause for payment in l1.transactions or ())),
        ("L2", _noted(l2.verdict, l2.reason)),
        *[("", f"{m.path}: expected {m.expected}, found {m.found}") for m in l2.mismatches],
        *([("Template", l2.by_template.verdict)] if l2.by_template else []),
        *_scores(quality, withheld=l1.tier_withheld),
        ("Decision", _noted(decision.recommendation, *decision.reasons)),
        *_explained(wording.DECISION, *decision.reasons),
    ]
    stamp = f"As of {endpoint.as_of}, {endpoint.ledger_size:,} entries, rules version "
    lines = [f"  {label:<12}{clean(text, 400)}" for label, text in rows]
    return "\n".join([endpoint.url, *lines, f"{stamp}{endpoint.rules_version}.", *findings])


def _explained(sentences: dict[str, wording.Said], *codes: str | None) -> list[tuple[str, str]]:
    return [("", sentences[code].text) for code in dict.fromkeys(codes) if code]


def _scores(quality: QualityAnswer, *, withheld: bool) -> list[tuple[str, str]]:
    if withheld:
        return [("Tier", "unrated (withheld, because too many payments are doubtful)")]
    if quality.composite is None:
        progress = f"{quality.n_probes} of {MIN_PURCHASES} purchases, {quality.days} of {MIN_DAYS}"
        return [("Tier", f"unrated ({progress} days)")]
    parts = quality.components
    named = {
        "settlement": parts.settlement,
        "schema": parts.schema,
        "ground truth": parts.ground_truth,
        "model's opinion": parts.llm,
    }
    return [
        ("Tier", quality.tier),
        ("Composite", f"{quality.composite} (facts only {quality.facts_only})"),
        ("Components", ", ".join(f"{name} {x}" for name, x in named.items() if x is not None)),
        ("Trend", "not measured" if quality.trend is None else f"{quality.trend:+}"),
    ]


def _noted(verdict: str, *notes: str | None) -> str:
    said = ", ".join(filter(None, notes))
    return f"{verdict} ({said})" if said else verdict
