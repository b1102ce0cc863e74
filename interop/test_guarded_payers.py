"""Official payers, guarded as their manuals show, before one oracle and the sandbox's sellers.

A payer is a process that runs an example anew for each SELLER_URL that it is sent, so that the SDK
is imported once. To add one, write a fixture that gives its command, and name it in PAYERS.
"""

import asyncio
import json
import os
import subprocess
import time
from dataclasses import replace
from itertools import takewhile
from statistics import median

import httpx
import pytest

from interop.conftest import HERE, NODE
from probelog_client import AsyncProbelog, AsyncSpendGuard, Policy
from sandbox import behaviours
from sandbox.chain import usdc
from sandbox.terms import challenge_header
from tests.clients.conftest import opened, scene  # noqa: F401 (fixtures)
from tests.clients.sellers import THIEF
from tests.clients.test_documented import PAGE, README, examples
from tests.clients.test_gate import header_of, signed_by
from tests.conftest import CLIENT, OFFLINE

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]

# Whether each follows a redirect.
PAYERS = {"python_readme": False, "python_async": True, "node_fetch": True, "node_axios": True}
PASTS = True  # the gate needs wallets with histories
TYPESCRIPT = CLIENT.parent / "typescript"
FETCH, FETCH_USE, AXIOS, NODE_API, NODE_GATE = examples(
    (TYPESCRIPT / "README.md").read_text(), "js"
)
PYTHON_LOOP = """
import os, sys, traceback
for url in sys.stdin:
    os.environ["SELLER_URL"] = url.strip()
    try:
        exec(sys.argv[1], {})
    except Exception:
        traceback.print_exc()
    print("DONE")
"""
NODE_LOOP = """
import { createInterface } from "node:readline";
for await (const url of createInterface({ input: process.stdin })) {
  process.env.SELLER_URL = url;
  await import(`${process.argv[2]}?${performance.now()}`).catch(console.log);
  console.log("DONE");
}"""
SOLANA = {
    "network": "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp",
    "asset": "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v",
    "payTo": "2wKupLR9q6wXYppw8Gr2NvWxKBUqm4PPJKkQfoxHDBg4",
}


@pytest.fixture(scope="module")
def installed_python(install):
    return [install("[wallet]", "--no-compile") / "python", "-u", "-c", PYTHON_LOOP]


@pytest.fixture(scope="module")
def python_readme(installed_python):
    return [*installed_python, "".join(examples(README, "python")[:2])]


@pytest.fixture(scope="module")
def python_async(installed_python):
    return [*installed_python, examples(PAGE, "python")[2]]


@pytest.fixture(scope="module")
def installed_node(tmp_path_factory):
    """Gives the command for a script, in a new project that has installed the packed client.

    The SDKs are links to the checkout's, since unpacking them again takes most of a minute.
    """
    folder = tmp_path_factory.mktemp("project")
    subprocess.run(
        ["npm", "pack", "--silent", "--pack-destination", folder], cwd=TYPESCRIPT, check=True
    )
    (folder / "package.json").write_text('{"type": "module"}')
    install = ["npm", "install", "--ignore-scripts", "--prefer-offline", "--no-audit"]
    subprocess.run([*install, *folder.glob("*.tgz")], cwd=folder, check=True)
    for name in json.loads((TYPESCRIPT / "package.json").read_text())["devDependencies"]:
        (link := folder / "node_modules" / name).parent.mkdir(exist_ok=True)
        link.symlink_to(TYPESCRIPT / "node_modules" / name)

    def command(name, script):
        (folder / name).write_text(script)
        return [*NODE, folder / name]

    return command


@pytest.fixture(scope="module")
def node_fetch(installed_node):
    return [
        *installed_node("loop.js", NODE_LOOP),
        installed_node("fetch.js", FETCH + FETCH_USE)[-1],
    ]


@pytest.fixture(scope="module")
def node_axios(installed_node):
    return [*installed_node("loop.js", NODE_LOOP), installed_node("axios.js", AXIOS)[-1]]


