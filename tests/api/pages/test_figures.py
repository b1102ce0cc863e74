"""Pages show what the API and the rules say, and lead to the entries behind it."""

import asyncio
import re
import shlex
from html import unescape

import pytest
from msgspec.structs import replace

from api.pages import charts, formats, wording
from ledger.days import DAY_MS, HOUR_MS, day_of
from ledger.events import EVENT_TYPES
from ledger.events.catalog import EndpointDelisted
from ledger.events.payments import PaymentRefused
from probelog.cli import run
from probelog.operator.rotation import retire_key, rotate_key
from projections.rules import liveness, quality, terms
from tests.api.ledgers import end_day
from tests.api.pages.reading import page_of, visit
from tests.deployments import OFFER, listed, probed
from tests.purchases import bought

URL = "https://seller.test/price"


def entries_in(page):
    return [int(a["href"].rpartition("/")[2]) for a in page.all("a") if a.get("class") == "seq"]


async def listed_by(client, path="/observatory", **params):
    """Endpoint pages, in the order of the list and through all its pages."""
    found, page = [], await visit(client, path, **params)
    while True:
        found += [link for link in page.links if re.fullmatch(r"/observatory/e/\w+", link)]
        if not page.next:
            return found
        page = await visit(client, page.next)


async def test_lists_sort_filter_and_page_without_losing_a_row(client, deployment, clock):
    urls, now = [f"https://s{n:03}.test/x" for n in range(120)], clock()
    polygon = (replace(OFFER, network="eip155:137"),)
    await deployment.ledger.append(
        *(listed(url, now, description="Wetter 100%") for url in urls[:110]),
        *(listed(url, now, description="100 quotes", offers=polygon) for url in urls[110:]),
        *(probed(url, now, [2000 - 10 * n] * 3) for n, url in enumerate(urls[:70])),
        EndpointDelisted(urls[119], now),
    )
    for _ in range(20):
        clock.advance(4 * HOUR_MS)
        await deployment.ledger.append(*bought(urls[100], clock()))
    pages = [page_of(url) for url in urls]
    assert await listed_by(client, sort="url") == pages[:119]
    assert await listed_by(client, sort="latency") == pages[69::-1]
    best = await listed_by(client, "/leaderboard")
    assert (best[:71], sorted(best)) == ([pages[100], *pages[69::-1]], sorted(pages[:119]))
    assert await listed_by(client, q="WETTER 100%", sort="url") == pages[:110]
    assert await listed_by(client, verdict="pass", sort="liveness") == pages[69::-1]
    assert await listed_by(client, network="Polygon", show="all", sort="url") == pages[110:]
    assert await listed_by(client, reason="not_probed", sort="url") == pages[70:119]
    assert await listed_by(client, sampled="false", sort="url") == pages[70:119]
    assert await listed_by(client, tier="gold") == [pages[100]]
    assert await listed_by(client, show="unlisted") == [pages[119]]
    assert "110 endpoints." in (await visit(client, "/observatory", q="wetter")).text


async def test_the_box_takes_whatever_people_paste(client, deployment, clock):
    paid = bought(URL, clock())
    seqs = (await deployment.ledger.append(listed(URL), *paid)).seqs
    for typed, place in {
        f" {URL}?city=Oslo ": page_of(URL),
        "SELLER.test/price": page_of(URL),
        OFFER.pay_to.upper(): f"/payee/{OFFER.pay_to}",
        "42": "/agent/42",
        "#1": "/ledger/1",
        paid[-1].tx_hash.upper(): f"/ledger/{seqs[1]}",
        "seller": "/observatory?q=seller&show=all",
    }.items():
        assert (await client.get("/search", params={"q": typed})).headers["location"] == place


