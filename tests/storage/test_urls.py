import traceback

import pytest

from ledger.errors import ProbelogError
from probelog.databases import open_database
from probelog.settings import Settings, StorageSettings
from tests.api.clients import free_port
from tests.postgres import PASSWORD


async def refusal(folder, url):
    with pytest.raises(ProbelogError) as raised:
        await open_database(folder, StorageSettings(url), "ledger")
    return "".join(traceback.format_exception(raised.value)) + repr(
        Settings(storage=StorageSettings(url))
    )


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:swordfish@127.0.0.1:{port}/db",
        "postgresql://u@127.0.0.1:{port}/db?password=swordfish",
        "postgresql://u:swordfish%zz@127.0.0.1:{port}/db",
        "postgresql://u:sword fish@127.0.0.1:{port}/db",
        "postgresql://u:a@swordfish@127.0.0.1:{port}/db",
        "postgresql://u:sword/fish@127.0.0.1:{port}/db",
        "postgresql://u:12/sword?fish@127.0.0.1:{port}/db",
        "postgresql://u:swordfish@[::1:{port}/db",
        "postgresql://u:swordfish@127.0.0.1:{port}/db?nonsense=1",
        "mysql://u:swordfish@127.0.0.1:{port}/db",
    ],
)
async def test_no_error_shows_the_password(tmp_path, url):
    said = await refusal(tmp_path, url.format(port=free_port()))
    assert "sword" not in said.replace("password", "")
    assert "fish" not in said


async def test_a_wrong_password_or_database_is_named_as_the_cause(tmp_path, postgres_url):
    said = await refusal(tmp_path, postgres_url.replace(PASSWORD, "swordfish"))
    assert ("authentication failed" in said, "swordfish" in said) == (True, False)
    said = await refusal(tmp_path, postgres_url + "x")
    assert ("does not exist" in said, PASSWORD in said) == (True, False)