def environment(scene):  # noqa: F811
    """The one that the manuals ask for."""
    return os.environ | {
        "PYTHONPATH": str(OFFLINE),
        "WALLET_KEY": scene.economy.wallet_key,
        "PROBELOG_URL": scene.url,
        "PROBELOG_PUBLIC_KEY": scene.key,
        "PROBELOG_LOG_KEY": scene.log_key,
        "PROBELOG_API_KEY": scene.api_key,
    }


async def output_of(command, scene, folder, **more):  # noqa: F811
    env = environment(scene) | more
    done = await asyncio.to_thread(
        subprocess.run, command, env=env, cwd=folder, text=True, capture_output=True
    )
    return done.stdout + done.stderr


@pytest.fixture(scope="module", params=PAYERS)
def payer(request, opened, tmp_path_factory):  # noqa: F811
    """Gives all that the example prints when it is run for a URL."""
    command, folder = request.getfixturevalue(request.param), tmp_path_factory.mktemp("payer")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment(opened), cwd=folder, text=True, **pipes) as loop:

        def run(url):
            print(url, file=loop.stdin, flush=True)
            return "".join(takewhile(lambda line: line != "DONE\n", loop.stdout))

        run.follows_redirects = PAYERS[request.param]
        yield run
        loop.kill()


@pytest.fixture
def buy(payer, scene):  # noqa: F811
    """Gives all that the payer printed, how many payments reached any seller, and the cost."""
    economy = scene.economy

    async def bought(seller):
        before = usdc.balance(economy.chain, economy.wallet_address)
        said = await asyncio.to_thread(payer, scene.urls[seller])
        payments = sum(len(shop.paywall.payments) for shop in scene.shops.values())
        cost = before - usdc.balance(economy.chain, economy.wallet_address)
        return said, payments, cost

    bought.follows_redirects, bought.scene = payer.follows_redirects, scene
    return bought


def offer(buy, seller, *changes):
    """Has the seller offer its own terms once for each of these changes."""
    accepts = buy.scene.shops[seller].paywall.challenge["accepts"]
    accepts[:] = [accepts[0] | change for change in changes]


@pytest.mark.parametrize(
    ("seller", "changes"),
    [("gold", [{}]), ("gold_v1", [{}]), ("gold", [SOLANA, {}]), ("gold", [{"payTo": THIEF}, {}])],
    ids=["version 2", "version 1", "a second network", "a decoy beside the real offer"],
)
async def test_an_honest_offer_is_paid_and_no_other(buy, seller, changes):
    offer(buy, seller, *changes)
    said, *paid = await buy(seller)
    assert ("high" in said, paid) == (True, [1, 1000]), said
    assert usdc.balance(buy.scene.economy.chain, THIEF) == 0


@pytest.mark.parametrize(
    ("seller", "changes", "reason"),
    [
        ("avoid", [{}], "paid_undelivered"),
        ("gold", [{"payTo": THIEF}], "payto_unseen"),
        ("gold", [{"amount": "1001"}], "amount_higher"),
        ("gold", [{"amount": "900000"}, {"payTo": THIEF}], "amount_higher"),
        ("gold", [{"scheme": "upto"}], "scheme_unseen"),
        ("gold", [{"extra": {"assetTransferMethod": "permit2"}}], "scheme_unseen"),
    ],
    ids=["a cheat", "a swapped payee", "a raised price", "only decoys", "upto", "permit2"],
)
async def test_nothing_is_paid_for(buy, seller, changes, reason):
    offer(buy, seller, *changes)
    said, *paid = await buy(seller)
    assert (reason in said, paid) == (True, [0, 0]), said


async def test_nothing_is_paid_after_a_redirect_to_a_cheat_that_copies_the_terms(buy):
    world, shops = buy.scene.world, buy.scene.shops
    honest = world.sellers[shops["gold"].url]
    shops["avoid"].paywall.challenge = shops["gold"].paywall.challenge
    world.add(replace(honest, handler=behaviours.redirects(buy.scene.urls["avoid"])))
    try:
        said, *paid = await buy("gold")
    finally:
        world.add(honest)
    assert ("paid_undelivered" in said, paid) == (buy.follows_redirects, [0, 0]), said


