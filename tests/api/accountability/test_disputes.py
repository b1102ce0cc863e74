import asyncio

from msgspec.structs import replace

from ledger.blobs import Blob
from ledger.days import DAY_MS, MINUTE_MS
from ledger.events.claims import DisputeOpened
from ledger.events.core import HostExcluded
from probelog.cli import run
from probelog.jobs.disputes import measure_disputes
from projections.rules.urls import host_of
from sandbox.chain import identities, usdc
from sandbox.chain.wallet import Wallet
from sandbox.market.cast import paid_cast
from tests.api.accountability.scenes import ledger_text, redact_everything, refusal, signed
from tests.api.clients import NO_LIMIT, api_client
from tests.deployments import OFFER, listed, new_deployment
from tests.purchases import bought

DISPUTES = "/api/v1/disputes"
URL = "https://shop.example/data"
SELLER, OTHER = Wallet("seller"), Wallet("other")
OWN = replace(OFFER, pay_to=SELLER.address)


async def dispute(client, signer=SELLER, **fields):
    fields = {"wallet": signer.address, "reason": "It works.\nTry again.", **fields}
    return await signed(client, f"{DISPUTES}/message", signer, **fields)


async def disputes(capsys, deployment, *arguments):
    code = await asyncio.to_thread(run, ["disputes", *arguments, "--data", str(deployment.folder)])
    printed = capsys.readouterr()
    return code, printed.out + printed.err


async def test_unsigned_disputes_wait_in_a_bounded_private_queue(tmp_path, capsys):
    settings = NO_LIMIT + "[keyless]\nwaiting_disputes = 3\n"
    async with new_deployment(tmp_path, settings) as opened, api_client(opened) as client:
        body = {
            "wallet": SELLER.address,
            "reason": "Wrong.\n\nAbout: x",
            "contact": "s@shop.example",
        }
        size = await opened.ledger.size()
        sent = await asyncio.gather(*(client.post(DISPUTES, json=body) for _ in range(5)))
        assert sorted(map(refusal, sent)) == [(201, None)] * 3 + [(429, "queue_full")] * 2
        first = next(response.json() for response in sent if response.is_success)
        _, shown = await disputes(capsys, opened)
        assert shown.count("s@shop.example") == shown.count("  > About: x") == 3
        assert (await disputes(capsys, opened, "answer", first["id"].upper(), "We agree."))[0] == 0
        status = await client.get(first["statusUrl"])
        assert (status.json()["status"], status.json()["answer"]) == ("answered", "We agree.")
        assert "shop.example" not in status.text
        assert (await client.post(DISPUTES, json=body)).status_code == 201
        assert (await disputes(capsys, opened, "discard", "nothing"))[0] == 2
        assert await disputes(capsys, opened, "discard", "--all") == (0, "Discarded: 3.\n")
        assert (await client.get(first["statusUrl"])).status_code == 200
        assert (await disputes(capsys, opened, "answer", "1", "To whom?"))[0] == 2
        assert await opened.ledger.size() == size


async def test_only_the_wallet_concerned_reaches_the_ledger_and_only_once(
    client, deployment, clock
):
    await deployment.ledger.append(listed(URL, offers=(OWN,)))
    size, body = await deployment.ledger.size(), await dispute(client, url=URL)
    for wrong, expected in (
        (await dispute(client, OTHER, url=URL), (403, "wallet_not_concerned")),
        (await dispute(client, OTHER), (404, "not_found")),
        (await dispute(client, OTHER, agentId="3"), (404, "not_found")),
        (await dispute(client, OTHER, url=URL, wallet=SELLER.address), (401, "invalid_signature")),
        (body | {"reason": "Something else."}, (401, "invalid_signature")),
        (body | {"url": "https://unknown.example/"}, (404, "not_found")),
    ):
        assert refusal(await client.post(DISPUTES, json=wrong)) == expected
    assert await deployment.ledger.size() == size
    as_a_form = {"wallet": SELLER.address.upper(), "reason": "It works.\r\nTry again.\r\n"}
    assert (await client.post(DISPUTES, json=body | as_a_form)).json()["id"] == str(size)
    assert refusal(await client.post(DISPUTES, json=body)) == (409, "signature_replayed")
    clock.advance(11 * MINUTE_MS)
    assert refusal(await client.post(DISPUTES, json=body)) == (401, "signature_expired")


async def test_signed_disputes_are_bounded_over_all_wallets(tmp_path):
    settings = NO_LIMIT + "[keyless]\nsigned_disputes_per_hour = 1\n"
    async with new_deployment(tmp_path, settings) as opened, api_client(opened) as client:
        await opened.ledger.append(listed(URL, offers=(OWN, replace(OFFER, pay_to=OTHER.address))))
        sent = [
            await client.post(DISPUTES, json=await dispute(client, w, url=URL))
            for w in (SELLER, OTHER)
        ]
        assert list(map(refusal, sent)) == [(201, None), (429, "rate_limited")]


