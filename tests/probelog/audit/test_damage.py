"""Each damage returns the check that must fail, and the entry or file that it must name."""

import json
import random
import shutil

import pytest
from nacl.signing import SigningKey

from ledger.checkpoints import Checkpoint
from ledger.notes import Signer
from ledger.tiles import ENTRIES, WIDTH, Tile, encode_bundle, tiles_between
from probelog.audit.run import Options, audit_log
from tests.deployments import probelog
from tests.probelog.audit.histories import publish, read_entries, rechained

SEEDS = 8
DAMAGES = []


def damage(function):
    DAMAGES.append(function)
    return function


def flipped(data, chance, start=0):
    at = chance.randrange(start, len(data))
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


def flip_file(log, paths, chance):
    file = chance.choice(sorted(paths))
    file.write_bytes(flipped(file.read_bytes(), chance))
    return str(file.relative_to(log))


def edit_bundle(log, chance, edit):
    entries = read_entries(log)
    seq = chance.randrange(len(entries) - 1)
    seq -= seq % WIDTH == WIDTH - 1
    bundle = Tile.in_tree(ENTRIES, seq // WIDTH, len(entries))
    own = entries[bundle.number * WIDTH :][:WIDTH]
    edit(own, seq % WIDTH)
    (log / bundle.path).write_bytes(encode_bundle(own))
    return "entries", seq


def documents_in(log):
    return [json.loads(entry) for entry in read_entries(log)]


def of_type(documents, name):
    return [document for document in documents if document["event"]["type"] == name]


@damage
def a_changed_entry(log, chance, signer):
    def change(own, at):
        own[at] = flipped(own[at], chance)

    return edit_bundle(log, chance, change)


@damage
def a_dropped_entry(log, chance, signer):
    return edit_bundle(log, chance, lambda own, at: own.pop(at))


@damage
def swapped_entries(log, chance, signer):
    return edit_bundle(log, chance, lambda own, at: own.insert(at, own.pop(at + 1)))


@damage
def an_added_entry(log, chance, signer):
    return edit_bundle(log, chance, lambda own, at: own.insert(at, own[at] + b" "))


@damage
def an_entry_added_past_the_checkpoint(log, chance, signer):
    entries = read_entries(log)
    with (log / Tile.in_tree(ENTRIES, len(entries) // WIDTH, len(entries)).path).open("ab") as file:
        file.write(encode_bundle([chance.choice(entries)]))
    return "entries", len(entries)


@damage
def a_cut_bundle(log, chance, signer):
    tiles = tiles_between(0, len(read_entries(log)))
    path = chance.choice([tile.path for tile in tiles if tile.level == ENTRIES])
    content = (log / path).read_bytes()
    (log / path).write_bytes(content[: chance.randrange(len(content))])
    return "entries", path


@damage
def a_missing_tile(log, chance, signer):
    path = chance.choice(list(tiles_between(0, len(read_entries(log))))).path
    (log / path).unlink()
    return "entries", path


@damage
def a_wrong_leaf_tile(log, chance, signer):
    return "entries", flip_file(log, filter(lambda f: f.is_file(), log.glob("tile/0/**/*")), chance)


@damage
def a_wrong_upper_tile(log, chance, signer):
    return "entries", flip_file(log, log.glob("tile/1/*.p/*"), chance)


@damage
def a_wrong_signature(log, chance, signer):
    return "signature", flip_file(log, [log / "checkpoint"], chance)


@damage
def a_log_signed_by_another_key(log, chance, signer):
    other = Signer(signer.name, SigningKey(chance.randbytes(32)))
    publish(log, read_entries(log), other)
    (log / "vkey").write_text(other.verifier.vkey)
    return "signature", "checkpoint"


@damage
def a_rewritten_history_under_the_old_checkpoint(log, chance, signer):
    documents, checkpoint = documents_in(log), (log / "checkpoint").read_bytes()
    chance.choice(of_type(documents, "endpoint.probed"))["event"]["observed_at"] += 1
    publish(log, rechained(documents), signer)
    (log / "checkpoint").write_bytes(checkpoint)
    return "entries", "checkpoint"


@damage
def a_broken_chain_signed_with_the_real_key(log, chance, signer):
    entries = read_entries(log)
    seq = chance.randrange(1, len(entries))
    change = chance.choice([{"prev": "0" * 64}, {"at": 1}, {"at": 2**53}, {"seq": seq + 1}])
    entries[seq] = json.dumps({**json.loads(entries[seq]), **change}).encode()
    publish(log, entries, signer)
    return "entries", seq


@damage
def a_re_signed_fork(log, chance, signer):
    documents = documents_in(log)
    chance.choice(of_type(documents, "endpoint.probed"))["event"]["observed_at"] += 1
    publish(log, rechained(documents), signer)
    return "since", "checkpoint"


@damage
def a_re_signed_rollback(log, chance, signer):
    entries = read_entries(log)
    publish(log, entries[: (size := chance.randrange(1, len(entries)))], signer)
    return "since", size


@damage
def a_false_seal_signed_with_the_real_key(log, chance, signer):
    documents = documents_in(log)
    seal = (document := chance.choice(of_type(documents, "day.sealed")))["event"]
    root = chance.randbytes(32)
    false = Checkpoint(signer.name, seal["size"], root).signed_by(signer)
    lies = [
        {"root": root.hex(), "checkpoint": false},
        {"checkpoint": false},
        {"checkpoint": seal["checkpoint"].replace("— ", "— x")},
        {"size": seal["size"] - 1},
        {"counts": {**seal["counts"], "endpoint.probed": 1}},
        {"counts": {}},
        {"day": "2020-01-01"},
        {"day": "2026-99-99"},
    ]
    seal.update(lies[chance.seed_number % len(lies)])
    publish(log, rechained(documents), signer)
    return "seals", document["seq"]


@damage
def a_day_sealed_twice(log, chance, signer):
    documents = documents_in(log)
    again = {**documents[-1], "event": chance.choice(of_type(documents, "day.sealed"))["event"]}
    publish(log, rechained([*documents, again]), signer)
    return "seals", len(documents)


@damage
def a_day_left_out(log, chance, signer):
    documents = documents_in(log)
    first, second, _ = of_type(documents, "day.sealed")
    kept = [d for d in documents if d["event"].get("day") != first["event"]["day"]]
    publish(log, rechained(kept), signer)
    return "seals", kept.index(second)


@damage
def a_wrong_ots(log, chance, signer):
    return "seals", flip_file(log, log.glob("digests/*.ots"), chance)


@damage
def an_ots_that_is_cut_missing_or_another_days(log, chance, signer):
    file, other = chance.sample(sorted(log.glob("digests/*.ots")), 2)
    content = [file.read_bytes()[:-3], other.read_bytes(), b"", None][chance.seed_number % 4]
    file.unlink() if content is None else file.write_bytes(content)
    return "seals", f"digests/{file.name}"


@damage
def a_wrong_digest_checkpoint(log, chance, signer):
    return "seals", flip_file(log, log.glob("digests/*.checkpoint"), chance)


@damage
def a_false_claim_of_a_verified_block(log, chance, signer):
    documents = documents_in(log)
    event = chance.choice(of_type(documents, "anchor.verified"))["event"]
    pending = of_type(documents, "day.sealed")[-1]["event"]["day"]
    lie = chance.choice([{"day": pending}, {"block_time": 1}, {"header": "zz"}, {"calendar": ""}])
    publish(log, rechained([*documents, {**documents[-1], "event": {**event, **lie}}]), signer)
    return "replay", len(documents)


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.seed_number = seed


async def test_republishing_the_same_entries_is_no_damage(honest, log):
    publish(log, rechained(documents_in(log)), honest.signer)
    options = Options(key=honest.key, since=honest.log / "checkpoint", bitcoin=honest.headers)
    report = await audit_log(log, options)
    assert report.counts == {"passed": 6, "failed": 0, "not_checked": 1}, report.text


@pytest.mark.parametrize("damaged", DAMAGES, ids=lambda function: function.__name__)
async def test_every_damage_exits_1_and_names_its_place(honest, tmp_path, damaged):
    for seed in range(SEEDS):
        log = shutil.copytree(honest.log, tmp_path / str(seed))
        name, place = damaged(log, Chance(seed), honest.signer)
        since = honest.log / "checkpoint" if name == "since" else None
        report = await audit_log(log, Options(key=honest.key, since=since, replay=name == "replay"))
        check = report[name]
        assert (report.exit_code, check.status) == (1, "failed"), (seed, report.text)
        assert check.seq == place if isinstance(place, int) else check.file, (seed, report.text)
        assert str(place) in check.reason, (seed, report.text)


async def test_the_command_exits_1_and_prints_the_place(honest, log):
    _, seq = a_changed_entry(log, Chance(0), honest.signer)
    done = await probelog("audit", log)
    assert (done.returncode, f"Entry {seq}, in tile/entries/" in done.stdout) == (1, True)
