import json
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.events.evaluations import Conformance, Mismatch
from probers.checking.conformance import MAX_MISMATCHES, Delivery, check_declared
from probers.checking.declarations import find_declaration
from sandbox.market.declarations import goods_of
from tests.probers.checking.evaluating import (
    answered,
    evaluated,
    replying,
    service,
    template_of,
    v1,
)

PRICE = {"type": "object", "properties": {"price": {"type": "number"}}}
ERROR_PAGE = {"unheard_of": "Something went wrong"}


def check(listing, body):
    return check_declared([find_declaration(listing)], Delivery(json.dumps(body).encode()))


def v2(schema=None, example=None):
    output = {"type": "object", "properties": {"type": {"type": "string"}}, "required": ["type"]}
    output["properties"]["example"] = schema or {"type": "object"}
    about_listing = {"type": "object", "properties": {"output": output}, "required": ["input"]}
    info = {"input": {"type": "http"}, "output": {"type": "json", "example": example}}
    return {"extensions": {"bazaar": {"info": info, "schema": about_listing}}}


DIALECTS = {
    "JSON Schema": (v1(PRICE), "json_schema"),
    "draft 4": (v1({"$schema": "http://json-schema.org/draft-04/schema#", **PRICE}), "json_schema"),
    "local $ref": (v1({"$ref": "#/$defs/p", "$defs": {"p": PRICE}}), "json_schema"),
    "schema as text": (v1(json.dumps(PRICE)), "json_schema"),
    "no type": (v1({"properties": PRICE["properties"]}), "json_schema"),
    "OpenAPI": (v1({"content": {"application/json": {"schema": PRICE}}}), "json_schema"),
    "before discovery": ({"accepts": [{"outputSchema": PRICE}]}, "json_schema"),
    "metadata": ({"metadata": {"output": PRICE}}, "json_schema"),
    "field map": (v1({"price": "number"}), "field_map"),
    "union": (v1({"price": "float | null"} | {"at": "string|null"}), "field_map"),
    "descriptors": (v1({"price": {"type": "number", "required": True}}), "field_map"),
    "named descriptors": (v1([{"name": "price", "type": "number"}]), "field_map"),
    "keyword names": (v1({"type": "string", "title": "string", "price": "number"}), "field_map"),
    "v2 schema": (v2(PRICE), "json_schema"),
    "v2 example": (v2(example={"price": 2}), "example"),
    "bare example": (v1({"price": 2, "symbol": "ETH"}), "example"),
}  # fmt: skip


@pytest.mark.parametrize(("listing", "dialect"), DIALECTS.values(), ids=DIALECTS)
def test_cases_35_to_37_every_dialect_passes_the_honest_and_catches_the_rest(listing, dialect):
    assert check(listing, {"price": 1.5, "more": 1}) == Conformance("conform", True, dialect)
    [wrong] = check(listing, {"price": "1.5"}).mismatches
    assert (wrong.path, wrong.found) == ("$.price", "string")
    assert "number" in wrong.expected
    assert check(listing, ERROR_PAGE).verdict == "mismatch"


