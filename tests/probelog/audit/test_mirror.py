"""`probelog mirror`, and the public blobs in an export."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from anchoring.exporting import blob_path
from ledger.blobs import PUBLIC_FIELDS, Blob
from ledger.days import DAY_MS
from ledger.errors import UsageError
from ledger.events import EVENT_TYPES
from ledger.events.claims import DisputeAnswered
from ledger.events.core import BlobRedacted
from probelog.audit.mirroring import mirror_log
from probelog.audit.run import Options, audit_log
from probelog.commands.auditing import mirror
from tests.api.clients import free_port, served
from tests.probelog.audit.histories import publish, read_entries, rechained
from tests.probelog.audit.looks import files_in, static_host
from tests.witnessing import export, grow, open_twin


def published(folder):
    """Without the mirror's own record, and the partial tiles of earlier checkpoints."""
    return {p: c for p, c in files_in(folder).items() if p[0] != "." and ".p/" not in p}


async def with_blob(deployment, text, *, private=False):
    blob = Blob.of_text(text, private=private)
    await deployment.ledger.append(DisputeAnswered(0, "upheld", blob.digest), blobs=[blob])
    return blob


def test_every_digest_in_an_event_is_copied_or_known_to_name_no_public_blob():
    _, shapes = msgspec.json.schema_components(list(EVENT_TYPES.values()))
    fields = [field for shape in shapes.values() for field in shape.get("properties", {}).items()]
    digests = {name for name, kind in fields if "'minLength': 64" in str(kind)}
    others = {"block_hash", "body", "digest", "file_digest", "input", "notes", "reporter", "root"}
    assert digests - others == set(PUBLIC_FIELDS)


async def test_a_mirror_is_the_export_and_a_source_on_a_static_host(honest, tmp_path):
    assert await mirror(str(honest.log), tmp_path / "a", key=honest.key) == 0
    async with static_host(tmp_path / "a", []) as url:
        assert (await mirror_log(url, tmp_path / "b")).status == "ok"
        found = await audit_log(url, Options(key=honest.key, bitcoin=honest.headers))
    assert (found.exit_code, found["bitcoin"].status) == (0, "passed"), found.text
    assert published(tmp_path / "b") == published(honest.log)
    assert any(path.endswith(".ots") for path in published(tmp_path / "b"))


async def test_a_later_run_fetches_only_what_is_new(deployment, tmp_path):
    log, copy, asked = tmp_path / "log", tmp_path / "copy", []
    await grow(deployment, 600)
    await with_blob(deployment, "old")
    await mirror_log(str(await export(deployment, log)), copy)
    await grow(deployment, 300)
    new = await with_blob(deployment, "new")
    async with static_host(await export(deployment, log), asked) as url:
        done = await mirror_log(url, copy)
    assert (done.size, done.new_entries, done.new_blobs) == (904, 301, 1)
    assert {path for path in asked if path.startswith(("/tile/entries", "/blobs"))} == {
        "/tile/entries/002",
        "/tile/entries/003.p/136",
        f"/{blob_path(new.digest)}",
    }
    assert published(copy) == published(log)
    assert (await audit_log(copy, Options(replay=False))).ok


async def test_a_day_that_is_not_sealed_yet_is_copied(deployment, clock, tmp_path):
    clock.advance(DAY_MS)
    await grow(deployment, 1)
    log = await export(deployment, tmp_path / "log")
    for new in (3, 0):
        assert (await mirror_log(str(log), tmp_path / "copy")).new_entries == new


async def test_a_host_may_answer_403_for_what_a_log_need_not_have(deployment, tmp_path):
    """As S3 does for any file that it lacks."""
    await with_blob(deployment, "secret", private=True)
    async with static_host(await export(deployment, tmp_path / "log"), [], absent=403) as url:
        done = await mirror_log(url, tmp_path / "copy")
    assert (done.status, done.missing_blobs) == ("ok", 1), done.text


async def test_copies_hold_public_blobs_until_they_are_redacted(deployment, tmp_path):
    log, copy = tmp_path / "log", tmp_path / "copy"
    kept, erased = await with_blob(deployment, "kept"), await with_blob(deployment, "erased")
    await with_blob(deployment, "secret", private=True)

    async def held():
        await export(deployment, log)
        assert (await mirror_log(url, copy)).missing_blobs == 1
        return [{path.read_bytes() for path in one.glob("blobs/*/*")} for one in (log, copy)]

    async with served(deployment) as url:
        assert await held() == [{kept.content, erased.content}] * 2
        await deployment.ledger.append(BlobRedacted(erased.digest, "asked"))
        assert await held() == [{kept.content}] * 2


