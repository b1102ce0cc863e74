"""Commands that list, probe and exclude endpoints."""

from cyclopts import App

from api.pages import wording
from ledger.errors import UsageError
from ledger.events.catalog import CatalogSynced
from ledger.events.core import HostExcluded, HostIncluded
from ledger.events.probes import EndpointProbed
from ledger.text import clean
from probelog.deployment import open_deployment
from probelog.jobs.catalog import configured_sources, sync_sources
from probelog.jobs.probe import Summary, probe_all, probe_due, probe_urls
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, progress_bar, report, short_reason
from projections.folds.endpoints import ENDPOINTS
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.urls import BadUrl, host_of, normalise_url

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
    async with open_deployment(data, appending=True) as deployment:
        if not (wanted := sources or configured_sources(deployment)):
            raise UsageError("Name a discovery URL or a file, or set [catalog] sources.")
        with progress_bar("Reading listings") as progress:
            synced = await sync_sources(deployment, wanted, progress)
    totals = {name: sum(getattr(one, name) for one in synced) for name in _COUNTS}
    document = {"complete": all(one.complete for one in synced), **totals, "sources": synced}
    report(document, "\n".join(map(_sync_text, synced)), json=json)
    return int(any(not one.complete and not one.seen for one in synced))


def _sync_text(synced: CatalogSynced) -> str:
    counts = ", ".join(f"{getattr(synced, name):,} {name}" for name in _COUNTS)
    lines = [f"{synced.source}: {counts.replace(' listed', ' new')}."]
    lines += [f"  Skipped {s.resource or 'a listing'}: {s.reason}." for s in synced.skipped_sample]
    if synced.problem:
        lines.append(f"  Not read in full, so nothing counts as missing: {synced.problem}.")
    return "\n".join(lines)


async def probe(
    *urls: str,
    all: Flag = False,
    public: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Probe endpoints without paying, and record what they answer.

    Parameters
    ----------
    urls
        Probe these now, listed or not. With none, all that are due.
    all
        Probe every listed endpoint, due or not.
    public
        Record an unlisted URL for ever, although it has a query or a path that may hold a key.
    """
    if urls and all:
        raise UsageError("Give either URLs or --all, which probes every listed endpoint.")
    async with open_deployment(data, appending=True) as deployment:
        with progress_bar("Probing") as progress:
            if urls:
                summary = await probe_urls(deployment, urls, progress, public=public)
            else:
                summary = await (probe_all if all else probe_due)(deployment, progress)
    report(summary, _probes_text(summary, all), json=json)


def _probes_text(summary: Summary, everything: bool) -> str:
    lines = [_probe_line(event) for event in summary.results]
    if summary.probed:
        verdicts = ", ".join(f"{count:,} {name}" for name, count in summary.verdicts.items())
        lines.append(f"Probed {summary.probed:,}: {verdicts}.")
        lines += [f"{count:9,}  {reason}" for reason, count in summary.reasons.most_common()]
    elif everything:
        lines.append("There is nothing to probe. `probelog catalog sync` lists endpoints.")
    else:
        lines.append("Nothing is due. `probelog probe --all` probes every listed endpoint.")
    if summary.unrecorded:
        lines.append(
            f"Not recorded: {summary.unrecorded:,}. No catalog lists such a URL, and it may hold a "
            "key. If anyone may read it, give --public."
        )
    if summary.excluded:
        lines.append(f"Left out on excluded hosts: {summary.excluded:,}.")
    if summary.reasons["vantage_offline"]:
        lines.append(
            "No control URL answered, so connection failures count against nobody. "
            "Check this machine's network, and [network] control_urls."
        )
    return "\n".join(lines)


def _probe_line(event: EndpointProbed) -> str:
    codes = [*filter(None, [event.l0.reason]), *event.l0.notes]
    head = f"{event.l0.verdict:10} {', '.join(codes):17} {event.url}"
    return "\n".join([head, *(f"  {wording.L0[code].text}" for code in codes)])


async def exclude(
    host: str | None = None,
    /,
    *,
    reason: str = "The owner asked.",
    undo: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Stop probing and buying from a host whose owner asked. This is public; its history stays.

    Parameters
    ----------
    host
        One host name, or any URL on it. Subdomains are other hosts. With none, list exclusions.
    reason
        Published with the exclusion, for ever. Name no person.
    undo
        Probe the host again.
    """
    reason = short_reason(reason)
    async with open_deployment(data, appending=host is not None) as deployment:
        async with deployment.projections.current() as view:
            excluded = await view.scan(EXCLUSIONS)
            if host is None:
                rows = [{"host": h, "reason": e.reason, "seq": e.seq} for h, e in excluded.items()]
                lines = [f"{name}  {exclusion.reason}" for name, exclusion in excluded.items()]
                report({"excluded": rows}, "\n".join(lines) or "No host is excluded.", json=json)
                return
            host = _host_named(host)
            [(endpoints,)] = await view.select(
                f"SELECT COUNT(*) FROM {view.table(ENDPOINTS)} WHERE host = ?", (host,)
            )
        if changed := (host in excluded) == undo:
            kind = HostIncluded if undo else HostExcluded
            await deployment.ledger.append(kind(host, reason))
    report(
        {"host": host, "excluded": not undo, "changed": changed, "endpoints": endpoints},
        f"{host} {'is now' if changed else 'was already'} {'probed' if undo else 'excluded'}. "
        f"Endpoints tracked on it: {endpoints:,}.",
        json=json,
    )


def _host_named(typed: str) -> str:
    try:
        return host_of(normalise_url(typed if "://" in typed else f"https://{typed.strip()}"))
    except BadUrl as error:
        raise UsageError(f"{clean(typed, 120)!r} is not a host name or URL.") from error
