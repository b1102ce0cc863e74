import json
from base64 import b64decode, b64encode
from copy import deepcopy

import pytest
from nacl.signing import SigningKey

from anchoring.proofs import Proof
from ledger.checkpoints import Checkpoint
from ledger.days import DAY_MS
from ledger.errors import ProbelogError
from ledger.events.anchors import AnchorConfirmed
from ledger.events.blocklists import OverrideAdded
from ledger.events.core import ClockConfirmed
from ledger.notes import Signer
from probelog.audit.report import SIMULATED
from probelog.audit.run import Options, audit_log
from probelog.commands.evidence import bundle, verify
from probelog.deployment import create_deployment, open_deployment
from probelog.operator.rotation import retire_key, rotate_key
from tests.deployments import OFFER, ORIGIN, listed, probelog
from tests.probelog.evidence.story import CHEAT, DEAR, HONEST, UNBOUGHT, WRONGED

IN_BLOCK_7 = bytes.fromhex("000588960d73d719010107")  # an attestation of the digest itself


@pytest.fixture
def check(lived, tmp_path, capsys):
    async def verified(content, key=lived.key):
        (file := tmp_path / "given.json").write_text(json.dumps(content, indent=1), "utf-8-sig")
        capsys.readouterr()
        await verify(file, key=key, json=True)
        return json.loads(capsys.readouterr().out)

    return verified


@pytest.fixture
def make(lived, tmp_path):
    async def made(url, **place):
        await bundle(url, out=tmp_path / "made.json", **place or {"log": str(lived.log)})
        return json.loads((tmp_path / "made.json").read_text())

    return made


def without(content, text):
    """As a cheat would trim it, who also puts the count right."""
    entries = [one for one in content["entries"] if text not in one["entry"]]
    return content | {"entries": entries, "verdict": content["verdict"] | {"entries": len(entries)}}