async def test_a_malformed_dispute_names_its_field(client):
    good = {"wallet": SELLER.address, "reason": "Wrong."}
    for field, change in (
        ("reason", {"reason": " "}),
        ("reason", {"reason": "x" * 2001}),
        ("reason", {"reason": "\x1b[2J"}),
        ("wallet", {"wallet": "seller"}),
        ("url", {"wallet": None}),
        ("url", {"url": "ftp://a.example"}),
        ("url", {"url": URL, "agentId": 1}),
        ("agentId", {"agentId": -1}),
        ("contact", {"contact": "a\nb"}),
        ("issued", {"signature": "0x00"}),
        ("wallet", {"signature": "0x00", "agentId": 0, "wallet": None}),
    ):
        response = await client.post(DISPUTES, json=good | change)
        assert (response.status_code, response.json()["reason"].split(":")[0]) == (400, field)


async def test_a_seller_downloads_its_own_failing_responses_and_no_others(
    client, deployment, clock
):
    names = ("error", "misshapen", "fine", "earlier payee", "elsewhere")
    error, misshapen, fine, earlier, elsewhere = blobs = [
        Blob.of(n.encode(), private=True) for n in names
    ]
    await deployment.ledger.append(
        listed(URL, offers=(OWN,)),
        *bought(URL, clock(), 500, offer=OWN, body=error.digest),
        *bought(URL, clock(), l2="mismatch", offer=OWN, body=misshapen.digest),
        *bought(URL, clock(), offer=OWN, body=fine.digest),
        *bought(URL, clock(), 500, body=earlier.digest),
        *bought(URL + "2", clock(), 500, offer=OWN, body=elsewhere.digest),
        blobs=blobs,
    )
    first = (await client.post(DISPUTES, json=await dispute(client, url=URL))).json()
    path, token = first["responsesUrl"].split("?token=")
    rows = (await client.get(first["responsesUrl"])).json()["responses"]
    downloads = [await client.get(row["downloadUrl"]) for row in rows]
    assert [download.text for download in downloads] == ["misshapen", "error"]
    assert downloads[0].headers["cache-control"] == "no-store"
    for blob in (fine, earlier, elsewhere):
        assert (await client.get(f"{path}/{blob.digest}?token={token}")).status_code == 404
    clock.advance(1)
    second = (await client.post(DISPUTES, json=await dispute(client, url=URL))).json()
    for wrong in ("é", second["responsesUrl"].split("=")[1]):
        assert refusal(await client.get(f"{path}?token={wrong}")) == (401, "invalid_token")
    assert token not in (await client.get(first["statusUrl"])).text + await ledger_text(deployment)
    await redact_everything(deployment)
    assert refusal(await client.get(rows[0]["downloadUrl"])) == (410, "redacted")
    clock.advance(31 * DAY_MS)
    assert refusal(await client.get(first["responsesUrl"])) == (401, "invalid_token")


async def test_a_signed_dispute_is_measured_anew_once_and_answered_in_public(scene, capsys):
    client, deployment, shop = scene.client, scene.deployment, paid_cast()["honest"]
    shop.paywall.pay_to(SELLER.address)
    await scene.stock([shop])
    [url] = [row["url"] for row in (await client.get("/api/v1/endpoints")).json()["endpoints"]]
    agent = identities.register_agent(scene.chain, SELLER)
    stale = [(await scene.score(*s)).seq for s in (("payee", SELLER.address), ("agent", agent))]
    usdc.mint(scene.chain, SELLER.address, usdc.ONE_USDC)
    refused = await client.post(DISPUTES, json=await dispute(client, OTHER, agentId=agent))
    assert refusal(refused) == (403, "wallet_not_concerned")
    opened = []
    for about in ({"url": url}, {}, {"agentId": agent}):
        body = await dispute(client, **about) | {"contact": "s@private.example"}
        opened.append((await client.post(DISPUTES, json=body)).json())
    assert [await measure_disputes(deployment) for _ in range(2)] == [3, 0]
    found = []
    for one in opened:
        [seq] = (await client.get(one["statusUrl"])).json()["measurements"]
        assert seq > int(one["id"]) > max(stale)
        found.append((await client.get(f"/api/v1/events/{seq}")).json()["event"])
    assert found[0]["l0"]["verdict"] == "pass"
    assert [event["subject"]["kind"] for event in found[1:]] == ["payee", "agent"]

    assert "s@private.example" in (await disputes(capsys, deployment))[1]
    await disputes(
        capsys, deployment, "answer", opened[0]["id"], "You are right.", "--finding", "upheld"
    )
    status = (await client.get(opened[0]["statusUrl"])).json()
    assert (status["finding"], status["answer"]) == ("upheld", "You are right.")
    assert url not in (await disputes(capsys, deployment))[1]
    text = await ledger_text(deployment)
    assert not any(words in text for words in ("It works", "You are right", "private.example"))
    [statement, *_] = [event.statement for event in await scene.events(DisputeOpened)]
    assert "private.example" not in (await client.get(f"/api/v1/blobs/{statement}")).text
    await redact_everything(deployment)
    assert (await client.get(opened[0]["statusUrl"])).json() == status | {
        "reason": None,
        "answer": None,
    }

    await deployment.ledger.append(HostExcluded(host_of(url), "The owner asked."))
    excluded = (await client.post(DISPUTES, json=await dispute(client, url=url))).json()
    assert await measure_disputes(deployment) == 0  # an endpoint is probed so once a day
    await scene.pass_days(1)
    assert await measure_disputes(deployment) == 1
    assert (await client.get(excluded["statusUrl"])).json()["measurements"] == []
