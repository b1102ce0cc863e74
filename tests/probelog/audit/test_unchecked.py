"""A check passes only for what it checked."""

import json

import pytest

from ledger.errors import UsageError
from probelog.audit.run import Options, audit_log
from probelog.commands.evidence import verify
from tests.anchoring.anchored import open_site
from tests.probelog.audit.histories import publish, read_entries, rechained
from tests.probelog.audit.looks import look


async def test_with_no_key_the_signature_is_not_checked_and_the_rest_is(honest):
    found = await audit_log(honest.log, Options(replay=False))
    assert (found["signature"].status, found["entries"].status) == ("not_checked", "passed")
    assert (found.exit_code, "--key" in found["signature"].reason) == (0, True)
    keyed = await audit_log(honest.log, Options(key=honest.key, replay=False))
    assert keyed["signature"].status == "passed"


async def test_a_log_that_never_seals_does_not_pass_for_its_seals(honest, log):
    entries = map(json.loads, read_entries(log))
    kept = [e for e in entries if not e["event"]["type"].startswith(("day.", "anchor."))]
    publish(log, rechained(kept), honest.signer)
    found = await audit_log(log, Options(key=honest.key, replay=False))
    assert (found["seals"].status, found.exit_code) == ("not_checked", 0)


async def test_a_floor_of_work_with_no_blocks_to_check_is_refused(honest):
    with pytest.raises(UsageError, match="without --bitcoin"):
        await audit_log(honest.log, Options(min_work_bits=72))


@pytest.mark.parametrize("seen", [0, 100, 400], ids="after {} entries".format)
async def test_a_monitor_fails_over_a_false_seal(honest, log, tmp_path, seen):
    entries = list(map(json.loads, read_entries(log)))
    if seen:
        publish(log, rechained(entries[:seen]), honest.signer)
        assert (await look(log, tmp_path / "state")).status == "ok"
    last = [entry for entry in entries if entry["event"]["type"] == "day.sealed"][-1]
    last["event"]["counts"]["endpoint.probed"] += 1
    publish(log, rechained(entries), honest.signer)
    failed = await look(log, tmp_path / "state")
    assert (failed.status, failed.size, failed.checked) == ("failed", seen, [])
    assert f"Entry {last['seq']} (day.sealed)" in failed.reason
    # That day's signed digest did not follow either, and such a finding stays until set aside.
    kept = await look(honest.log, tmp_path / "state")
    assert (kept.status, "latest.json does not follow" in kept.reason) == ("failed", True)
    (tmp_path / "state" / "findings.json").unlink()
    assert (await look(honest.log, tmp_path / "state")).status == "ok"


@pytest.mark.parametrize("pattern", ["*.checkpoint", "*.ots"])
async def test_a_monitor_fails_over_a_corrupt_digest_file(log, tmp_path, pattern):
    assert (await look(log, tmp_path / "state")).checked == ["entries", "seals", "replay"]
    file = min((log / "digests").glob(pattern))
    file.write_bytes(file.read_bytes()[:-9])
    failed = await look(log, tmp_path / "state")
    assert (failed.status, file.name in failed.reason) == ("failed", True)


async def test_a_monitors_folder_that_knows_no_seals_learns_them(honest, tmp_path):
    await look(honest.log, state := tmp_path / "state", honest.key)
    whole = json.loads((state / "state.json").read_text())
    (state / "state.json").write_text(json.dumps({k: whole[k] for k in ("checkpoint", "keys")}))
    seen = await look(honest.log, state)
    assert seen.checked == ["signature", "entries", "since", "seals", "replay"]
    assert seen.new_entries == 0
    learnt = json.loads((state / "state.json").read_text())["seals"]
    assert (len(learnt["days"]), learnt["counts"]) == (3, whole["seals"]["counts"])


async def test_verify_takes_a_key_file_and_blames_no_proof_for_a_bad_argument(tmp_path, capsys):
    entry, proof, key = (tmp_path / name for name in ("entry", "proof", "a+b+c.vkey"))
    async with open_site(tmp_path / "data") as site:
        [raw] = await site.ledger.pick_raw([1])
        entry.write_bytes(raw + b"\n")
        proof.write_text(str(await site.deployment.notary.prove(1)), newline="\r\n")
        key.write_text(site.ledger.created.log_key + "\n", "utf-8-sig")
    await verify(entry, proof, key=str(key))
    assert "Entry 1 is among" in capsys.readouterr().out
    with pytest.raises(UsageError, match="--key"):
        await verify(entry, proof, key=str(tmp_path / "absent"))
    proof.write_text(proof.read_text(), "utf-16")
    with pytest.raises(UsageError, match="not UTF-8"):
        await verify(entry, proof, key=str(key))
