"""Finds signed disputes, and the verdicts that one about a wallet or an agent concerns."""

from typing import Literal

from ledger.days import DAY_MS
from ledger.events.wallets import Subject
from projections.folds.claims import DISPUTES, Dispute
from projections.folds.verdicts import VERDICTS, subject_key
from projections.rules.networks import NETWORK_IDS
from projections.store.view import View

PROBE_EVERY_MS = DAY_MS  # or a seller could fill its liveness window with moments that it chose


async def disputes_of(
    view: View, column: Literal["endpoint", "wallet", "agent"], value: str, limit: int = 10
) -> list[Dispute]:
    """The newest about an endpoint or an agent, or signed by a wallet."""
    rows = await view.select(
        f"SELECT key FROM {view.table(DISPUTES)} WHERE {column} = ? ORDER BY key DESC LIMIT ?",
        (value, limit),
    )
    return list((await view.get_many(DISPUTES, [key for (key,) in rows])).values())


async def disputes_due(view: View, now: int, limit: int) -> list[Dispute]:
    """Unmeasured ones whose turn has come by `now`, oldest first."""
    table = view.table(DISPUTES)
    rows = await view.select(
        f"SELECT key FROM {table} WHERE measured_at IS NULL AND (endpoint IS NULL OR endpoint"
        f" NOT IN (SELECT endpoint FROM {table} WHERE measured_at > ?"
        " AND endpoint IS NOT NULL)) ORDER BY key LIMIT ?",
        (now - PROBE_EVERY_MS, limit),
    )
    return list((await view.get_many(DISPUTES, [key for (key,) in rows])).values())


async def disputed_subjects(view: View, wallet: str, agent: str | None) -> list[Subject]:
    """Only subjects that have a verdict already, on any chain. `agent` is an `agent_key`."""
    if agent:
        network, agent_id = agent.split()
        possible = [Subject("agent", network, agent_id)]
    else:
        networks = NETWORK_IDS.values()
        possible = [Subject(kind, net, wallet) for kind in ("payee", "wallet") for net in networks]
    found = await view.get_many(VERDICTS, [subject_key(subject) for subject in possible])
    return [issued.verdict.subject for issued in found.values()]