async def test_an_endpoint_shows_the_apis_figures_and_what_to_fix(client, deployment, clock):
    await deployment.ledger.append(listed(URL))
    for day in range(4):
        await end_day(deployment, clock)
        paid = [bought(URL, clock(), 200 if n else 500, opinion_ppm=500_000) for n in range(5)]
        await deployment.ledger.append(
            probed(URL, clock(), [100 * (day + 1)] * 3), *(e for events in paid for e in events)
        )
    page, score = (
        await visit(client, page_of(URL)),
        (await client.get(f"/score?service={URL}")).json(),
    )
    for said in (
        "WARN Pay with care",
        "Under 90% of our purchases were delivered",
        f"Score {score['composite']} ok",
        f"Facts only {score['factsOnly']}",
        "16 of 20 delivered",
        "50% opinion",
        wording.OUTCOMES["paid_undelivered"].fix,
        "Comes and goes. Seen in 4 of 20 purchases",
        formats.short(paid[-1][-1].tx_hash),
    ):
        assert said in page.text
    marks = {a["aria-label"]: a["href"] for a in page.all("a") if "aria-label" in a}
    today, yesterday = day_of(clock()), day_of(clock() - DAY_MS)
    assert {f"{today}: {mark}" for mark in ("1 pass", "0.01 USDC", score["composite"])} < set(marks)
    [seq] = entries_in(await visit(client, marks[f"{yesterday}: 300 ms"]))
    assert (await deployment.ledger.entry(seq)).event.samples[0].latency_us == 300_000

    assert "paid undelivered 4" in (analytics := await visit(client, "/analytics")).text
    assert (behind := "/ledger?outcome=paid_undelivered") in analytics.links
    assert len(entries_in(await visit(client, behind))) == 4
    assert len(entries_in(await visit(client, "/ledger", network=OFFER.network))) == 20
    assert "Purchases today 5 4 delivered" in (await visit(client, "/")).text


async def test_one_failure_is_no_finding_and_a_second_says_what_to_do(client, deployment, clock):
    async def fail():
        await deployment.ledger.append(probed(URL, clock(), [None], "fail", "tls"))
        clock.advance(HOUR_MS)
        return (await visit(client, page_of(URL))).text

    await deployment.ledger.append(listed(URL), PaymentRefused(URL, clock(), "input_unknown"))
    first, second = await fail(), await fail()
    assert ("WARN" in first, wording.AWAITING_RETRY in first) == (True, True)
    assert ("BLOCK" in second, wording.L0["tls"].fix in second) == (True, True)
    assert wording.REFUSALS["input_unknown"].fix in second


async def test_each_vantage_has_its_latency_and_one_that_is_cut_off_blames_nobody(
    client, deployment, clock
):
    await deployment.ledger.append(listed(URL), replace(probed(URL, clock()), vantage="oslo"))
    for _ in range(2):
        clock.advance(HOUR_MS)
        await deployment.ledger.append(probed(URL, clock(), [None], "fail", "timeout"))
    text = (await visit(client, page_of(URL))).text
    assert "main 2 0% – – oslo 3 100% 200 ms" in text
    assert (wording.REACHED_ELSEWHERE in text, "BLOCK" in text) == (True, False)


async def test_the_printed_commands_verify_an_entry_across_a_change_of_key(
    client, deployment, clock, tmp_path, monkeypatch
):
    day = await end_day(deployment, clock)
    await rotate_key(deployment, "log")
    await retire_key(deployment, "log")
    monkeypatch.chdir(tmp_path)
    for seq, said in ((1, f"Root of {day}"), (4, "This key took over in #3")):
        page, html = (
            await visit(client, f"/ledger/{seq}"),
            (await client.get(f"/ledger/{seq}")).text,
        )
        assert said in page.text
        printed = unescape(re.search('id="commands">(.*?)</pre>', html, re.DOTALL)[1])
        *downloads, (_, *verify) = map(shlex.split, printed.splitlines())
        for *_, file, url in downloads:
            (tmp_path / file).write_bytes((await client.get(url)).content)
        assert (await asyncio.to_thread(run, verify), verify[-1]) == (0, page.fields["key"])
        (tmp_path / "entry.json").write_text("{}")
        assert await asyncio.to_thread(run, verify) == 1


async def test_the_methodology_follows_the_constants(client, monkeypatch):
    for rule, name, value in (
        (quality, "GOLD_FROM", 87),
        (terms, "MIN_PURCHASES", 23),
        (terms, "CONFIRM_FAIL_AFTER_MS", 5 * HOUR_MS),
        (liveness, "LATENCY_POINTS", 33),
        (terms, "VALID_MS", 7 * HOUR_MS),
        (terms, "ALLOW_FROM", 77),
    ):
        monkeypatch.setattr(rule, name, value)
    text = (await visit(client, "/methodology")).text
    for said in ("from 87", "Under 23", "5 hours apart", "+ 33 ×", "for 7 hours", "ALLOW from 77"):
        assert said in text
    assert text.count("What it cannot measure") == 7


