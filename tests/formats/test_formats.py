"""What each format's release stored still opens, audits and gives the same scores."""

import json
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from anchoring.exporting import export_log
from ledger.days import DAY_MS
from ledger.errors import StorageError
from ledger.events.core import FORMAT, RulesAdopted
from ledger.events.payments import PaymentAnswered, PaymentAuthorized
from ledger.events.verdicts import VerdictIssued
from ledger.storage.integrity import check_ledger
from probelog.audit.run import Options, audit_log
from probelog.demo.story import command
from probelog.deployment import open_deployment
from tests.api.clients import api_client
from tests.deployments import listed

ARCHIVES = [*(f"format-{number}" for number in range(1, FORMAT + 1)), "format-1-every-event"]
RELEASED_TYPES = 52


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(params=ARCHIVES)
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path)


def fields_of(then, now):
    """A later release may add fields and, as the audit allows, reword the disclaimer."""
    if isinstance(then, dict) and isinstance(now, dict):
        now = now | {"disclaimer": then.get("disclaimer")} if "disclaimer" in now else now
        return {key: fields_of(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(fields_of, then, now))
    return now


async def test_the_export_audits_and_its_scorecards_are_reproduced(stored, tmp_path):
    names = ("rankings.json", "score.json", "scorecards.json")
    cards = [tmp_path / name for name in names if (tmp_path / name).exists()]
    signed = sum(card.read_text().count('"signed_payload"') for card in cards)
    options = Options(key=stored["vkey"], bitcoin=str(tmp_path / "headers.json"), scorecards=cards)
    report = await audit_log(tmp_path / "log", options)
    assert (report.ok, report.counts["passed"]) == (True, 5), report.text
    assert (
        report["replay"].counts["scorecards"]
        == signed
        > len(stored["answers"]["/rankings"]["data"])
    )
    assert report["replay"].counts["vantage_batches"] == 1


@pytest.mark.parametrize("rebuilt", [False, True], ids=["as stored", "rebuilt"])
async def test_the_data_folder_gives_the_same_answers(stored, tmp_path, rebuilt):
    async with open_deployment(tmp_path / "data", clock=lambda: stored["at"]) as opened:
        if rebuilt:
            await opened.projections.rebuild()
        async with api_client(opened) as client:
            for path, then in stored["answers"].items():
                assert fields_of(then, (await client.get(path)).json()) == then, path
            customer = {"Authorization": f"Bearer {stored['apiKey']}"}
            assert (await client.get("/api/v1/keys", headers=customer)).status_code == 200
    tiers = {service["tier"] for service in stored["answers"]["/api/services"]}
    assert tiers >= {"gold", "avoid", "unrated"}


async def test_the_history_goes_on(stored, tmp_path):
    (kept := tmp_path / "kept").write_bytes((tmp_path / "log/checkpoint").read_bytes())
    async with open_deployment(tmp_path / "data", clock=lambda: stored["at"]) as own:
        await check_ledger(own.ledger.database)
        added = await own.ledger.append(listed("https://later.test/", stored["at"]))
        await export_log(tmp_path / "log", own.ledger, own.notary, own.projections)
    report = await audit_log(
        tmp_path / "log", Options(key=stored["vkey"], since=kept, replay=False)
    )
    assert (report.ok, report.size) == (True, added.seq + 1), report.text


def at_the_time(monkeypatch, stored, folder, later_ms=0):
    """Gives a way to run commands on an archive's data folder, with no service configured."""
    monkeypatch.setattr(time, "time_ns", lambda: (stored["at"] + later_ms) * 10**6)
    (folder / "probelog.toml").write_text("")
    return lambda *arguments: command(SimpleNamespace(folder=folder), *map(str, arguments))


async def test_it_adopts_version_2_and_audits_with_what_was_signed_before(
    stored, tmp_path, monkeypatch, capsys
):
    run = at_the_time(monkeypatch, stored, tmp_path / "data")
    url = stored["answers"]["/api/services"][0]["id"]
    for reading in (["show", url], ["exclude"], ["sanctions"], ["export", tmp_path / "log"]):
        await run(*reading)
    assert (await run("rules"))["rulesVersion"] == 1
    for _ in range(2):
        await run("rebuild")
    assert capsys.readouterr().err.count("Adopted rules version 2") == 1
    shown = await run("rules")
    assert (shown["rulesVersion"], shown["previousVersion"]) == (2, 1)
    wrong_feed = {"url": "https://api.offtick.test/price/eth", "figure": "decision"}
    assert wrong_feed | {"before": "ALLOW", "now": "WARN"} in shown["differences"]

    async with open_deployment(tmp_path / "data") as own, api_client(own) as client:
        (tmp_path / "new.json").write_text((await client.get("/rankings/paid")).text)
        await export_log(tmp_path / "log", own.ledger, own.notary, own.projections)
    names = ("rankings.json", "score.json", "scorecards.json", "new.json")
    cards = [tmp_path / name for name in names if (tmp_path / name).exists()]
    options = Options(key=stored["vkey"], bitcoin=str(tmp_path / "headers.json"), scorecards=cards)
    report = await audit_log(tmp_path / "log", options)
    assert (report.ok, report.counts["passed"]) == (True, 5), report.text
    signed = sum(card.read_text().count('"signed_payload"') for card in cards)
    assert report["replay"].counts["scorecards"] == signed


@pytest.mark.parametrize("shape", [VerdictIssued, PaymentAuthorized])
async def test_a_running_process_of_that_release_cannot_spoil_the_ledger(tmp_path, shape):
    """It knows nothing of an adoption, and one verdict of its own would fail every audit."""
    stored = unpacked("format-1", tmp_path)
    async with open_deployment(tmp_path / "data", clock=lambda: stored["at"]) as own:
        await own.ledger.append(event := (await own.ledger.last(shape)).event)
        await own.adopt_newest_rules()
        with pytest.raises(StorageError, match="Upgrade Probelog"):
            await own.ledger.append(event)
        await own.ledger.append(
            (await own.ledger.last(PaymentAnswered)).event
        )  # money that has left


async def test_after_a_long_gap_the_adoption_waits_for_the_clock(tmp_path, monkeypatch, capsys):
    run = at_the_time(monkeypatch, unpacked("format-1", tmp_path), tmp_path / "data", 30 * DAY_MS)
    await run("rebuild")
    assert "not adopted yet" in capsys.readouterr().err
    await run("confirm-clock")
    assert (await run("rules"))["rulesVersion"] == 2


async def test_a_restore_adopts_after_it_has_taken_everything_back(tmp_path, monkeypatch):
    stored = unpacked("format-1", tmp_path)
    run = at_the_time(monkeypatch, stored, tmp_path / "data")
    await run("backup", tmp_path / "backup")
    async with open_deployment(tmp_path / "data") as own:
        later = await own.ledger.append(listed("https://later.test/", stored["at"]))
        await export_log(tmp_path / "log", own.ledger, own.notary, own.projections)
    arguments = ("restore", str(tmp_path / "backup"), "--since", str(tmp_path / "log"))
    assert (await command(SimpleNamespace(folder=tmp_path / "new"), *arguments))["takenBack"] == 1
    async with open_deployment(tmp_path / "new") as new:
        assert (await new.ledger.entry(later.seq)).event.url == "https://later.test/"
        assert (await new.ledger.entry(await new.ledger.size() - 1)).event == RulesAdopted(2)


async def test_one_archive_holds_every_released_type_of_event(tmp_path):
    stored = unpacked("format-1-every-event", tmp_path)
    async with open_deployment(tmp_path / "data", clock=lambda: stored["at"]) as opened:
        types = {type(entry.event) async for entry in opened.ledger.entries()}
    assert len(types) == RELEASED_TYPES


async def test_an_upgrade_raises_no_cap_and_takes_submissions_only_once_told_to(tmp_path):
    stored, folder = unpacked("format-1", tmp_path), tmp_path / "data"
    for settings, status in (("", 403), ("[keyless]\nsubmissions_per_day = 1", 202)):
        (folder / "probelog.toml").write_text(settings)
        async with (
            open_deployment(folder, clock=lambda: stored["at"], appending=True) as own,
            api_client(own) as client,
        ):
            sent = await client.post("/api/v1/submissions", json={"url": "https://new.test/a"})
        buying = own.settings.buying
        assert (sent.status_code, buying.max_price, buying.daily_budget) == (status, 50_000, 5e6)