@pytest.mark.parametrize(
    ("output", "body", "verdict"),
    [
        ({"url": "string|null"}, {"url": None}, "conform"),
        ({"url": "string"}, {"url": None}, "mismatch"),
        ({"a": "string", "b": "string"}, {"a": ""}, "conform"),
        ({"a": {"type": "string", "required": True}, "b": "string"}, {"b": ""}, "mismatch"),
        ({"a": {"type": "string", "required": False}, "b": "string"}, {"b": ""}, "conform"),
        ({"tags": "string[]"}, {"tags": ["a"]}, "conform"),
        ({"tags": ["string"]}, {"tags": [1]}, "mismatch"),
        ({"a": {"b": "boolean"}}, {"a": {"b": 0}}, "mismatch"),
        ({"n": "integer", "s": "string"}, {"n": 10**30}, "conform"),
        ({"a": {"type": "string", "nullable": True}}, {"a": None}, "conform"),
        ({"a": {"type": "string", "format": "uuid"}}, {"a": "x"}, "conform"),
        ({"count": 1, "tx": "<tx-hash>"}, {"count": 1.5, "tx": 3}, "conform"),
        ({"count": 1, "ok": True}, {"count": None, "ok": True}, "conform"),
        ({"count": 1, "ok": True}, {"count": None, "error": "x"}, "mismatch"),
        ({"type": "array", "items": PRICE}, [], "conform"),
        ({"type": "array", "items": PRICE}, [ERROR_PAGE], "mismatch"),
        ({"oneOf": [PRICE, PRICE]}, {"price": 1}, "conform"),
    ],
)
def test_a_declaration_asks_no_more_and_no_less_than_it_says(output, body, verdict):
    assert check(v1(output), body).verdict == verdict


@pytest.mark.parametrize(
    "output",
    [
        None,
        {},
        "A price",
        {"type": "object"},
        {"type": "object", "additionalProperties": True, "properties": {}},
        {"type": "json"},
        {"anyOf": [PRICE, {}]},
        {"description": "The article, rendered.", "mimeType": "text/html"},
    ],
)
def test_a_declaration_that_says_nothing_is_undeclared(output):
    assert check(v1(output), ERROR_PAGE) == Conformance("undeclared")


def test_case_36_the_schema_of_a_v2_listing_is_not_held_against_the_response():
    assert check(v2(), {"price": 1}) == Conformance("undeclared")


def test_case_35_the_real_v1_declarations_become_checkable(shared_data):
    listings = json.loads((shared_data / "catalogs" / "bazaar-v1-1000.json").read_bytes())
    results = Counter((r.dialect, r.verdict) for r in (check(one, ERROR_PAGE) for one in listings))
    assert results == {
        ("field_map", "mismatch"): 519,
        ("json_schema", "mismatch"): 169,
        ("example", "mismatch"): 1,
        (None, "undeclared"): 311,
    }


def test_the_sandboxs_honest_answer_conforms_for_every_real_listing(shared_data):
    listings = json.loads((shared_data / "catalogs" / "bazaar-v1-1000.json").read_bytes())
    verdicts = Counter(check(one, goods_of(one)).verdict for one in listings)
    assert verdicts == {"conform": 689, "undeclared": 311}


def test_case_36_real_v2_sellers_conform_to_their_own_examples(shared_data):
    catalogs = shared_data / "catalogs"
    listings = json.loads((catalogs / "bazaar-v2-20-schemas.json").read_bytes())["entries"]
    listings.append(json.loads((catalogs / "circle-item.json").read_bytes()))
    sampled = [(one, sample) for one in listings if (sample := find_declaration(one).example)]
    assert len(sampled) >= 10
    assert {check(one, sample).verdict for one, sample in sampled} == {"conform"}
    assert {check(one, ERROR_PAGE).verdict for one, _ in sampled} == {"mismatch"}


async def test_the_live_challenge_comes_before_the_listing():
    event, _ = await evaluated({"cost": 1}, v1(PRICE), terms=v1({"cost": "number"}))
    assert event.declared == Conformance("conform", True, "field_map")
    event, _ = await evaluated({"cost": 1}, v1(PRICE), terms=b"not JSON")
    assert event.declared.verdict == "mismatch"


async def test_case_38_a_large_body_is_checked_whole_and_a_cut_one_not_at_all():
    listing = v1({"rows": "array", "last": {"type": "boolean", "required": True}})
    body = json.dumps({"rows": ["x" * 100] * 3500, "last": True}).encode()
    assert (await evaluated(answered(body), listing)).event.declared.verdict == "conform"
    cut, _ = await evaluated(answered(body[:16_384], whole=False), listing)
    assert cut.declared == Conformance("not_checked", True, "field_map", "incomplete_read")
    assert cut.body is None


