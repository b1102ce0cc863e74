"""Measures anew what each signed dispute is about.

It buys nothing, or a seller could choose when it is tested. The plan does that on a later day.
"""

from ledger.days import HOUR_MS
from ledger.events.claims import DisputeMeasured
from ledger.events.probes import EndpointProbed
from probelog.deployment import Deployment
from probelog.jobs import Job, Standing
from probelog.wiring import excluded_hosts, open_scorer
from projections.answers.disputed import disputed_subjects, disputes_due
from projections.folds.claims import DISPUTES as DISPUTE_STATES
from projections.folds.claims import Dispute
from projections.rules.urls import host_of

MAX_PER_RUN = 20
MEASURE_WITHIN_MS = HOUR_MS


async def measure_disputes(deployment: Deployment) -> int:
    """A crash before `dispute.measured` repeats the measurement, and never skips it."""
    async with deployment.projections.current() as view:
        due = await disputes_due(view, view.as_of, MAX_PER_RUN)
    probes: dict[str, list[int]] = {}
    for dispute in due:
        if (url := dispute.opened.endpoint) and url not in probes:
            probes[url] = await _probe(deployment, url)
        seqs = probes[url] if url else await _score(deployment, dispute)
        await deployment.ledger.append(DisputeMeasured(dispute.seq, tuple(seqs)))
    return len(due)


async def _probe(deployment: Deployment, url: str) -> list[int]:
    from probelog.jobs.probe import probe_urls  # not for API workers, which only ask for health

    if host_of(url) in await excluded_hosts(deployment):
        return []
    size = await deployment.ledger.size()
    results = (await probe_urls(deployment, [url])).results
    appended = deployment.ledger.entries(size, types=[EndpointProbed])
    return [entry.seq async for entry in appended if entry.event in results]


async def _score(deployment: Deployment, dispute: Dispute) -> list[int]:
    """A new reading that says the same bears out the standing verdict, and gives its seq."""
    async with deployment.projections.view() as view:
        subjects = await disputed_subjects(view, dispute.opened.wallet, dispute.opened.agent)
    async with open_scorer(deployment) as scorer:
        readable = [subject for subject in subjects if subject.network in scorer.observers]
        return [(await scorer.score(subject, fresh=True)).seq for subject in readable]


async def _standing(deployment: Deployment) -> Standing:
    since = deployment.ledger.clock() - MEASURE_WITHIN_MS
    async with deployment.projections.view() as view:
        [(last,)] = await view.select(f"SELECT MAX(measured_at) FROM {view.table(DISPUTE_STATES)}")
        late = [one for one in await disputes_due(view, since, 1) if one.at < since]
    return Standing(last, [f"The signed dispute {one.seq} has not been measured." for one in late])


DISPUTES = Job("disputes", measure_disputes, poll_s=10, standing=_standing)
