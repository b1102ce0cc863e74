"""The operator's small commands, run as processes."""

import json
import os
import tomllib

import pytest

from ledger.errors import UsageError
from probelog.cli import COMMANDS, run
from probelog.settings import Settings, initial_settings, load_settings
from tests.deployments import FakeClock, listed, new_deployment, probed, probelog

URL = "https://seller.test/search"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_loads_and_explains_itself(name, capsys):
    assert run([name, "--help"]) == 0
    assert f"probelog {name}" in capsys.readouterr().out


async def test_init_makes_private_keys_and_never_overwrites_a_ledger(tmp_path):
    first = await probelog("init", "--origin", "a.test/log", "--json", cwd=tmp_path)
    keys = tmp_path / "probelog-data/keys"
    assert {path.stat().st_mode & 0o077 for path in [keys, *keys.iterdir()]} == {0}
    again = await probelog("init", "--origin", "b.test", cwd=tmp_path)
    assert (again.returncode, "nothing was changed" in again.stderr) == (2, True)
    printed = await probelog("events", env=os.environ | {"PROBELOG_DATA": str(keys.parent)})
    created = json.loads(printed.stdout.splitlines()[0])["event"]
    assert (created["log_key"], created["sandbox"]) == (first.json["vkey"], False)


async def test_a_mistyped_folder_starts_no_history(tmp_path):
    done = await probelog("rebuild", "--data", tmp_path / "typo", "--json")
    assert (done.returncode, "probelog init" in done.json["reason"]) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_only_the_file_that_init_writes_names_outside_services(tmp_path):
    for offline in (True, False):
        (tmp_path / "probelog.toml").write_text(initial_settings(offline=offline))
        assert ("://" in repr(load_settings(tmp_path))) != offline
    assert "://" not in repr(Settings())
    written = initial_settings(offline=False)
    assert set(Settings.__struct_fields__) - set(tomllib.loads(written)) == {"chains"}
    assert "# [[chains]]" in written  # offered, and not switched on


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[catalog]\nsorces = []", "no setting [catalog] sorces"),
        ("[catalogue]", "no setting catalogue"),
        ('[api]\nrate_limit_per_minute = "9"', "[api] rate_limit_per_minute has a bad value"),
        (
            '[anchoring]\ncalendars = ["a.test"]',
            "calendars[0] has a bad value. Expected an http(s)",
        ),
        ('[anchoring]\ncalendars = ["http://a.test:65536"]', "a valid host and port"),
        ('[chain]\nrpc_url = "http://[::1"', "[chain] rpc_url has a bad value"),
        ('[network]\nallow = ["10.0.0/33"]', "[network] allow has a bad value"),
        ("[api\n", "line 1"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "probelog.toml").write_text(text)
    with pytest.raises(UsageError) as refusal:
        load_settings(tmp_path)
    assert message in str(refusal.value)


@pytest.mark.parametrize("place", ["keys", ".", ".."])
async def test_an_export_never_shares_a_folder_with_the_private_keys(deployment, place):
    folder = deployment.folder / place
    done = await probelog("export", folder, "--data", deployment.folder)
    assert (done.returncode, "private keys" in done.stderr) == (2, True)
    assert not (folder / "checkpoint").exists()


async def test_an_exclusion_is_public_and_keeps_the_history(deployment, clock):
    data = ("--data", deployment.folder)
    await deployment.ledger.append(listed(URL), probed(URL, clock()))
    assert (await probelog("exclude", "Seller.TEST.", "--json", *data)).json["endpoints"] == 1
    assert not (await probelog("exclude", URL, "--json", *data)).json["changed"]
    shown = (await probelog("show", "HTTPS://seller.test:443/search?q=1", "--json", *data)).json
    assert (shown["excluded"]["seq"], shown["liveness"]["score"]) == (4, 93)
    await probelog("exclude", "seller.test", "--undo", *data)
    printed = await probelog("events", "--type", "host.included", "--from", 3, *data)
    assert [json.loads(line)["seq"] for line in printed.stdout.splitlines()] == [5]


async def test_a_long_sleep_is_refused_until_the_clock_is_confirmed(tmp_path):
    async with new_deployment(tmp_path, clock=FakeClock(days_ago=9)):
        refused = await probelog("exclude", "a.test", "--data", tmp_path)
        assert (refused.returncode, "confirm-clock" in refused.stderr) == (1, True)
        await probelog("confirm-clock", "--data", tmp_path)
        assert (await probelog("exclude", "a.test", "--data", tmp_path)).returncode == 0


async def test_rebuild_replaces_a_projection_file_that_is_not_a_database(tmp_path, clock):
    async with new_deployment(tmp_path, clock=clock) as deployment:
        await deployment.ledger.append(listed(URL))
    (tmp_path / "projections.sqlite").write_bytes(b"not a database" * 999)
    assert (await probelog("rebuild", "--json", "--data", tmp_path)).json["ledgerSize"] == 3
