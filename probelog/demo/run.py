"""The demo from start to end: simulate, audit as a stranger would, report, serve."""

import asyncio
import logging
import shlex
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import mkdtemp

from granian.constants import Interfaces
from granian.server.embed import Server

from ledger.days import DAY_MS
from ledger.events import with_later_shapes
from probelog.audit.run import Options, audit_log
from probelog.audit.witnesses import MAX_AGE_MINUTES, Witnesses
from probelog.demo.simulation import simulated
from probelog.demo.stage import until_stopped
from probelog.deployment import Deployment
from probelog.jobs.schedule import JOBS
from probelog.logs import configure_logs
from probelog.service.app import open_app
from probelog.service.scheduler import PROJECTING, run_jobs
from probelog.service.supervisor import DEFAULT_HOST, accepts, free_address
from probelog.terminal import report
from projections.folds.endpoints import ENDPOINTS
from projections.folds.purchases import PURCHASES
from projections.rules.networks import network_name
from sandbox.chain.blocks import FAST_BLOCK_MS
from sandbox.market.economy import Economy

SHOWN_ENDPOINTS = 40
BLOCKS_A_DAY = DAY_MS // FAST_BLOCK_MS
MAX_AUDIT_QUERIES = 400_000  # for logs: about 20 seconds' work
_TALLIES = {
    "probes": "endpoint.probed",
    "purchases": "payment.authorized",
    "settled": "payment.settled",
    "verdicts": "verdict.issued",
    "sealed": "day.sealed",
}


async def run_demo(
    data: Path | None,
    days: int,
    catalog: Path | None,
    provider: str,
    port: int,
    *,
    serve: bool,
    json: bool,
) -> int:
    configure_logs(logging.WARNING)
    port = free_address(DEFAULT_HOST, port)[1] if serve else port
    folder, url = data or Path(mkdtemp(prefix="probelog-demo-")), f"http://{DEFAULT_HOST}:{port}"
    print(f"Simulating {days} days. Nothing leaves this machine.", file=sys.stderr)
    async with simulated(folder, days, catalog, url, provider) as (deployment, stage):
        key, world, economy = deployment.ledger.created.log_key, stage.world, stage.economy
        witness_keys = [witness.vkey for witness in world.witnesses]
        witnesses = Witnesses(witness_keys, None, MAX_AGE_MINUTES)
        rpc_url, about_rpc = await _rpc_for_audit(economy, days)
        nodes = (rpc_url, *(chain.rpc_url for chain in stage.chains.values()))
        if not (catalog or stage.solana):
            about_rpc += " Solana was left out: it needs pip install '.[solana]'."
        options = Options(key=key, bitcoin=world.bitcoin_url, rpc=nodes, witnesses=witnesses)
        async with serving(deployment, free_address(DEFAULT_HOST, 0)[1]) as private_url:
            audit = await audit_log(private_url, options)
        figures, summary = await _summary(deployment)
        document = {"data": str(folder), "days": days, "vkey": key, **figures, "audit": audit}
        text = f"{summary}\n\n{about_rpc}\n\n{audit.text}\n\nThe data folder is {folder}."
        if not (serve and audit.ok):
            report(document, text, json=json)
            return audit.exit_code
        checks = ["--key", key, "--bitcoin", world.bitcoin_url]
        checks += [word for node in nodes for word in ("--rpc", node)]
        checks += [word for vkey in witness_keys for word in ("--witness", vkey)]
        async with serving(deployment, port), asyncio.TaskGroup() as group:
            jobs = group.create_task(run_jobs(deployment, [PROJECTING, *JOBS]))
            text += (
                f"\nServing {url} until Ctrl-C. Audit it yourself, from any folder:\n\n"
                f"  probelog audit {url} {shlex.join(checks)}"
            )
            addresses = stage.addresses | {"audit_rpc_url": rpc_url}
            report(document | {"url": url, "sandbox": addresses}, text, json=json)
            await until_stopped(stage)
            jobs.cancel()
    return 0


async def _rpc_for_audit(economy: Economy, days: int) -> tuple[str, str]:
    """The URL, and a line that says whose it is. An audit reads the logs of every block."""
    width, about = economy.rpc.max_log_blocks, f"RPC: {economy.rpc.provider.about}."
    if not width or (days + 1) * BLOCKS_A_DAY // width <= MAX_AUDIT_QUERIES:
        return economy.rpc_url, f"{about} The audit used it too."
    _, url = await economy.add_provider("archive")
    return url, f"{about} That is slow for {days} days of logs, so the audit used an archive node."


async def _summary(deployment: Deployment) -> tuple[dict[str, object], str]:
    async with deployment.projections.current() as view:
        rows = await view.select(
            "SELECT tier, composite_tenths, trend_tenths, verdict, decision, url"
            f" FROM {view.table(ENDPOINTS)} ORDER BY COALESCE(composite_tenths, -1) DESC, url"
        )
        paid_on = await view.select(
            f"SELECT network, COUNT(*) FROM {view.table(PURCHASES)} GROUP BY 1 ORDER BY 2 DESC"
        )
    networks = {network_name(network): count for network, count in paid_on}
    types = await deployment.ledger.count_types(0, view.size)
    tallies = {"endpoints": len(rows)} | {
        name: sum(types.get(shape, 0) for shape in with_later_shapes([kind]))
        for name, kind in _TALLIES.items()
    }
    tiers, verdicts = Counter(row[0] for row in rows), Counter(row[3] for row in rows)
    lines = [_counted(tallies), f"Purchases: {_counted(networks)}"]
    lines += [f"L0: {_counted(verdicts)}", f"Tiers: {_counted(tiers)}"]
    if len(rows) <= SHOWN_ENDPOINTS:
        lines += ["", f"{'tier':<8}{'score':>6}{'trend':>7}  {'L0':<11}{'decision':<9}endpoint"]
        lines += [
            f"{tier:<8}{_tenths(score, ''):>6}{_tenths(trend, '+'):>7}  {verdict:<11}{said:<9}{url}"
            for tier, score, trend, verdict, said, url in rows
        ]
    return {**tallies, "l0": dict(verdicts), "tiers": dict(tiers), "networks": networks}, "\n".join(
        lines
    )


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _tenths(value: int | None, sign: str) -> str:
    return "-" if value is None else f"{value / 10:{sign if value else ''}.1f}"


@asynccontextmanager
async def serving(deployment: Deployment, port: int) -> AsyncIterator[str]:
    """Not `probelog serve`, whose worker processes would lack the sandbox's transport."""
    await deployment.projections.catch_up(max_age_ms=1)
    stopping = asyncio.Event()
    async with open_app(deployment, stopping=stopping) as app:
        server = Server(
            app,
            DEFAULT_HOST,
            port,
            interface=Interfaces.ASGINL,
            websockets=False,
            log_enabled=False,
        )
        running = asyncio.create_task(server.serve())
        try:
            while not accepts(DEFAULT_HOST, port):
                if (await asyncio.wait([running], timeout=0.02))[0]:
                    running.result()
            yield f"http://{DEFAULT_HOST}:{port}"
        finally:
            stopping.set()
            server.stop()  # type: ignore[no-untyped-call]
            await running
