"""Commands that print, export, timestamp and cosign the log."""

import difflib
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from ledger.errors import UsageError
from ledger.events import EVENT_TYPES
from ledger.storage.log import END
from ledger.text import printable
from probelog.deployment import open_deployment
from probelog.evidence.reading import open_pages
from probelog.jobs.anchor import anchor_days
from probelog.jobs.copies import export_to
from probelog.jobs.witness import witness_checkpoint
from probelog.settings import BACKUPS_FOLDER
from probelog.terminal import DEFAULT_DATA, Copy, CopyKey, Data, Json, progress_bar, report
from projections.answers.rules import RulesAnswer, rules_answer

MAX_PRINTED_DIFFERENCES = 50


async def events(
    *,
    types: Annotated[tuple[str, ...], Parameter(name="--type", negative=())] = (),
    start: Annotated[int, Parameter(name="--from", validator=validators.Number(gte=0))] = 0,
    data: Data = DEFAULT_DATA,
    log: Copy = None,
    key: CopyKey = None,
    json: Json = False,
) -> None:
    """Print raw entries, one a line, exactly as they are hashed.

    On a terminal, control characters are escaped.

    Parameters
    ----------
    types
        Only this type, such as endpoint.probed. May be repeated.
    start
        The first seq.
    """
    for name in set(types) - EVENT_TYPES.keys():
        near = difflib.get_close_matches(name, EVENT_TYPES) or sorted(EVENT_TYPES)
        raise UsageError(f"There is no event type {name!r}. Try {', '.join(near)}.")
    async with open_pages(data, log, key) as pages:
        async for page in pages(min(start, END), types=types):
            lines = b"\n".join(page) + b"\n"
            on_screen = sys.stdout.isatty()
            sys.stdout.buffer.write(printable(lines.decode()).encode() if on_screen else lines)
        sys.stdout.buffer.flush()


async def rules(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Show the rules version in force, and the verdicts and tiers that it changed."""
    async with open_deployment(data) as deployment, deployment.projections.current() as view:
        answer = await rules_answer(view)
    report(answer, _rules_text(answer), json=json)


def _rules_text(answer: RulesAnswer) -> str:
    lines = [
        f"Rules version {answer.rules_version} is in force, since entry {answer.since_seq:,} "
        f"({answer.since}).",
        *(f"- {change}" for change in answer.changes),
    ]
    if answer.previous_version is None:
        return "\n".join([*lines, "This ledger has had no other version."])
    counts = Counter(difference.figure for difference in answer.differences)
    tally = ", ".join(f"{count:,} in {figure}" for figure, count in counts.items()) or "none"
    lines.append(
        f"Differences from version {answer.previous_version}, on today's evidence: {tally}."
    )
    shown = answer.differences[:MAX_PRINTED_DIFFERENCES]
    lines += [f"  {d.figure:<9}{f'{d.before} -> {d.now}':<22}{d.url}" for d in shown]
    if more := len(answer.differences) - len(shown):
        lines.append(f"  ... and {more:,} more, which --json gives.")
    return "\n".join(lines)


async def export(folder: Path, /, *, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Write or update a copy of the log that any static host can serve.

    Parameters
    ----------
    folder
        Where the copy is. Only what is new is written.
    """
    async with open_deployment(data) as opened:
        backups = opened.settings.storage.place(opened.folder) / BACKUPS_FOLDER
        secret = (opened.folder / "keys", backups)
        if any(path.resolve().is_relative_to(folder.resolve()) for path in secret):
            raise UsageError(
                f"{folder} holds this ledger's private keys, and an export is for publishing. "
                "Give a folder of its own."
            )
        with progress_bar("Exporting") as progress:
            done = await export_to(opened, folder, progress)
    text = (
        f"{folder} holds {done.size:,} entries. "
        f"Sealed days: {done.days:,}. Files written: {done.files_written:,}."
    )
    report(done, text, json=json)


async def anchor(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Seal finished days, submit them to the calendars, and upgrade and check their proofs."""
    async with open_deployment(data, appending=True) as deployment:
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
