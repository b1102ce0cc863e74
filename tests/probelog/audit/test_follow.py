"""`audit --follow`."""

import asyncio
import json
import signal
import sys
from base64 import b64decode

import pytest
from nacl.signing import SigningKey

from ledger import tree
from ledger.checkpoints import Checkpoint
from ledger.errors import UsageError
from ledger.notes import Signer, Verifier
from probelog.audit.memory import open_state
from probelog.operator.rotation import retire_key, rotate_key
from tests.api.clients import free_port, served
from tests.deployments import ORIGIN, probelog
from tests.probelog.audit import looks
from tests.probelog.audit.histories import publish, read_entries
from tests.probelog.audit.looks import static_host
from tests.witnessing import export, grow, open_twin


@pytest.fixture
def look(tmp_path):
    return lambda place, key=None: looks.look(place, tmp_path / "state", key)


async def test_only_new_entries_are_fetched(deployment, tmp_path, look):
    asked = []
    async with static_host(tmp_path / "log", asked) as url:
        for more, size, bundles in [
            (765, 767, ["000", "001", "002.p/255"]),
            (0, 767, []),
            (1, 768, ["002"]),
            (1, 769, ["002", "003.p/1"]),
            (300, 1069, ["003", "004.p/45"]),
        ]:
            if more:
                await grow(deployment, more)
            await export(deployment, tmp_path / "log")
            asked.clear()
            seen = await look(url)
            assert (seen.status, seen.size) == ("ok", size)
            assert seen.new_entries == (size if more == 765 else more)
            assert sorted(p[14:] for p in asked if p.startswith("/tile/entries/")) == bundles
    assert (tmp_path / "state/checkpoint").read_text() == await deployment.notary.checkpoint()


@pytest.mark.parametrize("entries", [7, 254, 300, 600])
async def test_a_fork_of_any_size_leaves_a_proof_that_stands_alone(
    deployment, tmp_path, look, entries
):
    async with open_twin(deployment, tmp_path / "twin") as twin, served(twin) as other:
        await grow(twin, entries, "forked")
        await grow(deployment, 300)
        real = await export(deployment, tmp_path / "log")
        assert [(await look(at)).status for at in (real, other, real)] == ["ok", "forked", "forked"]
    fork, key = tmp_path / "state/fork", Verifier.parse(deployment.ledger.created.log_key)
    heads = [Checkpoint.verified(file.read_bytes(), key) for file in fork.glob("*.checkpoint")]
    small, large = sorted(heads, key=lambda head: head.size)
    assert sorted([302, entries + 2]) == [small.size, large.size]
    root, *proof = map(b64decode, (fork / "proof").read_text().split())
    if small.size < large.size:
        tree.check_consistency(small.size, root, large.size, large.root, proof)
        assert root != small.root
    assert small.root != large.root


async def test_a_stranger_cannot_frame_the_log_for_a_fork(deployment, tmp_path, look):
    async with open_twin(deployment, tmp_path / "twin") as twin:
        await grow(twin, 5, "forked")
        framed = await export(twin, tmp_path / "framed")
    publish(framed, read_entries(framed), Signer(ORIGIN, SigningKey.generate()))
    await grow(deployment, 3)
    real = await export(deployment, tmp_path / "log")
    assert [(await look(at)).status for at in (real, framed, real)] == ["ok", "failed", "ok"]
    [kept] = (tmp_path / "state/refused").iterdir()
    assert kept.read_bytes() == (framed / "checkpoint").read_bytes()


async def test_a_stale_or_absent_source_is_no_evidence(deployment, tmp_path, look):
    stale = await export(deployment, tmp_path / "stale")
    await grow(deployment, 3)
    await look(await export(deployment, tmp_path / "log"))
    for place, said in [(stale, "stale copy"), (f"http://127.0.0.1:{free_port()}", "reached")]:
        seen = await look(place)
        assert (seen.status, seen.size, said in seen.reason) == ("not_checked", 5, True)


async def test_a_bad_new_entry_is_named_and_spoils_no_state(deployment, tmp_path, look):
    await look(log := await export(deployment, tmp_path / "log"))
    await grow(deployment, 300)
    bundle = await export(deployment, log) / "tile/entries/001.p/46"
    whole = bundle.read_bytes()
    bundle.write_bytes(whole.replace(b"honest", b"forged", 1))
    seen = await look(log)
    assert (seen.status, seen.size, "Entry 256" in seen.reason) == ("failed", 2, True)
    bundle.write_bytes(whole)
    assert (await look(log)).new_entries == 300


async def test_rotations_are_followed_and_the_retired_key_is_refused(deployment, tmp_path, look):
    old, log = deployment.notary.signer, tmp_path / "log"
    await look(await export(deployment, log), old.verifier.vkey)
    rotated = await rotate_key(deployment, "log")
    await retire_key(deployment, "log")
    seen = await look(await export(deployment, log), old.verifier.vkey)
    assert (seen.status, rotated.new_key in seen.text) == ("ok", True)
    await grow(deployment)
    publish(log, read_entries(await export(deployment, log)), old)
    seen = await look(log, rotated.new_key)
    assert (seen.status, seen.size, "entry 3 retired" in seen.reason) == ("failed", 4, True)


async def test_a_wrong_or_damaged_folder_is_refused(deployment, tmp_path, look):
    await look(log := await export(deployment, tmp_path / "log"))
    with pytest.raises(UsageError, match="has not had this --key"):
        await look(log, Signer(ORIGIN, SigningKey.generate()).verifier.vkey)
    async with open_state(tmp_path / "state"):
        with pytest.raises(UsageError, match="Another audit"):
            await look(log)
    for name in ("hashes.0", "state.json"):
        (tmp_path / "state" / name).write_bytes(b"{}")
        with pytest.raises(UsageError, match="is damaged"):
            await look(log)


async def test_the_command_reports_growth_and_resumes_after_ctrl_c(deployment, tmp_path):
    async with served(deployment) as url:
        arguments = ["audit", url, "--follow", "--state", tmp_path / "state", "--json"]
        monitor = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "probelog", *arguments, "--every-seconds", "0.5"),
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            assert json.loads(await monitor.stdout.readline())["size"] == 2
            await grow(deployment, 3)
            assert json.loads(await monitor.stdout.readline())["newEntries"] == 3
        finally:
            monitor.send_signal(signal.SIGINT)
        assert await monitor.wait() == 130
        await grow(deployment, 4)
        done = await probelog(*arguments, "--once")
    assert (done.returncode, done.json["size"], done.json["newEntries"]) == (0, 9, 4)
