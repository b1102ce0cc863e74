from probelog.deployment import open_deployment
from probelog.jobs.anchor import anchor_days
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def anchor(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Seal finished days, submit them to the calendars, and upgrade and check their proofs."""
    async with open_deployment(data) as deployment:
        done = await anchor_days(deployment)
    standing = ", ".join(f"{count:,} {status}" for status, count in done.days.items())
    lines = [
        f"Days sealed: {len(done.sealed):,}. Proofs: {done.submitted:,} submitted, "
        f"{done.confirmed:,} confirmed, {done.verified:,} verified.",
        f"All sealed days: {standing}." if standing else "The first UTC day has not ended yet.",
        *done.problems,
    ]
    if not deployment.settings.anchoring.calendars:
        lines.append("Nothing is submitted until [anchoring] calendars names one.")
    report(done, "\n".join(lines), json=json)
