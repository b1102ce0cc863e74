import csv
import io
from collections import Counter
from xml.etree import ElementTree

from api.routes import purchase_export
from ledger.days import DAY_MS
from tests.api.scores.market import AVOID, GOLD, UNBOUGHT, YOUNG, encoded
from tests.purchases import bought

EXPORT = "/api/v1/observatory/export.csv"


async def test_a_badge_gives_the_tier_or_the_progress_toward_one(client, market, clock):
    async def said(url):
        response = await client.get(f"/badge/{encoded(url)}.svg")
        assert response.headers["Content-Type"].startswith("image/svg+xml")
        return ElementTree.fromstring(response.text).findtext("{*}title").removeprefix("probelog: ")

    standing = [await said(url) for url in (GOLD, AVOID, YOUNG, UNBOUGHT)]
    assert standing == ["gold", "avoid", "unrated 1/20", "unrated 0/20"]
    await market.ledger.append(*(e for _ in range(19) for e in bought(YOUNG, clock())))
    assert await said(YOUNG) == "unrated 1/3 days"
    assert (await client.get(f"/badge/{encoded('https://unknown.test/')}.svg")).status_code == 404


async def test_the_export_holds_every_purchase_once_whatever_its_age(client, clock, monkeypatch):
    monkeypatch.setattr(purchase_export, "ROWS_PER_READ", 10)
    clock.advance(400 * DAY_MS)
    response = await client.get(EXPORT)
    assert response.headers["Content-Type"].startswith("text/csv")
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert len({row["nonce"] for row in rows}) == len(rows) == 43
    assert Counter(row["outcome"] for row in rows) == {
        "delivered": 21, "paid_undelivered": 20, "inconclusive": 1, "pending": 1
    }  # fmt: skip
    assert rows[0].items() >= {"url": GOLD, "l2": "mismatch", "ground_truth": "0.99"}.items()
    assert (rows[-2]["url"], rows[-2]["counted"], rows[-2]["tx_hash"]) == (YOUNG, "false", "")


async def test_no_cell_is_a_formula_whichever_separator_the_reader_expects(client, market, clock):
    for error in ("=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a\n=1"):
        url = 'https://odd.test/;=1+1;"@A1,=2'
        await market.ledger.append(*bought(url, clock(), None, error=error, fault="seller"))
    text = (await client.get(EXPORT)).text
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert any("SUM" in cell for cell in cells)
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == []
