"""Search, filters and order, through the API and the pages, on both databases."""

import json
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from ledger.events.blocklists import OverrideAdded
from ledger.events.catalog import EndpointDelisted, Offer
from ledger.events.probes import L0Result
from probelog.audit.run import Options, audit_log
from projections.answers import directory
from projections.rules import merit
from projections.rules.networks import SOLANA
from projections.rules.words import is_stuffed
from tests.api.clients import NO_LIMIT
from tests.api.pages.reading import page_of, submit, visit
from tests.deployments import OFFER, listed, new_deployment, probed
from tests.postgres import storage_table
from tests.purchases import bought
from tests.witnessing import export

TEST_USDC = Offer(
    "exact", "eip155:84532", "0x036cbd53842c5426634e7929541ec2318f3dcf7e", "500", OFFER.pay_to
)
SOLANA_USDC = Offer(
    "exact", SOLANA, "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", "20000", "So1" + "a" * 40
)
CHEAT = replace(OFFER, pay_to="0x" + "c4" * 20, amount="2500")
SHOPS = {
    "good.test/web": ("Searches the web", OFFER),
    "good.test/stocks": ("Prices of stocks", OFFER),
    "new.test/search": ("Web search, with a summary", SOLANA_USDC),
    "cheat.test/search": ("Web search for trading signals", CHEAT),
    "cheat.test/other": ("Not bought yet", CHEAT),
    "play.test/search": ("Web search", TEST_USDC),
    "stuffed.test/search": ("search web search news " * 4, OFFER),
    "eth.test/getTokenPrice": ("ETH, by the café 以太坊价格", replace(OFFER, amount="9" * 70)),
    "odd.test/": ("Ethereum gas", replace(OFFER, asset="0x" + "11" * 20)),
}
DELIVERS, STOCKS, UNBOUGHT, KEEPS, _, TESTNET, STUFFED, ETH, ODD = (f"https://{s}" for s in SHOPS)
SEARCHES = [DELIVERS, UNBOUGHT, KEEPS, TESTNET, STUFFED]


def passed(url, at, offer):
    probe = probed(url, at)
    return replace(probe, l0=replace(probe.l0, offers=(offer,)))


@pytest.fixture
async def deployment(tmp_path, clock, storage_url):
    settings = NO_LIMIT + storage_table(storage_url)
    async with new_deployment(tmp_path / "data", settings, clock=clock) as opened:
        for name, (description, offer) in SHOPS.items():
            url = f"https://{name}"
            await opened.ledger.append(
                listed(url, description=description, offers=(offer,)), passed(url, clock(), offer)
            )
        for _ in range(3):
            kept = bought(KEEPS, clock(), 500, offer=CHEAT)
            await opened.ledger.append(*bought(DELIVERS, clock()), *bought(STOCKS, clock()), *kept)
        yield opened


async def rows(client, **query):
    """All of a list, two rows to a page."""
    found, cursor = [], ""
    while cursor is not None:
        answer = await client.get(
            "/api/v1/endpoints", params=query | {"limit": 2, "cursor": cursor}
        )
        assert answer.status_code == 200, answer.text
        found, cursor = found + answer.json()["endpoints"], answer.json()["nextCursor"]
    return found


async def urls(client, **query):
    return [row["url"] for row in await rows(client, **query)]


def shown(page):
    known = {page_of(f"https://{name}"): f"https://{name}" for name in SHOPS}
    return [known[link] for link in dict.fromkeys(page.links) if link in known]


async def test_a_search_stems_a_sentence_and_ranks_by_fit_and_then_evidence(client):
    for typed in ("search", "Searching", "I need to search the WEB, please", "sear"):
        assert await urls(client, q=typed) == SEARCHES, typed
    assert shown(await visit(client, "/search", q="searching the web")) == SEARCHES
    best, *loose = await urls(client, q="current price of ethereum")
    assert (best, {*loose}) == (ETH, {STOCKS, ODD})
    # What delivers may lack one word in three, and what is stuffed gains nothing by it.
    assert (await urls(client, q="web search news"))[0] == DELIVERS
    for typed in ("token", "CAFE", "以太坊", "gettokenprice", f'"{ETH.replace("https", "http")}/"'):
        assert await urls(client, q=typed) == [ETH], typed
    cheapest_first = [TESTNET, KEEPS, DELIVERS, STUFFED, UNBOUGHT]
    assert await urls(client, q="web search", sort="price") == cheapest_first
    with patch.object(directory, "MAX_MATCHES_SORTED", 2):
        assert await urls(client, q="web search", sort="price") == cheapest_first


