"""The examples in the manual and in the guides for agents, run as they are written."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from probelog.operator.rotation import retire_key, rotate_key
from probelog_client import RequestGate
from sandbox.chain import usdc
from tests.api.clients import api_client
from tests.clients.sellers import GOODS, TILL
from tests.deployments import new_deployment

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "agents/client.md").read_text()
SELLERS_PAGE = (ROOT / "docs" / "sellers/screening.md").read_text()
README = (ROOT / "clients" / "python" / "README.md").read_text()
GUIDES = ("/SKILL.md", "/llms.txt", "/llms-full.txt")


def examples(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


async def test_every_python_example_does_what_the_page_says(scene, monkeypatch, capsys):
    for name in ("url", "log_key", "api_key"):
        monkeypatch.setenv(f"PROBELOG_{name.upper()}", getattr(scene, name))
    monkeypatch.setenv("PROBELOG_PUBLIC_KEY", scene.key)
    monkeypatch.setenv("WALLET_KEY", scene.economy.wallet_key)
    three_lines, paying, steered, transport, api = examples(PAGE, "python")
    [gate] = examples(SELLERS_PAGE, "python")

    async def printed(code, seller="gold"):
        monkeypatch.setenv("SELLER_URL", scene.urls[seller])
        capsys.readouterr()
        await asyncio.to_thread(exec, code, {})
        return capsys.readouterr().out

    assert await printed(f"{three_lines}{paying}web.close()") == f"{GOODS}\n"
    assert await printed(steered) == f"{GOODS}\n"
    assert (await printed(steered, "cheat")).startswith("Payment denied (warn): ")
    assert usdc.outflow(scene.economy.chain, scene.economy.wallet_address) == 2000
    assert await printed(transport) == "402\n"
    assert await printed(transport, "avoid") == "block ('tier_avoid', 'paid_undelivered')\n"
    assert (await printed(api)).startswith("ALLOW gold\npayment.authorized")
    *guarding, asking = examples(README, "python")
    assert await printed(asking) == "ALLOW l0_pass delivered\n"
    assert guarding == [three_lines, paying]
    assert three_lines in (ROOT / "README.md").read_text()
    # Litestar would point the root logger at this test's own stderr, for good.
    monkeypatch.setattr("logging.config.dictConfig", lambda _: None)
    exec(gate, made := {})
    assert isinstance(made["starlette_app"].build_middleware_stack().app, RequestGate)
    assert made["litestar_app"].middleware[0].middleware is RequestGate


async def test_the_skills_commands_work_and_the_guides_link_to_real_routes(scene):
    offer = scene.shops["gold"].paywall.challenge["accepts"][0]
    env = os.environ | {name.upper(): offer[name] for name in ("amount", "network", "asset")}
    env |= {"URL": scene.urls["gold"], "PAY_TO": offer["payTo"], "WORDS": "tide data"}
    async with httpx.AsyncClient(base_url=scene.url, timeout=60) as http:
        skill, index, full = [(await http.get(path)).text for path in GUIDES]
        links = re.findall(r"\]\((.*?)\)", index)
        assert [(await http.get(link)).status_code for link in links] == [200] * 6
        paths = (await http.get("/openapi.json")).json()["paths"]
    decision, found = [
        json.loads(await asyncio.to_thread(subprocess.check_output, line, shell=True, env=env))
        for line in examples(skill, "sh")
    ]
    assert decision["reasons"] == ["l0_pass", "delivered", "quote_seen"]
    assert [endpoint["tier"] for endpoint in found["endpoints"]] == ["gold", "gold"]
    assert skill.startswith("---\nname: probelog\ndescription: ")
    assert all(text in skill for text in ("It is free here", "/signup", scene.log_key))
    assert "from one address" not in skill
    assert set(re.findall(r"^- `[A-Z]+ ([^?`]+)", full, re.MULTILINE)) == set(paths)


async def test_the_guides_state_this_deployments_own_settings(tmp_path):
    settings = f"""
[api]
public_url = "https://oracle.test/"
rate_limit_per_minute = 77
[accounts]
signup = false
plans.free = {{ monthly_quota = 2500, burst_per_minute = 9 }}
[selling]
pay_to = "{TILL}"
facilitator_url = "http://127.0.0.1:1"
"""
    async with new_deployment(tmp_path / "data", settings) as ours, api_client(ours) as client:
        skill, index, full = [(await client.get(path)).text for path in GUIDES]
    for guide in (skill, index, full):
        assert set(re.findall(r"https?://[\w.]+", guide)) == {"https://oracle.test"}
        assert "0.005 USDC" in guide
        assert "test//" not in guide
    for stated in ("77 requests", "2,500 look-ups a month, and 9 a", "Only the operator gives"):
        assert stated in skill


async def test_the_guides_name_the_keys_that_sign_now(tmp_path):
    async with new_deployment(tmp_path / "data") as ours, api_client(ours) as client:
        changes = [await rotate_key(ours, purpose) for purpose in ("scorecard", "log")]
        for purpose in ("scorecard", "log"):
            await retire_key(ours, purpose)
        skill = await client.get("/SKILL.md")
        first = ours.ledger.created
    assert all(change.new_key in skill.text for change in changes)
    assert not any(key in skill.text for key in (first.scorecard_key, first.log_key))
    assert skill.headers["Cache-Control"] == "no-store"
