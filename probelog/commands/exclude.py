from ledger.errors import UsageError
from ledger.events.core import HostExcluded, HostIncluded
from ledger.text import clean
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report
from projections.folds.endpoints import ENDPOINTS
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.urls import BadUrl, host_of, normalise_url

MAX_REASON_CHARS = 500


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
    if len(reason) > MAX_REASON_CHARS:
        raise UsageError(f"The reason may be at most {MAX_REASON_CHARS} characters long.")
    async with open_deployment(data) as deployment:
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
            await deployment.ledger.append(kind(host, clean(reason, MAX_REASON_CHARS)))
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
