"""New measurements for signed disputes, and the watch on verdicts for their outcomes."""

from ledger.days import DAY_MS, HOUR_MS, to_iso
from ledger.entries import decode_envelope
from ledger.events.outcomes import OutcomeDetected
from probelog.deployment import Deployment
from probelog.service.job import Job, Standing, on_first_run
from projections.answers.disputed import disputes_due
from projections.folds.claims import DISPUTES as DISPUTE_STATES
from projections.folds.outcomes import OUTCOMES as OUTCOME_STATES
from projections.rules.outcomes import WATCH_MS

MEASURE_WITHIN_MS = HOUR_MS
CONCLUDE_WITHIN_MS = DAY_MS


async def _disputes_standing(deployment: Deployment) -> Standing:
    since = deployment.ledger.clock() - MEASURE_WITHIN_MS
    async with deployment.projections.view() as view:
        [(last,)] = await view.select(f"SELECT MAX(measured_at) FROM {view.table(DISPUTE_STATES)}")
        late = [one for one in await disputes_due(view, since, 1) if one.at < since]
    return Standing(last, [f"The signed dispute {one.seq} has not been measured." for one in late])


def _readable_networks(deployment: Deployment) -> set[str]:
    settings = deployment.settings
    chains = settings.counterparties.chains_by_network(settings.chain.rpc_url)
    return {network for network, chain in chains.items() if chain.rpc_url and chain.explorer_url}


async def _outcomes_standing(deployment: Deployment) -> Standing:
    ledger, networks = deployment.ledger, _readable_networks(deployment)
    async with deployment.projections.view() as view:
        rows = await view.select(
            f"SELECT network, MIN(at) FROM {view.table(OUTCOME_STATES)}"
            " WHERE watched = 1 AND at < ? GROUP BY network ORDER BY network",
            (ledger.clock() - WATCH_MS - CONCLUDE_WITHIN_MS,),
        )
    late = [
        f"A verdict of {to_iso(at)} on {network} has no outcome. Check its RPC and explorer."
        for network, at in rows
        if network in networks
    ]
    newest = await ledger.read_raw(types=[OutcomeDetected.type_name()], limit=1, newest=True)
    return Standing(decode_envelope(newest[0][1]).at if newest else None, late)


DISPUTES = Job(
    "disputes",
    on_first_run("probelog.jobs.disputes:measure_disputes"),
    poll_s=10,
    standing=_disputes_standing,
)

OUTCOMES = Job(
    "outcomes",
    on_first_run("probelog.jobs.outcomes:detect_outcomes"),
    poll_s=300,
    enabled=lambda deployment: bool(_readable_networks(deployment)),
    standing=_outcomes_standing,
)
