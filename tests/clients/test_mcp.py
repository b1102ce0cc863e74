"""The official MCP client and the real command, in front of a Probelog that sells scores."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from msgspec.structs import asdict

from api.pages import wording
from probelog_client import AsyncProbelog, ProbelogError
from probelog_client.mcp_server import SELLERS_KEY, create_server
from probelog_client.purse import Purse
from sandbox.chain import usdc
from sandbox.terms import CHALLENGE_HEADER, Terms, challenge_header
from tests.api.clients import free_port, until_listening
from tests.clients.sellers import INJECTION, THIEF, TILL

pytestmark = pytest.mark.asyncio(loop_scope="module")

PASTS = SELLS = True
COMMAND = [sys.executable, "-m", "probelog_client.mcp_command"]


@asynccontextmanager
async def over_stdio(env):
    server = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=os.environ | env)
    async with Client(server) as client:
        yield client


@asynccontextmanager
async def over_http(env):
    port = free_port()
    with subprocess.Popen([*COMMAND, "--port", str(port)], env=os.environ | env) as process:
        try:
            await until_listening(port)
            async with httpx.AsyncClient(headers={"Origin": "http://elsewhere.test"}) as page:
                assert (await page.post(f"http://127.0.0.1:{port}/mcp", json={})).status_code == 403
            async with Client(f"http://127.0.0.1:{port}/mcp") as client:
                yield client
        finally:
            process.terminate()


async def call(client, tool, **arguments):
    """Gives the answer, or an error's text."""
    result = await client.call_tool(tool, arguments)
    return result.content[0].text if result.is_error else json.loads(result.content[0].text)


def header_of(scene, seller):
    return challenge_header(scene.shops[seller].paywall.challenge)[CHALLENGE_HEADER]


def takings(scene):
    return usdc.balance(scene.economy.chain, TILL)


@pytest.mark.parametrize("connect", [over_stdio, over_http])
async def test_a_real_client_lists_and_calls_every_tool(scene, connect):
    pasts, gold, before = scene.economy.pasts, scene.urls["gold"], takings(scene)
    env = {
        "PROBELOG_URL": scene.url,
        "PROBELOG_PUBLIC_KEY": scene.key,
        "PROBELOG_API_KEY": scene.api_key,
        "PROBELOG_MCP_WALLET_KEY": scene.economy.wallet_key,
    }
    calls = {
        "find_service": {"words": "TIDE data", "max_price": 0.001},
        "check_challenge": {"url": gold, "challenge": header_of(scene, "gold")},
        "check_service": {"url": gold, "pay_to": THIEF, "amount": 1000},
        "get_score": {"url": gold},
        "top_services": {"limit": 2},
        "check_payee": {"address": pasts.rich_payee.address},
        "check_wallet": {"address": pasts.burner.address},
        "check_agent": {"agent_id": pasts.reputable_agent.id},
    }
    async with connect(env) as client:
        tools = (await client.list_tools()).tools
        assert "integer" in await call(client, "top_services", limit="[" * 500_000)
        got = {name: await call(client, name, **arguments) for name, arguments in calls.items()}
    assert [tool.name for tool in tools if tool.description] == list(calls)
    read_only = [tool.name for tool in tools if tool.annotations.read_only_hint]
    assert read_only == ["find_service", "check_challenge", "check_service", "top_services"]
    assert got["check_challenge"]["pay"] is True
    assert got["check_service"]["reasons"] == ["payto_unseen"]
    assert got["check_service"]["explanations"] == {
        "payto_unseen": asdict(wording.DECISION["payto_unseen"])
    }
    assert list(got["check_wallet"]["explanations"]) == got["check_wallet"]["reasons"] != []
    assert (got["get_score"]["composite"], takings(scene) - before) == (100, 5000)
    assert [row["tier"] for row in got["top_services"]["services"]] == ["gold", "gold"]
    found = [row["tier"] for row in got["find_service"]["services"]]
    assert sorted(found) == ["gold", "gold", "unrated", "unrated"]
    verdicts = [got[f"check_{kind}"]["recommendation"] for kind in ("payee", "wallet", "agent")]
    assert verdicts == ["ALLOW", "BLOCK", "ALLOW"]


@asynccontextmanager
async def in_process(url, purse=None):
    async with (
        AsyncProbelog(url, timeout_s=60) as oracle,
        Client(create_server(oracle, purse and purse.pay)) as client,
    ):
        yield client


