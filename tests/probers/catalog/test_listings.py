import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.events.catalog import ExampleInput, Listing
from probers.catalog.guesses import NOBODY
from probers.catalog.listings import listed_url, read_listing
from projections.rules.networks import BASE, SOLANA
from sandbox.terms import Terms

URL = "https://seller.test/a"
JSON = "application/json"
MINT = "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"


def v1(declared, url=URL):
    offer = Terms(url, version=1).offer() | {"outputSchema": {"input": declared}}
    return read_listing(url, {"resource": url, "accepts": [offer]}).listing


def v2(declared, schema=None, url=URL):
    bazaar = {"info": {"input": declared}, "schema": {"properties": {"input": schema}}}
    return read_listing(url, {"resource": url, "extensions": {"bazaar": bazaar}}).listing


@pytest.mark.parametrize("item", [{"resource": URL}, {"url": URL}, {"resource": {"url": URL}}])
def test_05_the_url_is_found_under_each_name(item):
    assert listed_url(item) == URL


@pytest.mark.parametrize("key", ["bodyFields", "body_fields", "bodyParams"])
def test_05_field_maps_give_the_sellers_own_samples_and_name_the_rest(key):
    fields = {
        "q": {"type": "string", "required": True, "example": "tides"},
        "side": {"type": "string", "required": True, "enum": ["up", "down"]},
        "limit": {"type": "number", "default": 10},
        "photo": {"type": "file", "required": True},
        "wallet": "string",
        "note": "string (optional)",
    }
    assert v1({"method": "post", key: fields}).example == ExampleInput(
        body='{"q":"tides","side":"up"}', content_type=JSON, missing=("photo", "wallet")
    )


def test_05_and_06_networks_are_normalised_and_addresses_keep_their_chains_case():
    offer = Terms(URL).offer()
    accepts = [
        offer | {"network": "Base-Mainnet"},
        offer | {"network": "solana", "asset": MINT, "payTo": MINT},
        offer | {"network": "newchain"},
    ]
    offers = read_listing(URL, {"accepts": accepts}).listing.offers
    assert [o.network for o in offers] == [BASE, SOLANA, "newchain"]
    assert (offers[0].asset, offers[1].pay_to) == (offer["asset"].lower(), MINT)


@pytest.mark.parametrize(
    ("path", "samples", "filled"),
    [
        ("/items/:id", {"pathParams": {"id": 42}}, "/items/42"),
        ("/items/%7Bid%7D.json", {"queryParams": {"id": "a/b"}}, "/items/a%2Fb.json"),
        ("/items/:id", {}, None),
        ("/items/:id", {"pathParams": {"id": ".."}}, None),
        ("/items/:id", {"pathParams": {"id": "{id}"}}, None),
        ("/:a/*", {"pathParams": {"a": "x"}}, None),
    ],
)
def test_07_a_path_is_filled_only_from_samples(path, samples, filled):
    assert v2({"method": "GET", **samples}, url=f"https://seller.test{path}").example.path == filled


def test_a_v2_schema_says_what_its_sample_lacks():
    body = {"type": "object", "required": ["q", "key"], "properties": {"q": {"type": "string"}}}
    listing = v2({"method": "POST", "body": {"q": "string"}}, {"properties": {"body": body}})
    assert (listing.example.body, listing.example.missing) == ('{"q":"string"}', ("key",))


def test_prose_in_place_of_a_query_value_is_not_sent():
    query = {"address": "Ethereum address to receive payment", "chain": "base"}
    assert v1({"method": "GET", "queryParams": query}).example == ExampleInput(
        query=(("chain", "base"), ("address", NOBODY)), missing=("guessed:address",)
    )


@pytest.mark.parametrize(
    ("kind", "part"), [("form-data", "q=a+b"), ("multipart-form-data", 'name="q"\r\n\r\na b')]
)
def test_forms_are_sent_as_forms(kind, part):
    assert part in v2({"method": "POST", "bodyType": kind, "body": {"q": "a b"}}).example.body


def test_a_sample_too_large_for_an_event_counts_as_missing():
    assert v2({"method": "POST", "body": {"q": "x" * 9000}}).example.missing == ("body",)


KEYWORDS = "body bodyFields queryParams pathParams headers properties required type example default"
OTHERS = "enum fields id object string form multipart text bodyType"
WORDS = st.sampled_from([*KEYWORDS.split(), *OTHERS.split(), chr(0xD800), chr(0)])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(st.dictionaries(WORDS, ANYTHING, min_size=2), ANYTHING, st.sampled_from(["GET", "POST"]))
def test_any_declared_input_gives_a_listing_that_an_event_can_hold(declared, schema, method):
    declared, url = declared | {"method": method}, f"{URL}/:id"
    for listing in (v1(declared, url), v2(declared, schema, url)):
        assert msgspec.json.decode(msgspec.json.encode(listing), type=Listing) == listing
