import httpx
import pytest

from sandbox.catalog import open_catalog

URLS = [f"https://shop.test/{n}" for n in range(205)]


@pytest.fixture
async def catalog():
    async with open_catalog({"resource": url} for url in URLS) as catalog:
        yield catalog


@pytest.fixture
async def get(catalog):
    async with httpx.AsyncClient(verify=False) as client:
        yield lambda **params: client.get(catalog.url, params=params)


def urls(answer):
    return [item["resource"] for item in answer.json()["items"]]


@pytest.mark.parametrize(
    ("asked", "limit", "offset"),
    [((1, 0), 20, 0), ((34, 45), 30, 30), ((36, 119), 40, 80), ((5000, 7), 1000, 0)],
)
async def test_case_1_the_limit_is_rounded_and_the_offset_snaps_to_it(get, asked, limit, offset):
    answer = await get(limit=asked[0], offset=asked[1])
    assert answer.json()["pagination"] == {"limit": limit, "offset": offset, "total": 205}
    assert urls(answer) == URLS[offset : offset + limit]


async def test_case_1_a_withheld_listing_shortens_its_page_alone(catalog, get):
    catalog.withheld.add(URLS[20])
    short = await get(limit=20, offset=20)
    assert (urls(short), short.json()["pagination"]["total"]) == (URLS[21:40], 205)
    assert urls(await get(limit=20, offset=40)) == URLS[40:60]


async def test_case_2_a_throttled_page_answers_429_as_often_as_asked(catalog, get):
    catalog.max_limit = 20
    catalog.throttle(9, times=2, retry_after=7)
    catalog.throttle(10)
    answers = [await get(limit=1000, offset=n) for n in (140, 160, 160, 160, 180, 180)]
    assert [answer.status_code for answer in answers] == [200, 429, 429, 200, 429, 429]
    assert answers[1].headers["Retry-After"] == "7"
    assert catalog.requests[:2] == [(1000, 140), (1000, 160)]


async def test_case_3_a_dropped_listing_leaves_the_total_and_can_return(catalog, get):
    catalog.dropped.add(URLS[0])
    answer = await get(limit=1000)
    assert (urls(answer), answer.json()["pagination"]["total"]) == (URLS[1:], 204)
    catalog.dropped.clear()
    assert urls(await get(limit=1000)) == URLS


async def test_case_4_broken_listings_are_served_as_they_are(catalog, get):
    catalog.listings = [None, 7, "text", {"resource": ["a"]}, {"url": "https://a.test/\0\ud800"}]
    catalog.dropped.add(URLS[0])
    assert (await get()).json()["items"] == catalog.listings


async def test_a_bad_query_or_an_outage_shows_in_the_status(catalog, get):
    assert (await get(limit="many")).status_code == 400
    catalog.down = True
    assert (await get()).status_code == 503
