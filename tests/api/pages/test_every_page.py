"""What holds on the whole site: outside text stays text, links live, and mistakes are explained."""

from xml.etree import ElementTree

from msgspec.structs import replace

from ledger.events.blocklists import OverrideAdded
from ledger.events.catalog import EndpointDelisted
from ledger.events.core import HostExcluded
from ledger.events.evaluations import Conformance, Mismatch
from ledger.events.payments import PaymentRefused
from probelog.deployment import create_deployment, open_deployment
from sandbox.chain.wallet import Wallet
from tests.api.accountability.scenes import signed
from tests.api.clients import NO_LIMIT, api_client
from tests.api.ledgers import end_day
from tests.api.pages.reading import BROWSER, Page, crawl, page_of, visit
from tests.deployments import OFFER, ORIGIN, listed, new_deployment, probed
from tests.postgres import with_storage
from tests.probelog.corrections.evidence import operate
from tests.purchases import bought

MARKUP = "\"'></textarea></title>]]><marquee onstart=x>{{7*7}}&amp;"
SELLER = Wallet("seller")
PAGES = {
    "/", "/observatory", "/observatory/state", "/leaderboard", "/leaderboard/payees",
    "/leaderboard/agents", "/analytics", "/methodology", "/accuracy", "/corrections",
    "/operator-log", "/ledger", "/ledger/0", "/digests", "/payee", "/signup", "/claim", "/dispute",
    "/submit", "/sample",
    "/faq", "/docs/api",
}  # fmt: skip


async def test_an_empty_ledger_has_every_page_and_says_what_comes_next(client):
    pages = await crawl(client)
    assert pages.keys() >= PAGES
    assert "probelog catalog sync" in pages["/"].text
    assert "No day has been sealed yet" in pages["/digests"].text
    assert "Delivered when paid – 0 of 0" in pages["/analytics"].text
    assert [path for path, page in pages.items() if "Simulated data" in page.text] == []
    assert [path for path, page in pages.items() if "<code>" in page.text] == []
    assert (await visit(client, "/observatory/methodology")).text == pages["/methodology"].text


async def test_a_sandbox_says_so_on_every_page_and_in_the_feed(tmp_path):
    await create_deployment(tmp_path, ORIGIN, with_storage(NO_LIMIT), sandbox=True)
    async with open_deployment(tmp_path) as deployment, api_client(deployment) as client:
        pages = [*(await crawl(client)).values(), await visit(client, "/ledger/99", 404)]
        assert [page.url for page in pages if "Simulated data" not in page.text] == []
        assert "<title>Simulated data" in (await client.get("/feed.xml")).text


async def test_outside_text_stays_text_wherever_links_lead(client, deployment, clock, capsys):
    url, gone, now = "https://odd.test/'&lt;?a=<b>", "https://gone.test/?a=1&b=<2>", clock()
    offer = replace(OFFER, pay_to=SELLER.address)
    odd = replace(OFFER, scheme=MARKUP, network=MARKUP, asset=MARKUP, pay_to="javascript:x")
    said = {"name": MARKUP, "description": MARKUP, "method": MARKUP, "offers": (odd, offer)}
    paid = bought(url, now, offer=offer)
    mismatch = Conformance("mismatch", True, mismatches=(Mismatch(MARKUP, MARKUP, MARKUP),))
    paid[2] = replace(paid[2], declared=mismatch)
    await deployment.ledger.append(
        listed(url, now, "javascript:x", **said),
        *paid,
        *bought(url, now, None, error=MARKUP, fault="seller", settled=False),
        listed(gone, now),
        PaymentRefused(gone, now, "over_cap", MARKUP),
        EndpointDelisted(gone, now),
        HostExcluded("gone.test", MARKUP),
        OverrideAdded("0x" + "11" * 20, MARKUP + "\uffff"),
    )
    [probe] = (await deployment.ledger.append(probed(url, now))).seqs
    done = await operate(
        deployment, capsys, "correct", "--retract", probe, "--reason", MARKUP, "--yes"
    )
    assert done[0] == 0, done
    clock.now = max(clock.now, (await deployment.ledger.entry(probe + 1)).at)
    claim = {"wallet": SELLER.address, "name": MARKUP, "url": 'https://a.test/"onclick="x'}
    dispute = {"wallet": SELLER.address, "url": url, "reason": MARKUP}
    for ask, send, fields in (
        ("payees/verify", "payees/verify", claim),
        ("disputes/message", "disputes", dispute),
    ):
        body = await signed(client, f"/api/v1/{ask}", SELLER, **fields)
        opened = (await client.post(f"/api/v1/{send}", json=body)).raise_for_status().json()
    await end_day(deployment, clock)

    pages = await crawl(client)
    payee = f"/payee/{SELLER.address.lower()}"
    lists = ("/", "/observatory", "/leaderboard/payees", "/corrections", "/operator-log", "/ledger")
    for path in (*lists, page_of(url), page_of(gone), payee, f"/dispute/{opened['id']}"):
        assert MARKUP in pages[path].text, path
    assert claim["url"] in pages[payee].links
    for path, name in (("/search", "q"), ("/leaderboard/payees", "q"), ("/dispute", "url")):
        assert (await visit(client, path, **{name: MARKUP})).fields[name] == MARKUP

    feed = ElementTree.fromstring((await client.get("/feed.xml")).content)
    items = {e.find("{*}category").get("term"): e for e in feed.findall("{*}entry")}
    assert list(items) == ["day.sealed", "correction.issued", "override.added", "endpoint.delisted"]
    assert items["correction.issued"].findtext("{*}summary") == MARKUP
    assert items["endpoint.delisted"].findtext("{*}title") == f"Delisted {gone}"


