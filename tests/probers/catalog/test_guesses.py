import json
import time

import pytest

from probers.buying.inputs import requests_for, source_of
from probers.buying.refusals import Refused
from tests.probers.catalog.test_listings import URL, v1, v2


def posting(**fields):
    body = {"type": "object", "required": list(fields), "properties": fields}
    return v2({"method": "POST", "bodyType": "json"}, {"properties": {"body": body}})


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("contact", TEXT | {"format": "email"}, "nobody@example.com"),
        ("day", TEXT | {"format": "date"}, "2025-01-02"),
        ("targetUrl", TEXT | {"description": "e.g., https://real.org"}, "https://example.com/"),
        ("wallet_address", TEXT, "0x000000000000000000000000000000000000dEaD"),
        ("sign", TEXT | {"description": "Zodiac sign (options: aries, leo)"}, "aries"),
        ("q", TEXT | {"minLength": 9}, "exampless"),
        ("n", {"type": "integer", "minimum": 12, "multipleOf": 5}, 15),
        ("p", {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.5),
        ("hosts", {"type": "array", "minItems": 2, "items": TEXT}, ["example.com"] * 2),
        ("q", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, 1),
        (
            "at",
            {"type": "object", "required": ["ip"], "properties": {"ip": TEXT}},
            {"ip": "192.0.2.1"},
        ),
        ("action", TEXT | {"enum": ["delete", "status"]}, "status"),
        ("dryRun", {"type": "boolean", "default": False}, True),
        ("publish", {"type": "boolean", "default": True}, False),
    ],
)
def test_a_required_input_gets_a_harmless_value(name, field, value):
    listing = posting(**{name: field})
    (request,) = requests_for(URL, listing, None)
    assert json.loads(request.body) == {name: value}


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("apiKey", TEXT),
        ("access_token", TEXT),
        ("to", TEXT | {"format": "email"}),
        ("recipient", TEXT | {"default": "ceo@real.org"}),
        ("callbackUrl", TEXT),
        ("action", TEXT | {"enum": ["delete", "send"]}),
        ("tweet_id", TEXT),
        ("photo", {"type": "file"}),
        ("q", TEXT | {"pattern": "(a+)+$"}),
        ("q", TEXT | {"minLength": 10**12}),
        ("q", {"type": "array", "minItems": 10**9}),
    ],
)
def test_what_could_act_or_must_be_real_is_not_guessed(name, field):
    listing = posting(**{name: field, "other": TEXT})
    assert listing.example.body == "{}"
    with pytest.raises(Refused, match=name):
        requests_for(URL, listing, None)


def test_a_path_is_never_guessed():
    listing = v1({"method": "GET", "queryParams": {"city": "string"}}, f"{URL}/:city")
    assert listing.example.path is None


def test_the_sellers_example_with_a_value_of_ours_is_a_guess():
    fields = {"q": TEXT | {"example": "tides"}, "city": "string"}
    declared = {"method": "POST", "bodyFields": fields}
    listing = v1(declared)
    (request,) = requests_for(URL, listing, None)
    assert json.loads(request.body) == {"q": "tides", "city": "London"}
    assert source_of(request, listing, {"input": declared}, templated=False) == "guess"


def test_nesting_multiplies_neither_time_nor_size():
    chosen = lists = TEXT | {"default": "a"}
    for _ in range(24):
        chosen = {"type": "object", "required": ["a"], "properties": {"a": chosen}}
        lists = {"type": "array", "minItems": 5, "items": lists}
    began = time.process_time()
    assert posting(a=chosen).example.body.count("{") == 25
    assert posting(a=lists).example.missing == ("a",)
    assert time.process_time() - began < 1
