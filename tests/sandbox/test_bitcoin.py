import json

import httpx
import pytest
import time_machine
from bitcoin.core import CBlockHeader, b2lx
from bitcoin.core.serialize import uint256_from_compact, uint256_from_str

from sandbox.bitcoin import WORK_BITS, Bitcoin, open_bitcoin


def test_the_header_file_holds_a_linked_chain_with_real_work(tmp_path):
    chain = Bitcoin()
    for _ in range(4):
        chain.mine()
    rows = json.loads(chain.write_headers(tmp_path / "headers.json").read_text())

    assert [row["height"] for row in rows] == [0, 1, 2, 3, 4]
    previous = bytes(32)
    for row in rows:
        header = CBlockHeader.deserialize(bytes.fromhex(row["header_hex"]))
        target = uint256_from_compact(header.nBits)
        assert uint256_from_str(header.GetHash()) <= target < 2 ** (256 - WORK_BITS)
        assert header.hashPrevBlock == previous
        previous = header.GetHash()


def test_blocks_are_dated_by_the_simulated_clock():
    with time_machine.travel(1_700_000_000, tick=False):
        assert Bitcoin().mine().time == 1_700_000_000


async def test_the_node_and_esplora_serve_the_same_headers():
    async with open_bitcoin() as chain, httpx.AsyncClient() as client:

        async def rpc(method, *params):
            answer = await client.post(chain.url, json={"method": method, "params": params})
            return answer.json()["result"]

        block = chain.mine()
        header = CBlockHeader.deserialize(block.header)
        assert await rpc("getblockcount") == 1
        assert await rpc("getblockhash", 1) == b2lx(header.GetHash())
        assert await rpc("getblockheader", block.hash, False) == block.header.hex()
        described = await rpc("getblockheader", block.hash)
        assert described["merkleroot"] == b2lx(header.hashMerkleRoot)
        for base in (chain.url, chain.esplora_url):
            assert (await client.get(f"{base}/blocks/tip/height")).text == "1"
            assert (await client.get(f"{base}/block-height/1")).text == block.hash
            served = await client.get(f"{base}/block/{block.hash}/header")
            assert served.text == block.header.hex()
            assert (await client.get(f"{base}/block-height/2")).status_code == 404


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ({"method": "getblockhash", "params": [1]}, -8),
        ({"method": "getblockhash", "params": [-1]}, -8),
        ({"method": "getblockhash", "params": ["0"]}, -8),
        ({"method": "getblockheader", "params": ["00" * 32]}, -5),
        ({"method": "getbalance"}, -32601),
        ("not a call", -32700),
    ],
)
async def test_the_node_refuses_with_bitcoin_cores_codes(call, code):
    async with open_bitcoin() as chain, httpx.AsyncClient() as client:
        assert (await client.post(chain.url, json=call)).json()["error"]["code"] == code
