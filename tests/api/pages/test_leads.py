"""Pages lead on: their commands run, and disputes and corrections link to each other."""

import asyncio
import re
import shlex
from html import unescape
from itertools import pairwise

from msgspec.structs import replace

from probelog.cli import run
from tests.api.clients import served
from tests.api.ledgers import end_day
from tests.api.pages.reading import crawl, page_of, submit, visit
from tests.api.pages.test_forms import ANN, DISPUTE, URL, signed_form
from tests.deployments import OFFER, listed
from tests.probelog.corrections.evidence import operate
from tests.purchases import bought


async def test_every_printed_request_works_and_each_command_says_where_to_get_it(
    client, deployment, clock
):
    await deployment.ledger.append(listed(URL))
    await end_day(deployment, clock)
    pages = {path: (await client.get(path)).text for path in await crawl(client)}
    pages["signed up"] = (await client.post("/signup")).text
    sent = []
    for path, html in pages.items():
        for block in re.findall("<pre.*?>(.*?)</pre>", html, re.DOTALL):
            for line in unescape(block).replace("\\\n", "").splitlines():
                if line.startswith(("curl ", "probelog ")):
                    assert "$" not in line, path
                if line.startswith("curl "):
                    sent.append(await curl(client, *shlex.split(line)))
        for image in re.findall(r"\[!\[Probelog\]\((.*?)\)", html):
            sent.append(await client.get(image))
    assert [response.url for response in sent if response.status_code != 200] == []
    assert {"/api/v1/keys", "/api/v1/decision"} < {response.url.path for response in sent}
    for path in (page_of(URL), "/ledger/0", "/digests"):
        assert "Get <code>probelog" in pages[path]
    assert "It is not on PyPI" in pages["/faq"]


async def test_the_printed_audit_runs(client, deployment):
    [printed] = re.findall("<pre.*?>(.*?)</pre>", (await client.get("/digests")).text, re.DOTALL)
    async with served(deployment) as url:
        line = unescape(printed).replace("\\\n", "").replace("http://localhost", url)
        assert await asyncio.to_thread(run, shlex.split(line)[1:]) == 0


async def curl(client, *words):
    def after(*flags):
        return [value for flag, value in pairwise(words) if flag in flags]

    [url] = [word for word in words if word.startswith("http")]
    params = [pair.split("=", 1) for pair in after("-d", "--data-urlencode")]
    headers = [header.split(": ") for header in after("-H")]
    return await client.get(url, params=dict(params) or None, headers=headers)


async def test_a_dispute_leads_to_its_correction_and_that_to_the_entries(
    client, deployment, clock, capsys
):
    offer, other = replace(OFFER, pay_to=ANN.address), "https://other.test/x"
    await deployment.ledger.append(listed(URL, offers=(offer,)), listed(other))
    await deployment.ledger.append(*bought(URL, clock(), offer=offer))
    seqs = [
        (await deployment.ledger.append(*bought(url, clock(), 500, offer=offer))).seqs[0]
        for url in (other, URL)
    ]
    dispute = await deployment.ledger.size()
    await submit(client, "/dispute", **await signed_form(client, "/dispute", ANN, **DISPUTE))
    for seq in seqs:
        await operate(deployment, capsys, "correct", "--retract", seq, "--reason", "Ours.", "--yes")
    clock.now = (await deployment.ledger.entry(await deployment.ledger.size() - 1)).at
    links = (await visit(client, f"/dispute/{dispute}")).links
    assert [link for link in links if "#c" in link] == ["/corrections?cursor=3#c2"]

    page = await visit(client, "/corrections")
    assert {f"/ledger/{seq}" for seq in seqs} < set(page.links)
    assert "Fits the schema 50% 100%" in page.text
    assert re.findall(r"\b[a-z]+[A-Z]\w+", page.main) == []
    assert "See 2 corrections" in (await visit(client, "/corrections", cursor=1)).text