async def test_the_guards_time_for_a_first_payment_and_a_repeat(scene):  # noqa: F811
    """`make interop ARGS=-s` prints it. The seller is in memory, and the oracle on loopback."""
    terms = challenge_header(scene.shops["gold"].paywall.challenge)
    seller = httpx.MockTransport(lambda _: httpx.Response(402, headers=terms))
    first, repeat = [], []
    async with AsyncProbelog(scene.url, key=scene.key) as oracle:
        for _ in range(200):
            guarded = AsyncSpendGuard(oracle, Policy(max_per_day=1)).transport(seller)
            for times in (first, repeat):
                began = time.perf_counter()
                await guarded.handle_async_request(httpx.Request("GET", scene.urls["gold"]))
                times.append(1000 * (time.perf_counter() - began))
    print(f"the guard's median: {median(first):.2f} ms first, {median(repeat):.2f} ms on a repeat")
    assert median(repeat) < median(first) / 2


async def test_the_typescript_guards_time_and_requests(scene, installed_node, tmp_path):  # noqa: F811
    """Measured as Python's is."""
    [terms] = challenge_header(scene.shops["gold"].paywall.challenge).values()
    command = installed_node("timed.js", (HERE / "timed_guard.mjs").read_text())
    said = await output_of(command, scene, tmp_path, SELLER_URL=scene.urls["gold"], TERMS=terms)
    print(f"the TypeScript guard: {said}")
    assert {name: part["requests"] for name, part in json.loads(said).items()} == {
        "first": 1,
        "repeat": 0,
    }


async def test_the_typescript_examples_are_strictly_typed(installed_node):
    scripts = (FETCH + FETCH_USE, AXIOS, NODE_API, NODE_GATE)
    files = [installed_node(f"example{n}.ts", script)[-1] for n, script in enumerate(scripts)]
    options = ("--strict", "--noEmit", "--skipLibCheck", "--module", "nodenext")
    tsc = TYPESCRIPT / "node_modules" / ".bin" / "tsc"
    subprocess.run([tsc, *options, *files], cwd=files[0].parent, check=True)


async def test_the_typescript_client_verifies_what_is_served(scene, installed_node, tmp_path):  # noqa: F811
    wallet = scene.economy.pasts.veteran.address
    more = f"""
    const keyed = new Probelog(env.PROBELOG_URL, {{ ...keys, apiKey: env.PROBELOG_API_KEY }});
    console.log(
      (await keyed.wallet("{wallet}")).subject.kind,
      (await keyed.payee("{wallet}", {{ chain: "8453" }})).subject.kind,
      (await keyed.services()).length,
      (await keyed.decision("{scene.urls["avoid"]}?q=1", {{ amount: "1000" }})).recommendation,
      await keyed.score("{scene.urls["young"]}"),
      "tier_avoid" in (await keyed.reasons()).decision,
    );"""
    said = await output_of(installed_node("api.js", NODE_API + more), scene, tmp_path)
    assert said.startswith("ALLOW gold "), said
    assert "type: 'payment." in said
    assert said.endswith("wallet payee 3 BLOCK null true\n"), said


async def test_the_typescript_gates_turn_away_a_burner(scene, installed_node, tmp_path):  # noqa: F811
    pasts, more = scene.economy.pasts, ""
    for wallet in (pasts.veteran, pasts.burner):
        more += f"await visit({json.dumps({'x-payment': header_of(signed_by(wallet)).decode()})});"
    visit = """
    const server = withExpress.get("/", (_, out) => out.end()).listen(0, "127.0.0.1").unref();
    withHono.get("/", (context) => context.text(""));
    await new Promise((ready) => server.once("listening", ready));
    async function visit(headers) {
      const url = `http://127.0.0.1:${server.address().port}/`;
      const answers = [await fetch(url, { headers }), await withHono.request(url, { headers })];
      console.log(...answers.map(({ status }) => status));
    }"""
    script = NODE_GATE + visit + more + "process.exit();"
    said = await output_of(installed_node("gate.js", script), scene, tmp_path)
    assert said == "200 200\n403 403\n"
