import asyncio
import sys

import httpx
import pytest
from opentimestamps.core.serialize import BytesDeserializationContext, DeserializationError
from opentimestamps.core.timestamp import Timestamp

from sandbox.bitcoin import Bitcoin, open_bitcoin
from sandbox.calendar import open_calendar

DIGEST = bytes(range(32))


async def ots(*args):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from otsclient.ots import main; main()"),
        *("--no-cache", "--no-default-whitelist", *map(str, args)),
        stderr=asyncio.subprocess.PIPE,
    )
    _, log = await process.communicate()
    return process.returncode, log.decode()


def parse(answer, message):
    return Timestamp.deserialize(BytesDeserializationContext(answer.content), message)


async def test_the_stock_ots_command_stamps_upgrades_and_verifies(tmp_path):
    file, proof = tmp_path / "day.checkpoint", tmp_path / "day.checkpoint.ots"
    file.write_text("a checkpoint\n")
    async with open_bitcoin() as chain, open_calendar(chain) as one, open_calendar(chain) as two:
        trusted = ("-l", one.url, "-l", two.url)
        code, log = await ots("stamp", "--timeout", 60, "-c", one.url, "-c", two.url, file)
        assert code == 0, log
        code, log = await ots(*trusted, "upgrade", proof)
        assert (code, "Pending confirmation" in log) == (1, True)

        chain.mine()
        code, log = await ots(*trusted, "upgrade", proof)
        assert code == 0, log
        code, log = await ots("--bitcoin-node", chain.url, "verify", proof)
        assert (code, "Success! Bitcoin block 1 attests" in log) == (0, True)


async def test_every_pending_digest_leads_to_the_merkle_root_of_the_next_block():
    chain = Bitcoin()
    async with open_calendar(chain) as calendar, httpx.AsyncClient() as client:
        commitments = []
        for _ in range(5):
            receipt = parse(await client.post(f"{calendar.url}/digest", content=DIGEST), DIGEST)
            [(commitment, pending)] = receipt.all_attestations()
            assert pending.uri == calendar.url
            commitments.append(commitment)
        block = chain.mine()
        chain.mine()
        for commitment in commitments:
            answer = await client.get(f"{calendar.url}/timestamp/{commitment.hex()}")
            [(root, attestation)] = parse(answer, commitment).all_attestations()
            assert (root, attestation.height) == (block.header[36:68], block.height)
        assert (await client.get(f"{calendar.url}/timestamp/{DIGEST.hex()}")).status_code == 404


async def test_a_calendar_can_be_down_hang_answer_garbage_and_recover():
    async with open_calendar(Bitcoin()) as calendar, httpx.AsyncClient() as client:
        url = f"{calendar.url}/digest"
        calendar.mode = "down"
        assert (await client.post(url, content=DIGEST)).status_code == 503
        calendar.mode = "garbage"
        garbage = (await client.post(url, content=DIGEST)).raise_for_status()
        with pytest.raises(DeserializationError):
            parse(garbage, DIGEST)
        calendar.mode = "hanging"
        with pytest.raises(httpx.TimeoutException):
            await client.post(url, content=DIGEST, timeout=0.2)
        calendar.mode = "up"
        assert (await client.post(url, content=bytes(65))).status_code == 400
        assert (await client.post(url, content=DIGEST)).status_code == 200
        assert calendar.digests == [DIGEST]
