import json

import pytest
from msgspec.structs import replace

from ledger.blobs import Blob
from ledger.clock import wall_clock
from ledger.events.catalog import ExampleInput
from projections.answers.templates import templates_in_force
from tests.deployments import listed
from tests.probelog.corrections.evidence import operate
from tests.probers.checking.evaluating import URL, v1


@pytest.fixture
def clock():
    return wall_clock


@pytest.fixture
def template(deployment, capsys):
    return lambda *arguments: operate(deployment, capsys, "template", *arguments)


def save(path, **file):
    path.write_text(json.dumps({"url": URL, **file}))
    return path


async def test_templates_are_added_versioned_listed_and_retired(deployment, template, tmp_path):
    await deployment.ledger.append(listed(URL))
    first = save(tmp_path / "first.json", url=URL + "?symbol=ETH")
    assert await template("add", first) == (
        0,
        f"Added: template 3, version 1: GET {URL}?symbol=ETH\n",
    )
    assert (await template("add", first))[1].startswith("Unchanged: template 3")
    await template("add", save(tmp_path / "second.json", url=URL + "?symbol=BTC"))
    [row] = (await template("list", "--json"))[1]["templates"]
    assert (row["url"], row["version"], row["versions"]) == (URL, 2, [3, 4])
    assert (await template("retire", 3))[0] == 2
    assert (await template("retire", URL))[1].startswith("Retired: template 4")
    assert await template("list") == (0, "No template is in force.\n")
    assert "retired" in (await template("list", "--all"))[1]
    assert "template 6, version 3" in (await template("add", first))[1]


async def test_one_bad_file_in_a_folder_adds_nothing(deployment, template, tmp_path):
    save(tmp_path / "a.json")
    save(tmp_path / "b.JSON", url="https://other.test/", method="FETCH")
    code, said = await template("add", tmp_path)
    assert (code, "b.JSON" in said, await deployment.ledger.size()) == (2, True, 2)
    save(tmp_path / "b.JSON", method="POST")
    assert "An endpoint has one" in (await template("add", tmp_path))[1]


async def test_a_template_added_first_applies_once_its_endpoint_is_listed(
    deployment, template, tmp_path
):
    file = save(tmp_path / "a.json", url=URL + "?k=${UNSET_KEY}", llmRubric="Be strict.")
    [row] = (await template("add", file, "--json"))[1]["templates"]
    assert [note.split()[1] for note in row["notes"]] == ["UNSET_KEY,", "catalog", "rubric"]
    await deployment.ledger.append(listed(URL))
    async with deployment.projections.current() as view:
        assert (await templates_in_force(view))[URL].seq == row["seq"]


async def test_a_draft_holds_the_sellers_example_and_schema_and_can_be_added(
    deployment, template, tmp_path
):
    raw = Blob.of(json.dumps(v1({"usd": "number"})).encode())
    example = ExampleInput(None, (("a", "b c"),), '{"q": "${HOME}"}', "application/json", ("id",))
    event = replace(listed(URL, method="POST", example=example), raw=raw.digest)
    await deployment.ledger.append(event, blobs=[raw])
    _, draft = await template("draft", URL, "--json")
    assert (draft["method"], draft["url"]) == ("POST", URL + "?a=b+c")
    assert draft["body"] == {"q": "$ {HOME}"}  # a seller cannot name our variables
    assert draft["responseSchema"]["properties"] == {"usd": {"type": ["number"]}}
    assert (await template("add", save(tmp_path / "draft.json", **draft)))[0] == 0
    assert "catalog sync" in (await template("draft", "https://unlisted.test/"))[1]
