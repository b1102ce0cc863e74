import asyncio
import base64
import json
from urllib.parse import urlsplit

import httpx
import pytest

from sandbox.listings import url_of
from sandbox.replay import CatalogFileError, method_of, read_listings, replay, under_test
from sandbox.terms import Terms
from sandbox.world import open_world

LISTING = Terms("https://shop.example/api", "Café menus", version=1, method="POST").listing()


def save(folder, document, encoding="utf-8"):
    path = folder / "catalog.json"
    path.write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
    return path


def terms_in(answer):
    header = answer.headers.get("PAYMENT-REQUIRED")
    return json.loads(base64.b64decode(header)) if header else answer.json()


@pytest.mark.parametrize(
    ("name", "listed", "played", "posts"),
    [
        ("bazaar-v1-1000", 1000, 999, 683),
        ("bazaar-v2-20-schemas", 20, 20, 4),
        ("aggregator-page", 40, 28, 0),
        ("circle-item", 1, 1, 0),
    ],
)
async def test_every_real_listing_is_played_with_its_own_terms(
    shared_data, name, listed, played, posts
):
    path = shared_data / "catalogs" / f"{name}.json"
    originals = read_listings(path)
    async with open_world(path) as world, httpx.AsyncClient(transport=world.transport) as client:
        served = (await client.get(world.catalog_url, params={"limit": 1000})).json()["items"]
        slots = asyncio.Semaphore(50)

        async def check(original, listing):
            url, real_url = url_of(listing), url_of(original)
            if not real_url.startswith("http"):
                assert listing == original
                return
            assert urlsplit(url).hostname == urlsplit(real_url).hostname + ".test"
            if listing != world.sellers[url].listing:
                return
            async with slots:
                answer = await client.request(method_of(listing) or "GET", url, timeout=60)
            terms = terms_in(answer)
            assert answer.status_code == 402
            assert terms["x402Version"] == original.get("x402Version", 2)
            assert ("PAYMENT-REQUIRED" in answer.headers) == (terms["x402Version"] == 2)
            assert terms.get("extensions") == original.get("extensions")
            for live, real in zip(terms["accepts"], original["accepts"], strict=True):
                assert live | {"resource": None} == real | {"resource": None}
                assert urlsplit(live.get("resource", url)).hostname.endswith(".test")

        await asyncio.gather(*(check(*pair) for pair in zip(originals, served, strict=True)))
        methods = [request.method for request in world.web.log]
        assert (len(served), len(methods), methods.count("POST")) == (listed, played, posts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document", [[LISTING], {"items": [LISTING]}, {"entries": [LISTING]}, LISTING]
)
def test_every_wrapper_gives_the_same_listings(tmp_path, document, encoding):
    assert read_listings(save(tmp_path, document, encoding)) == [LISTING]


@pytest.mark.parametrize(
    ("url", "moved"),
    [
        ("https://shop.example", "https://shop.example.test"),
        ("https://shop.example?to=a@b", "https://shop.example.test?to=a@b"),
        (" HTTP://a:b@Shop.example.:81/:id#x", " HTTP://a:b@Shop.example.test:81/:id#x"),
        ("https://a.test@shop.example/", "https://a.test@shop.example.test/"),
        ("https:shop.example/\0", "https:shop.example.test/\0"),
        ("http://192.0.2.1/", "http://192.0.2.1.test/"),
        ("http://[2001:db8::1]:81/", "http://2001-db8--1.test:81/"),
        ("monopoly://game/agent0", "monopoly://game/agent0"),
        ("https://", "https://"),
    ],
)
def test_no_spelling_of_a_real_host_survives(url, moved):
    assert under_test(url) == moved


async def test_case_4_broken_listings_reach_the_catalog_and_the_others_play(tmp_path):
    unchanged = [None, 3, {"resource": 7}, {"url": "monopoly://game/1", "accepts": "none"}]
    with_nul = {"resource": "https://shop.example/\0", "accepts": [None]}
    odd = {"resource": {"url": "https://odd.example/"}, "accepts": 5, "method": "GET\r\nX: y"}
    path = save(tmp_path, [*unchanged, with_nul, odd, LISTING])
    async with open_world(path) as world, httpx.AsyncClient(transport=world.transport) as client:
        served = (await client.get(world.catalog_url)).json()["items"]
        assert served[:5] == [*unchanged, with_nul | {"resource": "https://shop.example.test/\0"}]
        assert terms_in(await client.get("https://odd.example.test/"))["accepts"] == 5
        assert (await client.get("https://shop.example.test/api")).status_code == 405
        assert (await client.post("https://shop.example.test/api")).status_code == 402


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b" \n", "is empty"),
        (b"url,price\n", "not valid JSON: .* line 1 column 1"),
        (b'[{"url": NaN}]', "NaN is not a JSON number"),
        (b'["caf\xe9"]', "not UTF-8"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
        (b'{"items": []}', "has no listings"),
        (b'{"height": 1}', 'no listing with a "resource" or "url"'),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "wrong.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(CatalogFileError, match=rf"wrong\.json.*{cause}"):
        replay(path)
