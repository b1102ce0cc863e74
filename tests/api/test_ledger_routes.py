import asyncio

import httpx
import pytest

from api.routes import events
from ledger.blobs import Blob
from ledger.checkpoints import InclusionProof
from ledger.events.core import BlobRedacted
from projections.rules.urls import endpoint_id
from tests.api.clients import served
from tests.api.ledgers import end_day
from tests.deployments import listed, probed

A, B = "https://a.test/é", "https://b.test/x"
STREAM = {"Accept": "text/event-stream"}


@pytest.fixture(autouse=True)
async def evidence(deployment, clock):
    await deployment.ledger.append(listed(A), listed(B), probed(A, clock()), probed(B, clock()))


async def test_entries_are_served_as_they_are_stored(client, deployment):
    stored = await deployment.ledger.pick_raw(range(6))
    assert (await client.get("/api/v1/events/2")).content == stored[2]
    assert b",".join(stored) in (await client.get("/api/v1/events")).content
    history = await client.get(f"/api/v1/endpoints/{endpoint_id(A)}/history")
    assert stored[4] + b"," + stored[2] in history.content
    assert (await client.get("/api/v1/events/6")).status_code == 404


@pytest.mark.parametrize(
    ("query", "seqs"),
    [
        ({"after": 3}, [4, 5]),
        ({"type": "endpoint.probed, ledger.created"}, [0, 4, 5]),
        ({"endpoint": A}, [2, 4]),
        ({"endpoint": endpoint_id(B), "type": "endpoint.probed"}, [5]),
        ({"endpoint": B, "after": 2**53 - 1}, []),
    ],
)
async def test_filters_hold_across_pages(client, query, seqs):
    found, cursor = [], ""
    while cursor is not None:
        page = await client.get("/api/v1/events", params={**query, "limit": 1, "cursor": cursor})
        found += [entry["seq"] for entry in page.json()["events"]]
        cursor = page.json()["nextCursor"]
    assert found == seqs


async def test_a_proof_verifies_against_today_or_a_sealed_day(client, deployment, clock):
    day, verifier = await end_day(deployment, clock), deployment.notary.signer.verifier
    entry = (await client.get("/api/v1/events/3")).content
    for query, size in (("", 7), (f"?day={day}", 6)):
        proof = InclusionProof.parse((await client.get(f"/api/v1/events/3/proof{query}")).text)
        assert proof.verify(entry, verifier).size == size
    assert (await client.get(f"/api/v1/events/6/proof?day={day}")).status_code == 400
    assert (await client.get("/api/v1/events/3/proof?day=2001-02-31")).status_code == 404


async def test_a_blob_is_inert_a_private_one_unknown_and_an_erased_one_gone(client, deployment):
    public, private = Blob.of(b"<script>"), Blob.of(b"bought", private=True)
    await deployment.ledger.append(listed(A), blobs=[public, private])
    response = await client.get(f"/api/v1/blobs/{public.digest}")
    assert response.content == b"<script>"
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["Content-Disposition"].startswith("attachment")
    hidden, unknown = [await client.get(f"/api/v1/blobs/{d}") for d in (private.digest, "0" * 64)]
    assert (hidden.status_code, hidden.content) == (404, unknown.content)
    await deployment.ledger.append(BlobRedacted(public.digest, "asked"))
    assert (await client.get(f"/api/v1/blobs/{public.digest}")).status_code == 410


async def test_a_stream_resumes_follows_and_frees_its_place(deployment, monkeypatch):
    monkeypatch.setattr(events, "MAX_STREAMS", 1)
    async with served(deployment) as url, httpx.AsyncClient(base_url=url, timeout=60) as client:
        resuming = {**STREAM, "Last-Event-ID": "4"}
        async with client.stream("GET", "/api/v1/events?after=0", headers=resuming) as stream:
            lines = (line async for line in stream.aiter_lines() if line[:3] in ("id:", "dat"))
            assert [await anext(lines), await anext(lines)][0] == "id: 5"
            await deployment.ledger.append(listed(B))
            [stored] = await deployment.ledger.pick_raw([6])
            assert [await anext(lines), await anext(lines)] == ["id: 6", f"data: {stored.decode()}"]
            assert (await client.head("/api/v1/events", headers=STREAM)).status_code == 429
        async with asyncio.timeout(60):
            for _ in range(2):  # a HEAD gives its place back too
                while (await client.head("/api/v1/events", headers=STREAM)).status_code != 200:
                    await asyncio.sleep(0.7)
