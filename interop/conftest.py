"""anvil, with the sandbox's token at USDC's address, and the official Node seller on it."""

import asyncio
import os
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from sandbox.chain.node import calldata
from sandbox.chain.wallet import Wallet
from sandbox.terms import USDC
from tests.api.clients import free_port, until_listening
from tests.conftest import CLIENT  # which also keeps Python on loopback

HERE = Path(__file__).parent
TOKEN_CODE = HERE.parent / "sandbox" / "chain" / "contracts" / "usdc.hex"
NODE = ["node", "--import", (HERE / "loopback.mjs").as_uri()]
RELAYER, SELLER = Wallet("relayer"), Wallet("seller")


class Anvil:
    def __init__(self, url):
        self.url = url

    def ask(self, method, *params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = httpx.post(self.url, json=call, timeout=60).json()
        assert "error" not in answer, answer
        return answer["result"]

    def funded(self, name, amount=1_000_000):
        wallet = Wallet(name)
        data = "0x" + calldata("mint(address,uint256)", wallet.address, amount).hex()
        sender = self.ask("eth_accounts")[0]
        self.ask("eth_sendTransactionSync", {"from": sender, "to": USDC, "data": data})
        return wallet

    def balance(self, wallet):
        data = "0x" + calldata("balanceOf(address)", wallet.address).hex()
        return int(self.ask("eth_call", {"to": USDC, "data": data}, "latest"), 16)


@contextmanager
def listening(port, *command):
    with subprocess.Popen([str(word) for word in command], cwd=HERE) as process:
        try:
            asyncio.run(until_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def anvil():
    port, program = free_port(), HERE / "node_modules" / ".bin" / "anvil"
    options = ("--host", "127.0.0.1", "--port", port, "--chain-id", 8453, "--silent")
    with listening(port, program, *options, "--mixed-mining", "--block-time", 1) as url:
        chain = Anvil(url)
        chain.ask("anvil_setCode", USDC, "0x" + TOKEN_CODE.read_text().strip())
        chain.ask("anvil_setBalance", RELAYER.address, hex(10**20))
        yield chain


@pytest.fixture(scope="session")
def official(anvil):
    facilitator_port, port = free_port(), free_port()
    arguments = (anvil.url, RELAYER.key, facilitator_port, port, SELLER.address)
    with listening(port, *NODE, "seller.mjs", *arguments) as url:
        yield SimpleNamespace(
            seller_url=f"{url}/tides", facilitator_url=f"http://127.0.0.1:{facilitator_port}"
        )


def outside():
    """The environment of a program that has nothing of the checkout, and may reach an index."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Gives the `bin` of a new environment, which has only a wheel of the client and its needs."""
    built = tmp_path_factory.mktemp("wheel")

    def pip(*words):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", *words], check=True, env=outside())

    pip("wheel", "--no-deps", "-w", built, CLIENT)
    [wheel] = built.glob("*.whl")

    def installed(extras="", *options):
        venv.create(folder := tmp_path_factory.mktemp("installed"), symlinks=True)
        pip("--python", folder / "bin" / "python", "install", *options, f"{wheel}{extras}")
        return folder / "bin"

    return installed