async def test_any_text_is_a_search(client):
    for typed in ('"', "*", "(", "NOT", "\0", "a:b & !c | d", "'; --", "%", "😀", "\u0301", "ᦰ々ᦰ"):
        assert await urls(client, q=f"gas {typed}") == [ODD], typed
        assert (await client.get("/api/recommend", params={"q": typed})).status_code == 200
        await visit(client, "/search", q=typed)
    assert await urls(client, q="gas " + "z" * 5000) == [ODD]
    assert await urls(client, q="zebra") == await urls(client, q="***") == []


async def test_the_index_follows_new_entries_and_a_rebuild(client, deployment, clock):
    await urls(client, q="search")
    await deployment.ledger.append(
        listed(TESTNET, description="Zebras", offers=(TEST_USDC,)),
        OverrideAdded(OFFER.pay_to, "Fraud."),
        EndpointDelisted(UNBOUGHT, clock()),
    )
    for _ in range(2):
        assert await urls(client, q="zebra") == [TESTNET]
        assert await urls(client, q="web") == [KEEPS, UNBOUGHT, DELIVERS, STUFFED]
        assert await urls(client, decision="ALLOW") == []
        assert DELIVERS in await urls(client, decision="BLOCK")
        assert await urls(client, q="web", decision="BLOCK") == [KEEPS, DELIVERS, STUFFED]
        assert shown(await visit(client, "/")).count(DELIVERS) == 0
        await deployment.projections.rebuild()


async def test_a_search_is_filtered_by_the_latest_probe(client, deployment, clock):
    await urls(client, q="search")
    probe, new = probed(UNBOUGHT, clock()), "https://unprobed.test/search"
    lost = L0Result("unverified", "rate_limited", "seller")
    await deployment.ledger.append(replace(probe, l0=lost), listed(new))
    for filters in (
        {"reason": "rate_limited"},
        {"reason": "not_probed"},
        {"verdict": "unverified"},
    ):
        assert {*await urls(client, q="search", **filters)} == {*await urls(client, **filters)}
        assert await urls(client, **filters)


async def test_endpoints_that_share_a_place_are_both_found(client):
    with patch.object(merit.Merit, "place", lambda *_: 7):
        for word, url in (("gas", ODD), ("stocks", STOCKS)):
            assert url in (await client.get("/api/v1/endpoints", params={"q": word})).text


async def test_filters_and_orders(client):
    every = await rows(client)
    assert [row["id"] for row in every] == sorted(row["id"] for row in every)
    said = {row["url"]: (row["decision"], row["priceUsdc"]) for row in every}
    assert [said[url] for url in (*SEARCHES[:4], ODD)] == [
        *[("ALLOW", 0.01), ("WARN", 0.02), ("BLOCK", 0.0025), ("WARN", 0.0005), ("WARN", None)]
    ]
    assert {*await urls(client, capability="Search")} == {*SEARCHES}
    assert await urls(client, decision="block") == [KEEPS]
    assert {*await urls(client, host=" https://GOOD.test/x")} == {DELIVERS, STOCKS}
    for typed in (
        "0.0005",
        "$.0005",
        "0,0005",
        " 0.0024999 USDC",
        "5e-4",
        "≤ US$.001",
        "0.1 cents",
    ):
        assert await urls(client, maxPrice=typed) == [TESTNET], typed
    assert await urls(client, maxPrice="0") == []
    assert await urls(client, maxPrice="1,000.50") == await urls(client, maxPrice="1000.5")
    assert await urls(client, q="search", maxPrice="0.01", decision="ALLOW") == [DELIVERS]
    assert await urls(client, q="search", host="cheat.test", capability="search") == [KEEPS]
    assert await urls(client, q="search", decision="BLOCK", tier="unrated") == [KEEPS]
    for filters, found in [
        ({"maxPrice": "0.0005"}, [TESTNET]),
        ({"maxPrice": "0.0025", "verdict": "pass"}, [KEEPS, TESTNET]),
        ({"maxPrice": "5", "network": "solana"}, [UNBOUGHT]),
        ({"network": "base-sepolia"}, [TESTNET]),
        ({"network": "é* OR", "reason": '"'}, []),
    ]:
        assert await urls(client, q="search", **filters) == found, filters
    by_price, by_score = await urls(client, sort="price"), await urls(client, sort="score")
    assert (by_price[0], by_price[-3:]) == (TESTNET, [UNBOUGHT, ETH, ODD])
    assert ({*by_score[:2]}, by_score[-2:]) == ({DELIVERS, STOCKS}, [KEEPS, TESTNET])
    for name, typed in [
        ("maxPrice", "-1"),
        ("maxPrice", "1,000"),
        ("decision", "x"),
        ("cursor", "f" * 32 + "00f"),
    ]:
        refused = await client.get("/api/v1/endpoints", params={"q": "web", name: typed})
        assert (refused.status_code, refused.json()["reason"].split(":")[0]) == (400, name)