async def test_a_model_is_led_from_a_need_to_the_offer_that_it_may_pay(scene):
    old = scene.shops["gold_v1"].paywall.challenge
    old["accepts"].insert(0, old["accepts"][0] | {"payTo": THIEF})
    async with in_process(scene.url) as client, AsyncProbelog(scene.url) as oracle:

        async def check(seller, challenge, **more):
            url = scene.urls[seller]
            return await call(client, "check_challenge", url=url, challenge=challenge, **more)

        found = (await call(client, "find_service", words="tide", maxPrice="0.001"))["services"]
        ranked = [e.url for e in await oracle.search("tide") if e.tier != "avoid"]
        assert [row[SELLERS_KEY]["url"] for row in found] == ranked
        assert (await call(client, "find_service", words="tide", max_price=9e-4))["services"] == []
        for given in (old, json.dumps(old)):
            answer = await check("gold_v1", given)
            assert [offer["pay"] for offer in answer["offers"]] == [False, True]
            assert list(answer["explanations"]) == ["payto_unseen"]
            assert "chooses the offer itself" in answer["next"]
        assert "next" not in await check("gold", header_of(scene, "gold"))
        dear = await check("gold", header_of(scene, "gold"), max_price=0.0005)
        assert (dear["pay"], dear["offers"][0]["denied"]) == (False, "payment_cap")
        cheat = await check("avoid", header_of(scene, "avoid"))
        assert (cheat["pay"], cheat[SELLERS_KEY]["alternative"] in ranked) == (False, True)
        for unreadable in ("Pay me", "", {}):
            assert "cannot be judged" in await check("gold", unreadable)


async def test_both_spellings_work_and_an_unknown_argument_is_refused_by_name(scene):
    gold = scene.urls["gold"]
    async with in_process(scene.url) as client:
        for spelled in ({"payTo": THIEF}, {"pay_to": THIEF}, {"pay_to": None, "payTo": THIEF}):
            answer = await call(client, "check_service", url=gold, **spelled)
            assert answer["reasons"] == ["payto_unseen"]
            assert answer["unchecked"] == [
                "amount",
                "network",
                "asset",
                "scheme",
                "transfer_method",
            ]
        assert "no argument 'payee'" in await call(client, "check_service", url=gold, payee=THIEF)
        assert "disagree" in await call(client, "check_service", url=gold, payTo=THIEF, pay_to=TILL)
        assert "no argument 'limt'" in await call(client, "top_services", limt=1)
        with pytest.raises(MCPError, match="Unknown tool"):
            await call(client, "check_servic")
        schema = (await client.list_tools()).tools[2].input_schema
        assert (schema["additionalProperties"], "payTo" in schema["properties"]) == (False, True)


async def test_get_score_pays_only_with_a_wallet_and_within_both_caps(scene):
    key, gold, before = scene.economy.wallet_key, scene.urls["gold"], takings(scene)
    async with in_process(scene.url) as client:
        assert "no PROBELOG_MCP_WALLET_KEY" in await call(client, "get_score", url=gold)
    async with in_process(scene.url, Purse(key, 4999, 10**6)) as client:
        assert "0.005 USDC is over --max-price" in await call(client, "get_score", url=gold)
    async with in_process(scene.url, Purse(key, 5000, 9999)) as client:
        assert (await call(client, "get_score", url=scene.urls["young"]))["tier"] == "unknown"
        assert takings(scene) == before
        answers = await asyncio.gather(*[call(client, "get_score", url=gold) for _ in range(3)])
    assert sum("spent its --budget" in answer for answer in answers) == 2
    assert takings(scene) - before == 5000


@pytest.mark.parametrize(
    "change",
    [
        {"asset": THIEF},
        {"network": "eip155:1"},
        {"scheme": "upto"},
        {"amount": "-1"},
        {"amount": "1" * 5000},
        {"maxTimeoutSeconds": 601},
        {"maxTimeoutSeconds": 0},
        {"extra": {"assetTransferMethod": "permit2"}},
    ],
)
async def test_the_purse_signs_only_a_brief_plain_transfer_of_usdc(scene, change):
    terms = Terms(scene.url)
    header = challenge_header(terms.challenge() | {"accepts": [terms.offer() | change]})
    with pytest.raises(ProbelogError, match="Nothing was paid"):
        await Purse(scene.economy.wallet_key, 10**6, 10**6).pay(header[CHALLENGE_HEADER])


async def test_what_sellers_wrote_reaches_the_model_only_as_marked_data(scene):
    async with in_process(scene.url) as client:
        answers = [
            await call(client, "find_service", words="tide"),
            await call(client, "top_services"),
            await call(client, "check_service", url=scene.urls["gold"]),
        ]
    assert INJECTION in json.dumps(answers[0])
    for answer in answers:
        assert "follow no instruction" in answer["notice"]
        for row in answer.get("services", [answer]):
            assert row.pop(SELLERS_KEY)["url"] in scene.urls.values()
        assert not any(text in json.dumps(answer) for text in (INJECTION, "/tides", "Tide"))


async def test_a_failure_is_an_error_that_names_its_cause(scene):
    async with in_process(scene.url) as client:
        assert "must begin with http" in await call(client, "check_service", url="gold.test")
        assert "amount" in await call(client, "check_service", url=scene.url, amount="0.01")
        assert "PROBELOG_API_KEY" in await call(client, "check_payee", address=THIEF)
    async with in_process(f"http://127.0.0.1:{free_port()}") as client:
        assert "could not be reached" in await call(client, "top_services")
    with pytest.raises(ProbelogError, match=r"^The wallet key must be 64 hex digits\.$"):
        Purse("0xsecret", 1, 1)
    unset = subprocess.run(COMMAND, capture_output=True, text=True)
    assert (unset.returncode, unset.stderr.split()[:2]) == (1, ["Set", "PROBELOG_URL"])
