"""The readers, against the registries' real ABIs and the shapes that Blockscout publishes."""

import json

import httpx
import pytest
from web3 import Web3

from probers.chain.errors import ChainUnreadable
from probers.chain.reader import ChainReader
from probers.chain.settings import ChainSettings
from probers.wallets.blockscout import AUTHORIZED_METHODS, Blockscout
from probers.wallets.contracts import Contracts
from probers.wallets.history import Histories
from probers.wallets.settings import CounterpartySettings
from projections.rules.networks import BASE, BASE_USDC
from sandbox.chain import usdc
from sandbox.chain.node import DAY_S
from sandbox.chain.wallet import Wallet
from sandbox.market.economy import open_economy

OWNER, WALLET = (Web3.to_checksum_address("0x" + digits * 20) for digits in ("ab", "cd"))


def explorer_that(answers, key=None):
    client = httpx.AsyncClient(transport=httpx.MockTransport(answers))
    return Blockscout(client, "http://explorer.test/8453/api/v2/", BASE_USDC, key)


async def test_registry_calls_decode_and_are_answered_by_the_real_abis(shared_data):
    chain = CounterpartySettings().chains_by_network(None)[BASE]
    web3, calls = Web3(), []
    files = {chain.identity_registry: "Identity", chain.reputation_registry: "Reputation"}
    answers = {
        "ownerOf": [OWNER],
        "getAgentWallet": [WALLET],
        "tokenURI": ["ipfs://agent"],
        "getClients": [[OWNER, WALLET]],
        "getSummary": [3, -1250, 2],
    }

    def node(request):
        asked = json.loads(request.content)
        result = hex(8453)
        if asked["method"] == "eth_call":
            call = asked["params"][0]
            abi = json.loads(
                (shared_data / f"erc8004/{files[call['to']]}Registry.json").read_text()
            )
            function, arguments = web3.eth.contract(abi=abi).decode_function_input(call["data"])
            calls.append((function.fn_name, *arguments.values()))
            outputs = [output["type"] for output in function.abi["outputs"]]
            result = "0x" + web3.codec.encode(outputs, answers[function.fn_name]).hex()
        return httpx.Response(200, json={"jsonrpc": "2.0", "id": asked["id"], "result": result})

    client = httpx.AsyncClient(transport=httpx.MockTransport(node))
    contracts = Contracts(ChainReader(client, "http://rpc.test", ChainSettings()), chain)
    found, feedback = await contracts.registration(7), await contracts.feedback(7)
    assert (found.owner, found.wallet, found.has_uri) == (OWNER.lower(), WALLET.lower(), True)
    assert (feedback.count, feedback.clients, feedback.mean, feedback.decimals) == (
        3,
        2,
        "-1250",
        2,
    )
    assert calls[:4] == [
        (name, 7) for name in ("ownerOf", "getAgentWallet", "tokenURI", "getClients")
    ]
    assert calls[4] == ("getSummary", 7, [OWNER, WALLET], "", "")


def test_the_selectors_are_those_of_eip_3009():
    names = {"transferWithAuthorization", "receiveWithAuthorization"}
    terms = "address,address,uint256,uint256,uint256,bytes32"
    selectors = {
        Web3.keccak(text=f"{name}({terms},{signature})")[:4].to_0x_hex()
        for name in names
        for signature in ("uint8,bytes32,bytes32", "bytes")
    }
    assert names | selectors == AUTHORIZED_METHODS


async def test_each_page_repeats_the_order_and_the_key_and_a_429_is_retried():
    cursor = {"block_number": 9, "fee": "21", "hash": "0x1", "index": 2, "inserted_at": None}
    mined = {"hash": "0x" + "a1" * 32, "timestamp": "2024-03-01T12:00:01.000000Z", "fee": {}}
    pending = {"hash": "0x" + "b2" * 32, "timestamp": None}
    asked, script = [], [
        httpx.Response(200, json={"items": [mined], "next_page_params": cursor}),
        httpx.Response(429, headers={"x-ratelimit-reset": "20"}),
        httpx.Response(200, json={"items": [pending], "next_page_params": None}),
    ]  # fmt: skip
    explorer = explorer_that(lambda request: asked.append(request.url) or script.pop(0), "secret")
    assert len(await explorer.transactions(WALLET, 100, oldest_first=True)) == 2
    assert asked[0].path == f"/8453/api/v2/addresses/{WALLET}/transactions"
    assert asked[1] == asked[2]
    expected = {"sort": "block_number", "order": "asc", "apikey": "secret", "block_number": "9"}
    assert expected.items() <= dict(asked[2].params).items()


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, b"<html>Just a moment</html>"),
        (200, b"{}"),
        (200, b'{"items": [{"total": null}], "next_page_params": null}'),
        (200, b'{"items": [], "next_page_params": {"index": 1}}'),
        (200, b'{"more":' + b"[" * 100_000),
        (404, b'{"message": "Not found"}'),
        (302, b""),
        (429, b""),
    ],
    ids=range(8),
)
async def test_an_answer_that_is_no_list_is_not_an_empty_history(status, body):
    headers = {"x-ratelimit-reset": "0"}
    explorer = explorer_that(
        lambda _: httpx.Response(status, content=body, headers=headers), "key1"
    )
    with pytest.raises(ChainUnreadable) as raised:
        await explorer.transfers(WALLET, 100)
    assert "key1" not in str(raised.value)


async def test_a_busy_wallet_is_not_young_because_its_newest_transfers_are(clock, monkeypatch):
    monkeypatch.setattr("probers.wallets.history.MAX_ROWS", 4)
    busy = Wallet("busy").address.lower()
    async with open_economy(funds=0) as economy, httpx.AsyncClient() as client:
        chain, economy.explorer.page_size = economy.chain, 2
        start = chain.now()
        for days in (0, 10, *[45] * 5):
            chain.lag_s = -days * DAY_S
            usdc.mint(chain, busy, 1000)
        clock.now = (start + 45 * DAY_S + 60) * 1000
        explorer = Blockscout(client, economy.explorer_url, BASE_USDC, None)
        history = await Histories(explorer, 2000, (), clock).history(busy)
    assert len(history.movements) == 4
    assert round((history.first_seen - start) / DAY_S) == 0
