"""URLs that people ask us to list. They wait in private until a job has asked them for terms."""

import secrets
from collections.abc import Sequence
from typing import Literal

from msgspec import json

from api.accountability.desk import Desk
from api.accountability.fields import one_line
from api.errors import ApiError, not_found
from api.parameters import endpoint_url
from ledger.days import DAY_MS, MINUTE_MS, SECOND_MS, to_iso
from ledger.events.core import RulesAdopted
from ledger.text import clean
from probers.buying.shares import domains_by, installed_suffix_list
from probers.outbound.client import Outbound
from projections.answers.stamp import Part
from projections.folds.endpoints import ENDPOINTS
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.urls import MAX_URL_CHARS, endpoint_id, host_of, split_url

PER_DAY = 200
PER_ADDRESS_PER_DAY = 30
PER_HOST_PER_DAY = 20  # for all hosts of a registrable domain, since subdomains are free
REPEAT_MS = 10 * MINUTE_MS  # within this, a URL that was listed is not read again
KEPT_MS = 30 * DAY_MS


class Listed(Part, frozen=True):
    id: str
    url: str


class Submission(Part, frozen=True):
    id: str
    url: str  # without a query that no listing holds
    submitted_at: str
    status: Literal["waiting", "listed", "refused"]
    status_url: str
    endpoints: list[Listed]
    problems: list[str]


async def submit(desk: Desk, outbound: Outbound, client: str, typed: str) -> Submission:
    """`client` is `scope[CLIENT]`. A repeat gives the same submission, and counts for nothing."""
    if not (per_day := await _per_day(desk)):
        raise ApiError(403, "submissions_closed", "This observatory takes no submissions.")
    url, now = await _public_url(desk, outbound, typed), desk.ledger.clock()
    today, host = now - now % DAY_MS, domains_by(installed_suffix_list())(host_of(url))
    address = desk.keyed_hash(f"{today} {client}")
    async with desk.private.write() as tx:
        await tx.execute("DELETE FROM submissions WHERE at < ?", (now - KEPT_MS,))
        same = await tx.fetch(
            "SELECT id FROM submissions WHERE url = ?"
            " AND (status = 'waiting' OR (status = 'listed' AND at > ?))",
            (url, now - REPEAT_MS),
        )
        submission_id = same[0][0] if same else secrets.token_hex(16)
        if not same:
            rows = await tx.fetch("SELECT client, host FROM submissions WHERE at >= ?", (today,))
            for whose, used, limit in (
                ("The service's", len(rows), per_day),
                ("This address's", sum(row[0] == address for row in rows), PER_ADDRESS_PER_DAY),
                ("This domain's", sum(row[1] == host for row in rows), PER_HOST_PER_DAY),
            ):
                if used >= limit:
                    reason = f"{whose} {limit:,} submissions a day are used up."
                    wait = {"Retry-After": str((today + DAY_MS - now) // SECOND_MS + 1)}
                    raise ApiError(429, "rate_limited", reason, headers=wait)
            await tx.execute(
                "INSERT INTO submissions VALUES (?, ?, ?, ?, ?, 'waiting', '[]', '[]')",
                (submission_id, now, address, host, url),
            )
    return await submission_of(desk, submission_id)


async def submission_of(desk: Desk, submission_id: str) -> Submission:
    rows = await desk.private.fetch(
        "SELECT url, at, status, listed, problems FROM submissions WHERE id = ?",
        (clean(submission_id, 64),),
    )
    if not rows:
        raise not_found(f"No submission of the last {KEPT_MS // DAY_MS} days has this id.")
    [(url, at, status, listed, problems)] = rows
    return Submission(
        id=submission_id,
        url=url,
        submitted_at=to_iso(at),
        status=status,
        status_url=f"{desk.public_url}/api/v1/submissions/{submission_id}",
        endpoints=[Listed(endpoint_id(one), one) for one in json.decode(listed)],
        problems=json.decode(problems),
    )


async def waiting_submissions(desk: Desk, limit: int) -> list[str]:
    """Their URLs, the oldest first."""
    sql = "SELECT url FROM submissions WHERE status = 'waiting' ORDER BY at, id LIMIT ?"
    return [url for (url,) in await desk.private.fetch(sql, (limit,))]


async def conclude(desk: Desk, url: str, listed: Sequence[str], problems: Sequence[str]) -> None:
    found = (json.encode(listed).decode(), json.encode(problems).decode())
    async with desk.private.write() as tx:
        await tx.execute(
            "UPDATE submissions SET status = ?, listed = ?, problems = ?"
            " WHERE url = ? AND status = 'waiting'",
            ("listed" if listed else "refused", *found, url),
        )


async def _per_day(desk: Desk) -> int:
    """Unless it is set, a ledger that began before submissions takes none.

    Its operator chose which catalogs to pay, and an upgrade must not let strangers add to them.
    """
    if desk.limits.submissions_per_day is not None:
        return desk.limits.submissions_per_day
    first_rules = await desk.ledger.entry(1)
    return 0 if first_rules and first_rules.event == RulesAdopted(1) else PER_DAY


async def _public_url(desk: Desk, outbound: Outbound, typed: str) -> str:
    """A query may hold a key, so one that no listing holds is neither kept nor sent."""
    typed = one_line("url", typed, MAX_URL_CHARS)
    url = endpoint_url(typed if "://" in typed.partition("?")[0] else f"https://{typed}")
    if why := outbound.refusal(url):
        raise ApiError(400, "unsafe_target", f"url: we do not contact it ({why}).")
    async with desk.projections.view() as view:
        if await view.get(EXCLUSIONS, host_of(url)):
            raise ApiError(
                403, "host_excluded", "url: its owner asked us to leave this host alone."
            )
        known = await view.get(ENDPOINTS, endpoint_id(url))
    return url if known and known.sources else "".join(split_url(url))