async def test_one_file_proves_a_kept_payment(lived, tmp_path):
    made = await probelog("bundle", CHEAT, "--log", lived.log, "--json", cwd=tmp_path)
    done = await probelog("verify", made.json["file"], "--key", lived.key, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    proves, cannot = done.stdout.split("It does not prove:")
    assert "the decision BLOCK (paid_undelivered)" in proves
    assert proves.count("0.100001 USDC went to 0x6666") == 3
    assert "That no entry is left out" in cannot
    assert ("Give --key" in cannot, SIMULATED in proves) == (False, False)


async def test_a_block_that_outlasts_the_window_names_its_payments(deployment, clock, make, check):
    clock.advance(40 * DAY_MS)
    await deployment.ledger.append(ClockConfirmed())
    verdict = (await check(await make(CHEAT, data=deployment.folder)))["verdict"]
    assert (verdict["decision"], verdict["counted"], len(verdict["kept"])) == ("BLOCK", 0, 3)


async def test_it_holds_what_else_a_decision_rests_on(deployment, make, check):
    assert "payee_keeps_money" in (await check(await make(UNBOUGHT)))["verdict"]["reasons"]
    await deployment.ledger.append(OverrideAdded(OFFER.pay_to, "Stolen."))
    for purpose in ("log", "scorecard"):
        await rotate_key(deployment, purpose)
        await retire_key(deployment, purpose)
    found = await check(await make(HONEST, data=deployment.folder))
    assert (found["verdict"]["tier"], found["verdict"]["reasons"]) == ("gold", ["payto_blocked"])
    assert (found["vouched"], found["key"]) == (True, deployment.keys.history.active("log")[0])


async def test_a_forged_bundle_is_refused(lived, make, check):
    honest, thief = await make(CHEAT), Signer(ORIGIN, SigningKey.generate())
    entries, head = honest["entries"], Checkpoint.unverified(honest["checkpoint"])
    for forged, named in (
        (json.loads(json.dumps(honest).replace("100001", "900001")), "not the one in the signed"),
        (honest | {"verdict": honest["verdict"] | {"tier": "gold"}}, 'tier is "gold"'),
        (honest | {"verdict": honest["verdict"] | {"asOf": "2030"}}, "asOf"),
        (honest | {"verdict": honest["verdict"] | {"url": HONEST}}, "do not give"),
        (honest | {"entries": [*entries[:3], *entries[4:]]}, "entries is"),
        (honest | {"entries": [*entries[:3], *entries[2:]]}, "repeats an entry"),
        (honest | {"entries": entries[1:]}, "first or last"),
        (honest | {"entries": entries[:-1]}, "first or last"),
        (honest | {"checkpoint": head.signed_by(thief)}, "not signed by a key of this log"),
        (without(honest, DEAR.pay_to), "do not give its verdict"),
        (honest | {"format": "probelog bundle 2"}, "Upgrade"),
        ({"seq": 1}, "not a bundle"),
    ):
        with pytest.raises(ProbelogError, match=named):
            await check(forged)
    with pytest.raises(ProbelogError, match="not this log's"):
        await check(honest, thief.verifier.vkey)


async def test_only_the_operators_statements_show_a_careful_trim(lived, make, check, tmp_path):
    """It drops the correction that cleared a seller, and states what the rest gives."""
    whole = await make(WRONGED, data=lived.data)
    report = await audit_log(lived.log, Options(scorecards=[tmp_path / "made.json"]))
    assert report["replay"].counts["scorecards"] == len(whole["statements"]) > 0, report.text
    trimmed = deepcopy(without(whole, "evidence.retracted"))
    paid = [json.loads(one["entry"]) for one in trimmed["entries"] if "/wronged" in one["entry"]]
    seqs = [one["seq"] for one in paid if "authorized" in one["event"]["type"]]
    hashes = [one["event"]["tx_hash"] for one in paid if "tx_hash" in one["event"]]
    terms = {"usdc": "0.010000", "network": OFFER.network, "payTo": OFFER.pay_to}
    kept = [terms | {"seq": seq, "txHash": tx} for seq, tx in zip(seqs, hashes, strict=True)]
    trimmed["verdict"].update(decision="BLOCK", reasons=["paid_undelivered"], counted=2, kept=kept)
    with pytest.raises(ProbelogError, match="some are left out"):
        await check(trimmed)
    found = await check(trimmed | {"statements": []}, key=None)
    assert (found["vouched"], found["keyGiven"]) == (False, False)
    assert "could have dropped purchases or a correction" in " ".join(found["doesNotProve"])


async def test_its_timestamp_must_be_of_the_same_log(lived, deployment, make, check):
    day = lived.days[2]
    checkpoint = (lived.log / f"digests/{day}.checkpoint").read_text()
    proof = Proof(checkpoint.encode())
    ots = proof.add_reply(proof.digest, IN_BLOCK_7).ots
    await deployment.ledger.append(AnchorConfirmed(day, "calendar", b64encode(ots).decode(), 7))
    made = await make(CHEAT, data=deployment.folder)
    stamp = made["timestamp"]
    assert (stamp["checkpoint"], b64decode(stamp["ots"])) == (checkpoint, ots)
    assert "existed by Bitcoin block 7" in (await check(made))["proves"][-1]
    later = (lived.log / f"digests/{lived.days[3]}.checkpoint").read_text()
    for lie, named in (
        ({"checkpoint": later}, "another file"),
        ({"consistency": stamp["consistency"][::-1]}, "does not extend"),
    ):
        with pytest.raises(ProbelogError, match=named):
            await check(made | {"timestamp": stamp | lie})


async def test_a_simulated_ledger_is_called_so(tmp_path, make, capsys):
    await create_deployment(tmp_path / "play", ORIGIN, "", sandbox=True)
    async with open_deployment(tmp_path / "play") as own:
        await own.ledger.append(listed(HONEST))
    await make(HONEST, data=tmp_path / "play")
    capsys.readouterr()
    await verify(tmp_path / "made.json")
    assert capsys.readouterr().out.startswith(SIMULATED)
