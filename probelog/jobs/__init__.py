"""The work that commands and the scheduler share. Each job does whatever is due.

A job's file ends with its `Job`, which says how often it runs and when it is overdue.
`schedule.py` names them all. API workers import it for health, so heavy work is named with
`on_first_run`: that is why `buy.py` and `probe.py` have their schedules in files beside them.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

from probelog.deployment import Deployment


@dataclass(frozen=True)
class Standing:
    """Read from the ledger and projections, so that any process tells the same truth."""

    last_success_at: int | None = None
    overdue: Sequence[str] = ()  # a sentence for each thing that should have been done by now


async def _nothing_overdue(_: Deployment) -> Standing:
    return Standing()


@dataclass(frozen=True)
class Job:
    name: str
    run: Callable[[Deployment], Awaitable[object]]  # does whatever is due, which may be nothing
    poll_s: float  # the pause after each run
    enabled: Callable[[Deployment], bool] = lambda _: True
    standing: Callable[[Deployment], Awaitable[Standing]] = _nothing_overdue  # quick, read-only
    max_pause_s: float = 300  # after each failure in a row the pause doubles, up to this


def has_rpc(deployment: Deployment) -> bool:
    return any(chain.urls for chain in deployment.settings.networks.values())


def on_first_run(function: str, **options: object) -> Callable[[Deployment], Awaitable[object]]:
    """A `run` that imports `module:name` when it is called, which API workers never do."""
    return lambda deployment: resolve_name(function)(deployment, **options)
