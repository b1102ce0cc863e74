"""The demo and the sandbox, run as their users run them."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from projections.rules.urls import endpoint_id
from tests.deployments import probelog


@asynccontextmanager
async def running(*arguments):
    """Gives the line that it prints once it is ready, and checks that it stops cleanly."""
    command = [sys.executable, "-m", "probelog", *map(str, arguments), "--json"]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        yield json.loads(await process.stdout.readline())
        process.terminate()
        assert await asyncio.wait_for(process.wait(), 60) == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


TRUTHS = {  # the decision, and words that the endpoint's page must hold
    "api.sunnyside.test/tides": ("BLOCK", "body: error"),
    "api.offtick.test/price/eth": ("WARN", "wrong_value"),
    "api.stickler.test/postcode": ("WARN", "a request that we had to guess"),
    "api.slowpress.test/chart": ("ALLOW", "nothing for you to fix"),
    "llm.trickle.test/chat": ("ALLOW", "nothing for you to fix"),
    "api.moonsignal.test/signals": ("BLOCK", "It kept our money"),
    "api.misprint.test/rates": ("WARN", "signing domain"),
    "api.clubroom.test/reports": ("WARN", "sign in"),
    "api.heather.test/route": ("ALLOW", "on Polygon"),
    "api.daybreak.test/sunrise": ("ALLOW", "nothing for you to fix"),
    "api.magpie.test/tips": ("BLOCK", "on Solana"),
}


async def each_kind_of_seller_is_told_truly(client):
    for name, (recommendation, words) in TRUTHS.items():
        decision = (await client.get("/api/v1/decision", params={"url": f"https://{name}"})).json()
        page = await client.get(f"/observatory/e/{endpoint_id(decision['service'])}")
        assert (decision["recommendation"], words in page.text) == (recommendation, True), name


@pytest.mark.long
@pytest.mark.timeout(900)  # it takes two minutes alone, and twice that on a busy machine
async def test_thirty_days_earn_every_tier_and_a_stranger_reproduces_them(tmp_path):
    async with (
        running("demo", "--port", 0, "--data", tmp_path / "data") as demo,
        httpx.AsyncClient(base_url=demo["url"], timeout=60) as client,
    ):
        services = (await client.get("/api/services")).json()
        assert {s["tier"] for s in services} == {"gold", "ok", "avoid", "unrated"}
        trends = [s["trend"] for s in services if s["trend"]]
        assert min(trends) < 0 < max(trends)
        tiers = {s["domain"]: s["tier"] for s in services}
        assert (tiers["api.truetick.test"], tiers["api.offtick.test"]) == ("gold", "ok")
        await each_kind_of_seller_is_told_truly(client)

        digests = (await client.get("/api/digests")).json()
        assert [d["status"] for d in digests[-30:]] == ["verified"] * 30
        assert (await client.get("/api/v1/corrections")).json()["count"] == 1
        assert (await client.get("/api/transparency/operator-overrides")).json()["count"] == 1
        assert (await client.get("/api/v1/accuracy")).json()["resolvedVerdicts"] >= 4
        assert (await client.get("/health")).json() == {"status": "ok", "overdue": []}

        sandbox = demo["sandbox"]
        wide = {"method": "eth_getLogs", "params": [{"fromBlock": "0x1", "toBlock": "0xb"}]}
        assert "10 block range" in (await client.post(sandbox["rpc_url"], json=wide)).text
        outside = ("--bitcoin", sandbox["bitcoin_url"], "--rpc", sandbox["audit_rpc_url"])
        outside += ("--rpc", sandbox["polygon_rpc_url"], "--rpc", sandbox["solana_rpc_url"])
        assert demo["networks"].keys() == {"base", "polygon", "solana"}
        [payments] = [check for check in demo["audit"]["checks"] if check["name"] == "payments"]
        assert (payments["status"], payments["counts"]["used_on_chain"]) == (
            "passed",
            demo["settled"],
        )
        audit = await probelog("audit", demo["url"], "--key", demo["vkey"], *outside, cwd=tmp_path)
        assert audit.returncode == 0, audit.stdout
        assert "6 passed" in audit.stdout
        assert "SIMULATED" in audit.stdout


async def test_the_demo_never_touches_an_existing_ledger(deployment):
    done = await probelog("demo", "--days", 1, "--no-serve", "--data", deployment.folder)
    assert (done.returncode, "nothing was changed" in done.stderr) == (2, True)
    assert await deployment.ledger.size() == 2


async def test_a_wrong_catalog_is_named(tmp_path):
    (file := tmp_path / "listings.csv").write_text("url,price\n")
    done = await probelog("demo", "--catalog", file, "--no-serve", "--data", tmp_path / "data")
    assert (done.returncode, "listings.csv" in done.stderr) == (2, True)
    assert not (tmp_path / "data").exists()


async def test_separate_commands_buy_from_the_sandbox(tmp_path):
    async with running("sandbox") as sandbox:
        env = os.environ | {
            "PROBELOG_DATA": str(tmp_path),
            "PROBELOG_WALLET_KEY": sandbox["wallet_key"],
            "PROBELOG_SOLANA_KEY": sandbox["solana_key"],
        }
        (tmp_path / "probelog.toml").write_text(sandbox["settings"] + sandbox["chains_settings"])
        for step in ("init --origin a.test", "catalog sync", "probe", "buy"):
            done = await probelog(*step.split(), "--json", env=env)
            assert done.returncode == 0, done.stderr
        assert done.json["authorized"] >= 10
        bought = {r["url"] for r in done.json["results"] if r["action"] == "authorized"}
        assert {url.rpartition("/")[2] for url in bought} >= {"route", "sunrise"}
        assert (await probelog("reconcile", "--json", env=env)).json["settled"] >= 1
