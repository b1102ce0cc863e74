from cyclopts import App

from ledger.errors import UsageError
from ledger.events.catalog import CatalogSynced
from probelog.deployment import open_deployment
from probelog.jobs.catalog import configured_sources, sync_sources
from probelog.terminal import DEFAULT_DATA, Data, Json, progress_bar, report

catalog = App(name="catalog", help="Read discovery listings.")

_COUNTS = ("seen", "listed", "changed", "relisted", "missed", "delisted", "skipped")


@catalog.command
async def sync(*sources: str, data: Data = DEFAULT_DATA, json: Json = False) -> int:
    """Append what has changed in each catalog. Exits 1 if one could not be read at all.

    Parameters
    ----------
    sources
        Discovery URLs or JSON files. With none, those in the settings.
    """
    async with open_deployment(data) as deployment:
        if not (wanted := sources or configured_sources(deployment)):
            raise UsageError("Name a discovery URL or a file, or set [catalog] sources.")
        with progress_bar("Reading listings") as progress:
            synced = await sync_sources(deployment, wanted, progress)
    totals = {name: sum(getattr(one, name) for one in synced) for name in _COUNTS}
    document = {"complete": all(one.complete for one in synced), **totals, "sources": synced}
    report(document, "\n".join(map(_described, synced)), json=json)
    return int(any(not one.complete and not one.seen for one in synced))


def _described(synced: CatalogSynced) -> str:
    counts = ", ".join(f"{getattr(synced, name):,} {name}" for name in _COUNTS)
    lines = [f"{synced.source}: {counts.replace(' listed', ' new')}."]
    lines += [f"  Skipped {s.resource or 'a listing'}: {s.reason}." for s in synced.skipped_sample]
    if synced.problem:
        lines.append(f"  Not read in full, so nothing counts as missing: {synced.problem}.")
    return "\n".join(lines)
