"""Check 8: an audit that requires witnesses."""

import shutil

import pytest

from anchoring.cosigned import path_of
from ledger.clock import wall_clock
from ledger.days import HOUR_MS
from ledger.errors import UsageError
from ledger.notes import COSIGNATURE, Verifier
from probelog.audit.run import Options, audit_log
from probelog.audit.witnesses import Witnesses
from tests.api.clients import served
from tests.deployments import probelog
from tests.probelog.audit.looks import look
from tests.witnessing import export, grow, open_twin, open_witnessed


@pytest.fixture
async def log(tmp_path):
    async with open_witnessed(tmp_path / "data") as opened:
        yield opened


@pytest.fixture
def two_hours_on(monkeypatch):
    monkeypatch.setattr("probelog.audit.witnesses.wall_clock", lambda: wall_clock() + 2 * HOUR_MS)


async def audited(place, keys, quorum=None, minutes=60):
    return await audit_log(place, Options(witnesses=Witnesses(keys, quorum, minutes), replay=False))


async def test_a_quorum_vouches_for_as_much_as_its_slowest_member_saw(log, tmp_path):
    log.witnesses[0].mode = "down"
    await grow(log.deployment, 254)
    await log.cosign()
    log.witnesses[1].mode = "down"
    await grow(log.deployment, 44)
    await log.cosign()
    (tmp_path / "w2.key").write_text(f"\ufeff{log.keys[2]}\r\n")
    named = [word for key in (*log.keys[:2], tmp_path / "w2.key") for word in ("--witness", key)]
    async with served(log.deployment) as url:
        done = await probelog("audit", url, *named, "--quorum", 2, "--json")
        everyone = await audited(url, log.keys)
    counts = {"witnesses": 2, "entries": 256, "entries_not_yet_cosigned": 44}
    assert (done.returncode, done.json["checks"][7]["counts"]) == (0, counts)
    assert (everyone.exit_code, "2 of the 3 required" in everyone.text) == (3, True)
    assert "No cosignature by w0.test" in everyone.text


async def test_a_fork_cannot_borrow_the_cosignatures_of_the_real_log(log, tmp_path):
    async with open_twin(log.deployment, tmp_path / "twin") as twin:
        await grow(twin, 9, "forked")
        forked = await export(twin, tmp_path / "forked")
    await grow(log.deployment, 5)
    await log.cosign()
    real = await export(log.deployment, tmp_path / "real")
    assert [(await audited(place, log.keys)).exit_code for place in (real, forked)] == [0, 3]
    shutil.copytree(real / "cosigned", forked / "cosigned")
    found = await audited(forked, log.keys, 1)
    assert (found.exit_code, "the log forked" in found["witnesses"].reason) == (1, True)
    seen = await look(forked, tmp_path / "m", witnesses=Witnesses(log.keys, 1, 60))
    assert seen.status == "forked"


async def test_a_cosignature_moved_to_another_checkpoint_is_wrong(log, tmp_path):
    await log.cosign()
    await grow(log.deployment)
    folder = await export(log.deployment, tmp_path / "log")
    file = folder / path_of(Verifier.parse(log.keys[0], COSIGNATURE))
    line = next(line for line in file.read_text().splitlines(True) if "w0.test" in line)
    file.write_text((folder / "checkpoint").read_text() + line)
    found = await audited(folder, log.keys, 1)
    assert (found.exit_code, "cosignature by w0.test is wrong" in found.text) == (1, True)


async def test_old_cosignatures_vouch_for_a_copy_but_not_for_growth(log, tmp_path, two_hours_on):
    await log.cosign()
    folder = await export(log.deployment, tmp_path / "log")
    assert (await audited(folder, log.keys)).exit_code == 0
    await grow(log.deployment)
    await export(log.deployment, folder)
    assert [(await audited(folder, log.keys, minutes=m)).exit_code for m in (60, 180)] == [3, 0]


async def test_a_monitor_notices_that_it_is_shown_a_frozen_log(log, tmp_path, two_hours_on):
    await log.cosign()
    place = str(await export(log.deployment, tmp_path / "log"))
    for minutes, status in ((60, "not_checked"), (180, "ok")):
        required = Witnesses(log.keys, None, minutes)
        assert (await look(place, tmp_path / "state", witnesses=required)).status == status


async def test_one_key_under_two_names_is_one_witness(log):
    alias = Verifier("alias.test", Verifier.parse(log.keys[0], COSIGNATURE).public_key, COSIGNATURE)
    with pytest.raises(UsageError, match="with 1 different"):
        Witnesses([log.keys[0], alias.vkey], 2, 60)
    with pytest.raises(UsageError, match=r"--witness: .* of type 4"):
        Witnesses([log.deployment.ledger.created.log_key], None, 60)