async def test_unknown_ids_and_bad_values_each_get_a_page_that_helps(client):
    long = "x" * 20_000
    for path, status, hint in [
        ("/observatory/e/" + "0" * 32, 404, "Search for it by its URL"),
        (f"/observatory/e/{long}", 404, "Search for it by its URL"),
        ("/ledger/2", 404, "from 0 to 1"),
        ("/ledger/" + "9" * 5000, 404, "from 0 to 1"),
        ("/ledger?endpoint=nobody", 404, "No endpoint has this id"),
        ("/ledger?type=nothing", 400, "no such kind of entry"),
        ("/ledger?outcome=nothing", 400, "paid_undelivered"),
        ("/ledger?day=yesterday", 400, "day"),
        ("/payee/0x12", 400, "40"),
        ("/agent/smith", 400, "agent"),
        ("/agent/1?chain=moon", 400, "chain"),
        ("/dispute/77", 404, "dispute"),
        ("/legal/terms", 404, "no such page"),
        ("/leaderboard/pets", 404, "payees and agents"),
        ("/observatory?sort=colour", 400, "sort"),
        (f"/observatory?q={long}", 200, "Nothing in the ledger matches"),
        (f"/search?q=https://a.test/{long}", 200, "Nothing in the ledger matches"),
        ("/search?q=0x" + "ab" * 32, 404, "No entry records this transaction"),
        ("/search?q=https://unseen.test/", 200, "its decision is WARN"),
        ("/search?q=http://[", 200, "Nothing in the ledger matches"),
        ("/ledger?day=9999-12-31", 200, "No entry"),
        ("/ledger?day=0001-01-01", 200, "No entry"),
        ("/agent/1", 200, "Not scored yet"),
    ]:
        page = await visit(client, path, status)
        assert hint in page.text, path
        assert long[:600] not in page.text
        assert {"role": "search", "aria-label": "Look up", "action": "/search"} in page.all("form")
    assert Page(await client.get("/nowhere", headers=BROWSER)).status == 404
    assert (await client.get("/api/nowhere", headers=BROWSER)).json()["error"] == "not_found"


async def test_the_operators_words_and_pages_come_from_settings(tmp_path):
    settings = """[site]
operator = "Example <Ltd>"
contact = "javascript:x"
citation_terms = "CC BY 4.0"
legal = { terms = "terms.md", privacy = "lost.md" }
"""
    terms = (
        "\ufeff#\xa0Terms\r\n<marquee> [a](javascript:x) [b](//b.test) [c](https://c.test) ![d](/d)"
    )
    (tmp_path / "terms.md").write_text(terms, "utf-8")
    async with new_deployment(tmp_path, settings) as deployment, api_client(deployment) as client:
        page = await visit(client, "/legal/terms")
        for said in ("run by Example <Ltd>", "Contact: javascript:x", "CC BY 4.0", "<marquee>"):
            assert said in page.text
        assert {"https://c.test", "/legal/privacy"} <= set(page.links)
        assert (len(page.all("h1")), len(page.all("img"))) == (1, 1)
        assert "cannot be read" in (await visit(client, "/legal/privacy", 503)).text
        (tmp_path / "lost.md").write_text("\n")
        assert "is empty" in (await visit(client, "/legal/privacy", 503)).text


async def test_a_browser_over_a_limit_gets_a_page_and_a_program_gets_json(tmp_path, clock):
    settings = "[api]\nrate_limit_per_minute = 12\n"
    async with new_deployment(tmp_path, settings, clock=clock) as own, api_client(own) as client:
        large = Page(await client.post("/dispute", data={"reason": "x" * 70_000}, headers=BROWSER))
        assert (large.status, "shorten the text" in large.text) == (413, True)
        for _ in range(30):  # over the limit even if a new minute begins
            await client.get("/api/nowhere")
        page = Page(refused := await client.get("/faq", headers=BROWSER))
        assert page.status == 429
        assert f"Wait {refused.headers['retry-after']} seconds" in page.text
        assert (await client.get(page.all("link")[0]["href"])).status_code == 200
        for path, headers in (("/rankings", {}), ("/api/digests", BROWSER)):
            assert (await client.get(path, headers=headers)).json()["error"] == "rate_limited"
