"""New measurements for signed disputes, and the watch on verdicts for their outcomes."""

from probelog.service.job import Job, on_first_run

DISPUTES = Job("disputes", on_first_run("probelog.jobs.disputes:measure_disputes"), poll_s=10)

OUTCOMES = Job(
    "outcomes",
    on_first_run("probelog.jobs.outcomes:detect_outcomes"),
    poll_s=300,
    enabled=lambda deployment: any(
        chain.rpc_url and chain.explorer_url
        for chain in deployment.settings.counterparties.chains_by_network(
            deployment.settings.chain.rpc_url
        ).values()
    ),
)
