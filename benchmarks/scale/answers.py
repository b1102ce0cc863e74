"""How soon a restarted service answers, and how long each kind of request takes."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import quote

import httpx

from benchmarks import history, serving
from benchmarks.isolation import alone
from benchmarks.scale.subjects import Subject
from benchmarks.scale.table import row
from probelog.deployment import open_deployment
from probelog.service.app import open_app
from projections.rules.urls import endpoint_id

RESTARTS = 3
ROUNDS = 15
API_PATHS = """
/api/v1/events/{seq}/proof /api/v1/events/{seq} /api/v1/events?after={seq}
/log/checkpoint /log/tile/entries/{tile}
/tier/{rated} /score/{rated} /api/v1/decision?url={url} /api/v1/decision?url={rated}
/api/v1/endpoints/{id} /api/v1/endpoints/{id}/history /api/v1/endpoints /api/v1/endpoints?q={word}
/rankings /api/services /api/digests /api/v1/accuracy /api/v1/observatory/state /healthz
""".split()  # noqa: SIM905
SITE_PATHS = """
/ /observatory /observatory?q={word} /observatory?verdict=fail /observatory?sort=latency
/observatory/e/{id} /observatory/e/{rated_id} /observatory/state /leaderboard /leaderboard/payees
/analytics /search?q={url} /search?q={tx} /payee/{payee} /agent/1
/ledger /ledger/{seq} /ledger?day={day} /ledger?type=endpoint.probed,day.sealed
/ledger?endpoint={id} /ledger?endpoint={rated_id} /ledger?outcome=delivered /digests
/accuracy /corrections /operator-log /feed.xml /methodology /faq /docs/api /signup /claim /dispute
""".split()  # noqa: SIM905
# The smaller ledger has 20 endpoints with purchases and the larger 200. They come first, and cost
# more to show, so `limit=3` compares like with like.
FINDING_PATHS = """
/api/v1/endpoints?q=search&limit=3 /api/v1/endpoints?q=search&decision=ALLOW&limit=3
/api/v1/endpoints?q=search&tier=gold&limit=3 /api/v1/endpoints?q=search&maxPrice=0.05&limit=3
/api/v1/endpoints?q=current+price+of+a+token&limit=3 /api/v1/endpoints?q=search&decision=WARN
/api/v1/endpoints?q=zebra /api/v1/endpoints?q=seller-3.test /api/v1/endpoints?q=search&sort=price
/api/v1/endpoints?q=search&maxPrice=0 /api/v1/endpoints?q=search&verdict=fail
/api/v1/endpoints?q=search&network=polygon
/api/v1/endpoints?q=search /api/v1/endpoints?q=search&decision=ALLOW
/api/recommend?q=weather+data /observatory?q=search /observatory?q=latest+weather+images
/observatory?sort=price / /seller/api.seller-0.test
""".split()  # noqa: SIM905
AS_A_BROWSER = {"Accept": "text/html"}


def restart(subjects: Sequence[Subject]) -> None:
    folders = [subject.projected() for subject in subjects]
    starts: list[list[float]] = [[] for _ in folders]
    for _ in range(RESTARTS):
        for folder, seconds in zip(folders, starts, strict=True):
            with serving.service(folder) as server:
                seconds.append(server.start_s)
    row("seconds to the first /rankings, median", [median(seconds) for seconds in starts], 2)
    row("slowest", [max(seconds) for seconds in starts], 2)


def pages(subjects: Sequence[Subject]) -> None:
    """The ledgers are asked in turns, about something else each time."""
    with ExitStack() as stack:
        servers = [stack.enter_context(serving.service(s.projected())) for s in subjects]
        clients = [server.client for server in servers]
        rounds = list(zip(*[_examples(client) for client in clients], strict=True))
        for path in API_PATHS + SITE_PATHS:
            times = [
                [_ms(client, path, **one) for client, one in zip(clients, examples, strict=True)]
                for examples in rounds
            ]
            row(f"ms for {path}", [median(column) for column in zip(*times, strict=True)])
        row("peak MB, all processes", [sum(server.peaks_mb()) for server in servers], 0)


def finding(subjects: Sequence[Subject]) -> None:
    """Searches, and the page of the largest host, in CPU time, which other work disturbs least."""
    costs = [alone(_costs, subject.projected()).value for subject in subjects]
    for path in FINDING_PATHS:
        times, rows, bought = zip(*(cost[path] for cost in costs), strict=True)
        row(f"CPU ms for {path.removeprefix('/api/v1/')}", times)
        if len({*rows}) > 1 or len({*bought}) > 1:
            row("  rows", rows, 0)
            row("  of which with purchases", bought, 0)


async def _costs(folder: Path) -> dict[str, tuple[float, int, int]]:
    """Each path's quickest round, and the rows that the API gave: all, and those with purchases."""
    costs = {}
    async with (
        open_deployment(folder) as deployment,
        open_app(deployment) as app,
        httpx.AsyncClient(
            transport=httpx.ASGITransport(app),  # type: ignore[arg-type]
            base_url="http://localhost",
        ) as client,
    ):
        for path in FINDING_PATHS:
            times = []
            for _ in range(ROUNDS):
                started = time.process_time()
                answer = (await client.get(path)).raise_for_status()
                times.append(1000 * (time.process_time() - started))
            rows = answer.json()["endpoints"] if path.startswith("/api/v1/") else []
            costs[path] = min(times), len(rows), sum(one["l1"]["attempts"] > 0 for one in rows)
    return costs


def _ms(client: httpx.Client, path: str, **example: object) -> float:
    headers = AS_A_BROWSER if path in SITE_PATHS else None
    started = time.perf_counter()
    answer = client.get(path.format(**example), headers=headers)
    if answer.is_error:
        raise RuntimeError(f"{answer.url} gave {answer.status_code}: {answer.text[:200]}")
    return 1000 * (time.perf_counter() - started)


def _examples(client: httpx.Client) -> Iterator[dict[str, object]]:
    chance, size = random.Random(402), client.get("/healthz").json()["ledgerSize"]
    days = [digest["day"] for digest in client.get("/api/digests").json()]

    def first_after(seq: int, kind: str) -> Any:
        query: dict[str, str | int] = {"after": seq, "type": kind, "limit": 1}
        return client.get("/api/v1/events", params=query).json()["events"][0]["event"]

    for _ in range(ROUNDS):
        seq = chance.randrange(size * 8 // 10)
        probe, bought = first_after(seq, "endpoint.probed"), first_after(seq, "payment.authorized")
        yield {
            "seq": seq,
            "tile": f"{seq // 256 % 1000:03}",
            "day": chance.choice(days),
            "word": chance.choice(history.WORDS),
            "url": quote(probe["url"], safe=""),
            "id": endpoint_id(probe["url"]),
            "rated": quote(bought["url"], safe=""),
            "rated_id": endpoint_id(bought["url"]),
            "payee": bought["offer"]["pay_to"],
            "tx": first_after(seq, "payment.settled")["tx_hash"],
        }
