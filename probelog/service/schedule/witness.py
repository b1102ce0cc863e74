"""Cosigning. An unchanged checkpoint is sent too, to show that it is still the newest."""

from anchoring.cosigned import QUORUM_PATH, path_of, read_cosigned
from ledger.days import HOUR_MS, to_iso
from probelog.deployment import Deployment
from probelog.service.job import Job, Standing, on_first_run

COSIGN_WITHIN_MS = HOUR_MS


async def _standing(deployment: Deployment) -> Standing:
    times = {path: row.at for path, row in (await read_cosigned(deployment.private)).items()}
    now, first, overdue = deployment.ledger.clock(), await deployment.ledger.entry(0), []
    for witness in deployment.settings.witnessing.witnesses:
        last = times.get(path_of(witness.verifier))
        if now - (last or (first.at if first else now)) > COSIGN_WITHIN_MS:
            when = f"since {to_iso(last)}" if last else "yet"
            overdue.append(f"The witness {witness.verifier.name} has cosigned nothing {when}.")
    return Standing(times.get(QUORUM_PATH), overdue)


WITNESS = Job(
    "witness",
    on_first_run("probelog.jobs.witness:witness_checkpoint"),
    poll_s=60,
    enabled=lambda deployment: bool(deployment.settings.witnessing.witnesses),
    standing=_standing,
)
