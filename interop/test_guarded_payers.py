"""Official payers, guarded as their manuals show, before one oracle and the sandbox's sellers.

A payer is a command that reads WALLET_KEY, PROBELOG_URL, PROBELOG_PUBLIC_KEY and SELLER_URL, and
prints the goods or the guard's denial. To add one, write its fixture and name it in PAYERS.
"""

import asyncio
import os
import subprocess
import sys
import time
import venv
from dataclasses import replace
from statistics import median

import httpx
import pytest

from probelog_client import AsyncProbelog, AsyncSpendGuard, Policy
from sandbox import behaviours
from sandbox.chain import usdc
from sandbox.terms import challenge_header
from tests.clients.conftest import opened, scene  # noqa: F401 (fixtures)
from tests.clients.sellers import THIEF
from tests.clients.test_documented import PAGE, README, examples
from tests.conftest import CLIENT, OFFLINE

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]

PAYERS = {"python_readme": False, "python_async": True}  # whether each follows a redirect
SOLANA = {
    "network": "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp",
    "asset": "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v",
    "payTo": "2wKupLR9q6wXYppw8Gr2NvWxKBUqm4PPJKkQfoxHDBg4",
}


@pytest.fixture(scope="module")
def installed_python(tmp_path_factory):
    """That of a new environment, which has a wheel built from the checkout, and nothing of ours."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True)
    python, pip = folder / "bin" / "python", [sys.executable, "-m", "pip", "--quiet"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, CLIENT], check=True, env=env)
    [wheel] = folder.glob("*.whl")
    subprocess.run([*pip, "--python", python, "install", f"{wheel}[wallet]"], check=True, env=env)
    return python


@pytest.fixture
def python_readme(installed_python):
    return [installed_python, "-c", "".join(examples(README, "python")[:2])]


@pytest.fixture
def python_async(installed_python):
    return [installed_python, "-c", examples(PAGE, "python")[2]]


@pytest.fixture(params=PAYERS)
def buy(request, scene, tmp_path):  # noqa: F811
    """Gives all that the payer printed, how many payments reached any seller, and the cost."""
    command, economy = request.getfixturevalue(request.param), scene.economy

    async def bought(seller):
        env = os.environ | {
            "PYTHONPATH": str(OFFLINE),
            "WALLET_KEY": economy.wallet_key,
            "PROBELOG_URL": scene.url,
            "PROBELOG_PUBLIC_KEY": scene.key,
            "SELLER_URL": scene.urls[seller],
        }
        before = usdc.balance(economy.chain, economy.wallet_address)
        done = await asyncio.to_thread(
            subprocess.run, command, env=env, cwd=tmp_path, text=True, capture_output=True
        )
        payments = sum(len(shop.paywall.payments) for shop in scene.shops.values())
        cost = before - usdc.balance(economy.chain, economy.wallet_address)
        return done.stdout + done.stderr, payments, cost

    bought.follows_redirects, bought.scene = PAYERS[request.param], scene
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
