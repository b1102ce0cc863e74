"""Which endpoints to probe, and what the prober needs to know of each."""

from collections.abc import Mapping
from typing import NamedTuple

from ledger.days import MINUTE_MS
from probers.liveness.prober import Target
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.templates import Template
from projections.store.view import View

BLIND_RETRY_MS = 30 * MINUTE_MS

# Those that a host's timeouts cut off go first next time, so that the same ones never starve.
_ORDER = "ORDER BY CASE WHEN reason = 'host_skipped' THEN 0 ELSE 1 END, COALESCE(swept_at, 0), key"


class Wanted(NamedTuple):
    host: str
    key: str
    challenge_only: bool = False


async def all_listed(view: View) -> list[Wanted]:
    """One that a catalog has missed is listed until it is delisted."""
    sql = f"SELECT host, key FROM {view.table(ENDPOINTS)} WHERE listed = 1 {_ORDER}"
    return [Wanted(*row) for row in await view.select(sql)]


async def due(view: View, now: int, interval_ms: int, *, online: bool = True) -> list[Wanted]:
    """Each listed endpoint once an interval, counted from 1970, and first fails to confirm.

    A probe that saw nothing is repeated after a pause, but not while we are still offline.
    """
    began = now - now % interval_ms
    rested = now - BLIND_RETRY_MS if online else began - 1
    unswept = "listed = 1 AND COALESCE(swept_at, 0) < ?"
    rows = await view.select(
        f"SELECT host, key, CASE WHEN {unswept} THEN 0 ELSE 1 END FROM {view.table(ENDPOINTS)}"
        f" WHERE ({unswept} AND (COALESCE(probed_at, 0) < ? OR probed_at <= ?))"
        f" OR (retry_at <= ? AND (probed_at < retry_at OR probed_at <= ?)) {_ORDER}",
        (began, began, began, rested, now, rested),
    )
    return [Wanted(host, key, bool(challenge_only)) for host, key, challenge_only in rows]


def target_of(
    endpoint: Endpoint, templates: Mapping[str, Template], *, challenge_only: bool = False
) -> Target:
    url, listing = endpoint.url, endpoint.listing
    spec = templates[url].spec if url in templates else None
    if listing is None:
        return Target(url, template=spec, challenge_only=challenge_only)
    return Target(url, listing.method, listing.example, listing.offers, spec, challenge_only)
