import re
from hashlib import sha256
from pathlib import Path

from ledger.errors import UsageError
from probelog.deployment import Deployment, open_deployment
from probelog.network import open_operator_client
from probelog.sanctions.changes import append_change, change_to, sanctions_lists
from probelog.sanctions.files import Found, addresses_in, download, read_file
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report
from probers.catalog.sources import is_url


async def sanctions(
    source: str | None = None,
    /,
    *,
    name: str = "sanctions",
    dry_run: Flag = False,
    skip_malformed: Flag = False,
    shrink: Flag = False,
    clear: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Load a sanctions list. Each address on it scores 0, and we pay it nothing. This is public.

    Parameters
    ----------
    source
        A file or URL. Every EVM address in it is listed. With none, show the loaded lists.
    name
        The list that this replaces. Give each publisher's list a name of its own.
    dry_run
        Show what would change, and append nothing.
    skip_malformed
        Load the list although something in it looks like a damaged address.
    shrink
        Allow the load to remove more than half of the list.
    clear
        Empty the list.
    """
    if not re.fullmatch("[a-z0-9][a-z0-9._-]{0,63}", name := name.strip().lower()):
        raise UsageError("Give a --name of up to 64 letters, digits, dots and dashes.")
    if clear and source is not None:
        raise UsageError("Give a file or URL, or --clear, but not both.")
    async with open_deployment(data) as deployment:
        if source is None and not clear:
            return await _show(deployment, json)
        content = b"" if source is None else await _read(deployment, source)
        found = Found(set(), []) if clear else addresses_in(content)
        if found.malformed and not (skip_malformed and found.addresses):
            raise UsageError(
                f"Not 0x and 40 hex digits, on {found.malformed[0]} ({len(found.malformed):,} such "
                "in all). Nothing was loaded. Correct the list, or give --skip-malformed."
            )
        async with deployment.projections.current() as view:
            change = await change_to(view, name, found.addresses)
        if 2 * len(change.removed) > change.held and not (shrink or clear or dry_run):
            raise UsageError(
                f"This would remove {len(change.removed):,} of the {change.held:,} addresses on "
                f"{name}. Nothing was loaded. If it is another list, give it a --name; if the "
                "removals are right, give --shrink."
            )
        if not dry_run:
            await append_change(deployment.ledger, change, sha256(content).hexdigest())
    document = {
        "list": name,
        "addresses": len(found.addresses),
        "added": change.added,
        "removed": change.removed,
        "skipped": found.malformed,
        "dryRun": dry_run,
    }
    details = [*(f"+ {a}" for a in change.added), *(f"- {a}" for a in change.removed)]
    summary = (
        f"{name} {'would hold' if dry_run else 'holds'} {len(found.addresses):,} addresses: "
        f"{len(change.added):,} added, {len(change.removed):,} removed."
    )
    skipped = [f"Skipped {text}" for text in found.malformed]
    return report(document, "\n".join([*details * dry_run, *skipped, summary]), json=json)


async def _read(deployment: Deployment, source: str) -> bytes:
    if not is_url(source):
        return read_file(Path(source))
    async with open_operator_client(deployment) as client:
        return await download(client, source)


async def _show(deployment: Deployment, json: bool) -> None:
    async with deployment.projections.current() as view:
        sizes = {name: len(held) for name, held in (await sanctions_lists(view)).items()}
    lines = [f"{name}  {size:,} addresses" for name, size in sizes.items()]
    report({"lists": sizes}, "\n".join(lines) or "No sanctions list is loaded.", json=json)