async def test_blobs_that_a_copy_lacks_are_added_later(deployment, tmp_path):
    log, copy, blob = tmp_path / "log", tmp_path / "copy", await with_blob(deployment, "late")
    shutil.rmtree(await export(deployment, log) / "blobs")  # as the last release exported
    assert (await mirror_log(str(log), copy)).missing_blobs == 1
    done = await mirror_log(str(await export(deployment, log)), copy)
    assert (done.new_entries, done.missing_blobs) == (0, 0)
    assert (copy / blob_path(blob.digest)).read_bytes() == blob.content


async def test_a_bad_source_changes_nothing_and_is_told_from_an_absent_one(deployment, tmp_path):
    copy, stale = tmp_path / "copy", await export(deployment, tmp_path / "stale")
    async with open_twin(deployment, tmp_path / "twin") as twin:
        await grow(twin, 400, "forked")
        forked = await export(twin, tmp_path / "forked")
    await grow(deployment, 10)
    await mirror_log(str(log := await export(deployment, tmp_path / "log")), copy)
    await grow(deployment, 600)
    blob = await with_blob(deployment, "words")
    await export(deployment, log)

    def spoiled(path, content=None):
        folder = shutil.copytree(log, tmp_path / path.replace("/", "-"))
        (folder / path).write_bytes(content) if content else (folder / path).unlink()
        return folder

    before = files_in(copy)
    for place, status, said in [
        (spoiled("tile/entries/002.p/101"), "failed", "is missing"),
        (spoiled("tile/0/001", b"x" * 8192), "failed", "tile/0/001"),
        (spoiled(blob_path(blob.digest), b"other words"), "failed", "its digest"),
        (forked, "forked", "two histories"),
        (stale, "not_checked", "stale copy"),
        (f"http://127.0.0.1:{free_port()}", "not_checked", "could not be reached"),
    ]:
        done = await mirror_log(str(place), copy)
        assert (done.status, done.size, said in done.reason) == (status, 12, True), done.text
        assert files_in(copy) == before
    assert await mirror(str(tmp_path / "tile-0-001"), tmp_path / "new") == 1
    assert not (tmp_path / "new").exists()
    assert (await mirror_log(str(log), copy)).new_entries == 601


async def test_a_run_that_dies_at_any_move_leaves_a_whole_mirror(deployment, tmp_path, monkeypatch):
    await grow(deployment, 10)
    await mirror_log(str(log := await export(deployment, tmp_path / "log")), tmp_path / "old")
    await grow(deployment, 300)
    await with_blob(deployment, "words")
    await export(deployment, log)
    move, moves = Path.replace, 0

    def dying(path, target):
        nonlocal left
        if ".incoming" not in str(target) and (left := left - 1) < 0:
            raise InterruptedError
        return move(path, target)

    monkeypatch.setattr(Path, "replace", dying)
    while True:
        copy, left = shutil.copytree(tmp_path / "old", tmp_path / str(moves)), moves
        try:
            await mirror_log(str(log), copy)
            break
        except InterruptedError:
            moves, left = moves + 1, 99
        assert (await audit_log(copy, Options(replay=False))).ok
        await mirror_log(str(log), copy)
        assert published(copy) == published(log)
    assert moves == 8


async def test_a_redaction_names_no_file_outside_the_blobs(honest, log, tmp_path):
    digest = "../" + "/" * 53 + "precious"
    (precious := tmp_path / "precious").write_text("mine")
    entries = list(map(json.loads, read_entries(log)))
    event = {"type": "blob.redacted", "digest": digest, "reason": "none"}
    publish(log, rechained([*entries, {**entries[-1], "event": event}]), honest.signer)
    (tmp_path / "copy/blobs").mkdir(parents=True)
    assert (await mirror_log(str(log), tmp_path / "copy")).status == "ok"
    assert precious.exists()


async def test_a_mirror_is_not_put_beside_private_keys(honest, deployment):
    with pytest.raises(UsageError, match="holds keys"):
        await mirror_log(str(honest.log), deployment.folder)


async def test_a_damaged_mirror_is_refused(honest, tmp_path):
    await mirror_log(str(honest.log), copy := tmp_path / "copy")
    shutil.rmtree(copy / "tile/0")
    with pytest.raises(UsageError, match="is damaged"):
        await mirror_log(str(honest.log), copy)
