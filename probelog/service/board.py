"""What running processes know and the ledger does not, posted where every process reads it.

The board is a table beside the projections. Like them it may be lost and is in no backup, since
whoever posted a notice will post it again.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
import structlog
from msgspec import Struct

from ledger.days import MINUTE_MS
from ledger.errors import DamagedProjections, StorageError
from ledger.masking import masked
from ledger.storage.database import fetch_if_made
from ledger.text import clean
from probelog.deployment import Deployment
from probers.buying.stops import Cause

SILENT_AFTER_MS = MINUTE_MS
MAX_SENTENCE_CHARS = 500
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,15}://\S+", re.IGNORECASE)


class Notice(Struct, frozen=True):
    at: int  # when it was posted


class Problem(Struct, frozen=True):
    """`sentence` is public, so it holds only our own words. `detail` is for `status` alone."""

    sentence: str
    detail: str = ""  # a path, an error's message, or what a provider said


class Findings(Notice, frozen=True):
    """What a job found when it last looked."""

    problems: Sequence[Problem] = ()  # each degrades health
    warnings: Sequence[Problem] = ()  # shown, and nothing more


class Heartbeat(Notice, frozen=True):
    """Posted every few seconds by each service that runs jobs, and once more as it ends."""

    version: str
    jobs: Sequence[str]  # those that are switched on
    ended: bool = False

    def is_alive(self, now: int) -> bool:
        return not self.ended and abs(now - self.at) < SILENT_AFTER_MS


class Failure(Notice, frozen=True):
    """A job's last failure, which was at `at`."""

    problem: Problem
    since: int | None  # when the failures in a row began, or None if a run has succeeded since


class Stop(Struct, frozen=True):
    cause: Cause
    problem: Problem


class ChainState(Notice, frozen=True):
    readable: bool
    stop: Stop | None  # what keeps us from buying


class Balance(Notice, frozen=True):
    amount: int  # in millionths of a dollar


N = TypeVar("N", bound=Notice)


async def record_findings(
    deployment: Deployment,
    job: str,
    problems: Sequence[Problem] = (),
    warnings: Sequence[Problem] = (),
) -> None:
    """Replaces what health shows for this job, so a call with nothing clears it."""
    lists = ([*map(publishable, found)] for found in (problems, warnings))
    await post(deployment, job, Findings(deployment.ledger.clock(), *lists))


def publishable(problem: Problem) -> Problem:
    """A URL may hold a key in any of its parts, so none is published."""
    sentence = masked(_URL.sub("(a URL)", problem.sentence))
    return Problem(
        *(clean(text, MAX_SENTENCE_CHARS) for text in (sentence, masked(problem.detail)))
    )


async def post(deployment: Deployment, name: str, notice: Notice) -> None:
    """Replaces the notice of this kind and name. A failure is logged, and stops no work."""
    try:
        async with deployment.projections.database.write() as transaction:
            await transaction.execute(
                "CREATE TABLE IF NOT EXISTS board"
                " (kind TEXT NOT NULL, name TEXT NOT NULL, notice BLOB NOT NULL,"
                " PRIMARY KEY (kind, name))"
            )
            await transaction.execute(
                "INSERT INTO board VALUES (?, ?, ?)"
                " ON CONFLICT (kind, name) DO UPDATE SET notice = excluded.notice",
                (type(notice).__name__, name, msgspec.json.encode(notice)),
            )
    except StorageError as error:
        structlog.get_logger().warning("board.not_posted", reason=str(error))


async def take_down(deployment: Deployment, kind: type[Notice], name: str) -> None:
    with suppress(StorageError):
        async with deployment.projections.database.write() as transaction:
            sql = "DELETE FROM board WHERE kind = ? AND name = ?"
            await transaction.execute(sql, (kind.__name__, name))


async def read_notices(deployment: Deployment, kind: type[N]) -> dict[str, N]:
    """Every notice of one kind, by name. A board that was lost or is damaged holds none."""
    sql = "SELECT name, notice FROM board WHERE kind = ?"
    try:
        rows = await fetch_if_made(deployment.projections.database, "board", sql, (kind.__name__,))
        return {name: msgspec.json.decode(notice, type=kind) for name, notice in rows}
    except (DamagedProjections, msgspec.DecodeError):
        return {}