async def test_recommend_gives_the_search_without_blocks_or_loose_fits(client):
    answer = (await client.get("/api/recommend", params={"q": "web search"})).json()
    assert (answer["query"], answer["scored"]) == ("web search", [])
    assert [row["service"] for row in answer["candidates"]] == [DELIVERS, UNBOUGHT, TESTNET]
    assert answer["candidates"][0].items() >= {"price_usdc": 0.01, "listedDays": 0}.items()


async def test_lists_put_paid_evidence_first_and_show_decision_and_price(client):
    assert {*shown(await visit(client, "/"))[:2]} == {DELIVERS, STOCKS}
    for path in ("/observatory", "/leaderboard"):
        page = await visit(client, path)
        assert shown(page)[-2:] == [KEEPS, TESTNET]
        assert "BLOCK 0.0025 USDC on Base 0 of 3" in page.text
        assert "WARN 0.02 USDC" in page.text
        assert "WARN 0.0005 test USDC" in page.text.partition("On test networks")[2]


async def test_a_page_shows_what_its_filters_hide_and_keeps_them(client):
    page = await visit(client, "/observatory", q="signals", tier="gold")
    assert shown(page) == [KEEPS]
    assert "The filters hide" in page.text
    assert "Nothing in the ledger" not in page.text
    page = await visit(client, "/observatory", q="web", sampled="true", maxPrice="$0.01")
    assert page.fields == {"q": "web", "maxPrice": "0.01", "host": "", "sampled": "true"}
    [as_json] = [link for link in page.links if link.startswith("/api/v1/endpoints")]
    assert [row["url"] for row in (await client.get(as_json)).json()["endpoints"]] == shown(page)
    assert (await visit(client, "/observatory", reason="no_402")).fields["reason"] == "no_402"


async def test_a_pasted_url_is_found_by_the_search_box_and_the_dispute_form(client):
    for typed in (
        "good.test/web/",
        "http://good.test/web",
        f"“{DELIVERS}”",
        f" <{DELIVERS}/>.",
        f"curl -i '{DELIVERS}' -v",
        f"[Web search]({DELIVERS})",
    ):
        assert (await visit(client, "/search", q=typed)).url.path == page_of(DELIVERS), typed
        page = await submit(client, "/dispute", url=typed, reason=typed, action="send")
        assert "Your dispute is filed" in page.text


async def test_a_mistyped_url_gives_its_hosts_endpoints(client):
    page = await visit(client, "/search", q="https://good.test/v2/wbe")
    assert ({*shown(page)}, "Nothing in the ledger" in page.text) == ({DELIVERS, STOCKS}, False)
    page = await submit(client, "/dispute", 404, url="good.test/wbe", reason="No.", action="send")
    assert "/seller/good.test" in page.text
    assert "Clear the filters" not in (await visit(client, "/search", q="web")).text
    assert "too common" in (await visit(client, "/search", q="the of and")).text


async def test_a_hosts_page_has_the_worst_first_with_its_money_kept(client):
    for typed in ("cheat.test", "https://Cheat.test/", "'cheat.test'"):
        page = await visit(client, "/search", q=typed)
        assert page.url.path == "/seller/cheat.test"
    assert shown(page) == [KEEPS, "https://cheat.test/other"]
    assert "Money kept 0.0075 USDC 3 payments" in page.text
    assert page.text.count("paid undelivered 0.0025 USDC") == 3
    payee = await visit(client, next(link for link in page.links if "/payee/" in link))
    assert "It kept 3 payments of ours, worth 0.0075 USDC" in payee.text
    assert "Not scored yet" in payee.text
    assert page.url.path in payee.links
    assert (await visit(client, "/search", q=ODD)).url.path == page_of(ODD)
    await visit(client, "/seller/nobody.test", 404)


async def test_an_audit_makes_no_text_index(deployment, tmp_path):
    await export(deployment, tmp_path / "export")
    with patch("projections.store.text_index.indexed_words", side_effect=AssertionError):
        assert (await audit_log(tmp_path / "export", Options()))["replay"].clear


async def test_the_real_catalog(client, deployment, shared_data):
    items = json.loads((shared_data / "catalogs" / "bazaar-v1-1000.json").read_bytes())
    said = {item["resource"]: item["accepts"][0]["description"] for item in items}
    await deployment.ledger.append(*(listed(u, description=d) for u, d in said.items()))
    answer = await client.get("/api/v1/endpoints?q=current price of ethereum&limit=12")
    wanted = {url for url, text in said.items() if "Ethereum" in text and "price" in text}
    assert len(wanted) >= 2
    assert wanted <= {row["url"] for row in answer.json()["endpoints"]}
    assert sum(map(is_stuffed, said.values())) == 0