@pytest.mark.parametrize(
    "answer", [None, answered({"price": 1}, status=500), answered({}), answered(b"", status=202)]
)
async def test_with_no_delivery_it_still_says_that_there_was_a_schema(answer):
    event, _ = await evaluated(answer, v1(PRICE))
    assert event.declared == Conformance("not_checked", True, "json_schema", "no_delivery")


async def test_text_is_a_mismatch_only_where_json_was_promised():
    page = answered(b"<html>", "text/html")
    promised, _ = await evaluated(page, v1(PRICE, mimeType="application/json"))
    assert promised.declared.mismatches == (Mismatch("$", "JSON", "other"),)
    other, _ = await evaluated(page, v1(PRICE, mimeType="text/html"))
    assert other.declared.reason == "not_json"


async def test_case_39_no_reference_is_fetched(tmp_path):
    (file := tmp_path / "schema.json").write_text(json.dumps(PRICE))
    async with service(replying(PRICE)) as (url, received):
        for reference in (f"{url}/schema.json", file.as_uri()):
            event, _ = await evaluated({"price": 1}, v1({"$ref": reference}))
            assert (event.declared.verdict, event.declared.reason) == (
                "not_checked",
                "unusable_schema",
            )
    assert not received


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(a|aa|(?=a)a)*\1$", "("])
async def test_case_39_a_pattern_that_backtracks_blames_nobody(pattern):
    listing = v1({"text": {"type": "string", "pattern": pattern}})
    event, _ = await evaluated({"text": "a" * 60 + "!"}, listing)
    assert (event.declared.verdict, event.declared.has_schema) == ("not_checked", False)


async def test_case_39_a_check_that_never_ends_is_stopped_and_the_next_one_works(monkeypatch):
    monkeypatch.setattr("probers.checking.isolation.CPU_SECONDS", 0.3)
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    endless = {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": doubling | {"d60": PRICE}}
    event, _ = await evaluated({"a": {"price": "1"}}, v1({"type": "object", **endless}))
    assert event.declared.verdict == "not_checked"
    assert (await evaluated({"price": 1}, v1(PRICE))).event.declared.verdict == "conform"


async def test_a_templates_schema_is_reported_apart_from_the_sellers():
    template = template_of(responseSchema={"type": "object", "required": ["usd"]})
    event, _ = await evaluated({"price": 1}, v1(PRICE), template=template)
    assert (event.declared.verdict, event.template) == ("conform", template.seq)
    missing = (Mismatch("$.usd", "present", "missing"),)
    assert event.by_template == Conformance("mismatch", True, "template", None, missing)


async def test_a_bought_body_is_private_and_its_mismatches_are_bounded():
    listing = v1({f"f{n}": "number" for n in range(500)})
    event, blobs = await evaluated({f"f{n}": "bought" for n in range(500)}, listing)
    assert len(event.declared.mismatches) == MAX_MISMATCHES
    assert [(b.digest, b.private) for b in blobs if b"bought" in b.content] == [(event.body, True)]


STRICT = {
    "type": "object",
    "required": ["never"],
    "properties": {
        "a": {"enum": [1], "maxLength": 1, "maximum": 0},
        "b": {"type": "array", "items": {"const": 1}, "uniqueItems": True},
        "c": {"type": "object", "additionalProperties": False, "propertyNames": {"maxLength": 1}},
    },
    "additionalProperties": {
        "anyOf": [{"type": "null"}, {"additionalProperties": {"type": "null"}}]
    },
}
KEYS = st.sampled_from(["a", "b", "c", "BOUGHT"])
BOUGHT = st.recursive(
    st.sampled_from(["BOUGHT", 987654321]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, BOUGHT))
def test_a_mismatch_records_neither_bought_values_nor_bought_keys(body):
    result = check(v1(STRICT), body)
    recorded = msgspec.json.encode(result)
    assert result.verdict == "mismatch"
    assert b"BOUGHT" not in recorded
    assert b"987654321" not in recorded