async def test_accuracy_shows_every_caveat_and_the_reference_every_route(client):
    text = (await visit(client, "/accuracy")).main
    caveats = (await client.get("/api/v1/accuracy")).json()["interpretation"].values()
    assert [caveat for caveat in caveats if wording.in_page_terms(caveat) not in text] == []
    assert re.findall(r"\b[a-z]+[A-Z]\w+|0 to 1|[Nn]ull", text) == []
    text = (await visit(client, "/docs/api")).text
    paths = (await client.get("/openapi.json")).json()["paths"]
    assert [path for path in paths if f" {path} " not in text] == []


async def test_the_chains_add_up_to_the_total(client, deployment, clock):
    polygon, test = (replace(OFFER, network=f"eip155:{n}") for n in (137, 84532))
    bare = "https://bare.test/x"
    await deployment.ledger.append(
        listed(URL, offers=(OFFER, polygon)),
        listed(URL + "/2", offers=(test,)),
        listed(bare, offers=()),
        *bought(URL, clock()),
        *bought(URL + "/2", clock(), offer=test),
    )
    for _ in range(2):
        clock.advance(HOUR_MS)
        await deployment.ledger.append(probed(bare, clock(), [None], "fail", "tls"))
    state = (await client.get("/api/v1/observatory/state")).json()
    chains, over = state["byChain"], state["chainSurplus"]
    assert sum(c["endpoints"]["listed"] for c in chains) - over["endpoints"]["listed"] == 3
    for verdict, n in state["l0"]["counts"].items():
        assert sum(c["l0"]["counts"][verdict] for c in chains) - over["l0"][verdict] == n
    assert sum(c["l1"]["delivered"] for c in chains) - over["testPurchases"]["delivered"] == 1
    text = (await visit(client, "/observatory/state")).text
    for row in ("No chain named 1 0 1 0", "several chains -1", "test money 0 0 0 0 -1", "All 3"):
        assert row in text
    assert await listed_by(client, network="none") == [page_of(bare)]


def test_a_chart_begins_at_its_data_and_shows_one_failure_in_a_thousand():
    days = {f"day {n}": {} for n in range(29)} | {"today": {"pass": 999, "fail": 1}}
    chart = charts.bars(days, ("pass", "fail"), str)
    [column] = chart.columns
    assert (len(chart.days), column.label) == (7, "today: 999 pass, 1 fail")
    assert [(b.top, b.height) for b in column.blocks] == [
        pytest.approx((3, 97)),
        pytest.approx((0, 3), abs=1e-6),
    ]
    month = charts.bars({day: {"pass": 1} for day in days}, ("pass",), str)
    assert (chart.pixels, month.pixels) == (None, 30 * 28)


async def test_a_page_past_the_end_does_not_deny_what_exists(client, deployment, clock):
    await deployment.ledger.append(listed(URL), *bought(URL, clock()))
    await end_day(deployment, clock)
    for path, said in {
        "/digests?before=2001-01-01": "No day was sealed before this date",
        "/operator-log?before=0": "No act is older than this",
        "/seller/seller.test?before=1": "None is older than this",
        "/ledger?before=0": "No entry before this point",
        page_of(URL) + "?before=1": "No purchase on this page",
        page_of(URL) + "/counted?before=1": "None of them is older",
    }.items():
        assert said in (await visit(client, path)).text


async def test_the_ledgers_form_keeps_the_outcome_and_the_chain(client):
    page = await visit(client, "/ledger", outcome="delivered", network=OFFER.network)
    assert page.fields["network"] == OFFER.network
    assert [o["value"] for o in page.all("option") if "selected" in o] == ["delivered"]


def test_the_operators_acts_are_event_types():
    assert EVENT_TYPES.keys() >= set(wording.OPERATOR_ACTS)


@pytest.mark.parametrize(
    ("share", "printed"),
    [(None, "–"), (0, "0%"), (1, "100%"), (0.916, "91.6%"), (1e-6, "<0.1%"), (0.99999, ">99.9%")],
)
def test_a_share_is_never_rounded_to_all_or_none(share, printed):
    assert formats.percent(share) == printed
