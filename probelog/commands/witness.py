from ledger.errors import UsageError
from probelog.deployment import open_deployment
from probelog.jobs.witness import witness_checkpoint
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def witness(*, data: Data = DEFAULT_DATA, json: Json = False) -> int:
    """Have the witnesses cosign the current checkpoint. Exits with 3 if too few did."""
    async with open_deployment(data) as deployment:
        if not (settings := deployment.settings.witnessing).witnesses:
            raise UsageError("No witness is set. Name one under [witnessing] witnesses.")
        done = await witness_checkpoint(deployment)
    summary = (
        f"{len(done.cosigned)} of {len(settings.witnesses)} witnesses cosigned {done.size:,} "
        f"entries. The quorum is {settings.needed}."
    )
    report(done, "\n".join([summary, *done.problems]), json=json)
    return 0 if done.quorum else 3
