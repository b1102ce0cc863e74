"""Every documented GET, with good and bad input, against the document's own schemas."""

import jsonschema_rs
import msgspec
import pytest

from ledger.blobs import Blob
from projections.rules.urls import endpoint_id
from tests.api.clients import NO_LIMIT, api_client
from tests.api.ledgers import end_day
from tests.deployments import listed, new_deployment, probed

URL, BLOB = "https://seller.test/search", Blob.of(b"listing")
GOOD = {"id": endpoint_id(URL), "seq": "2", "digest": BLOB.digest, "file": "checkpoint"}
BAD = ["%00", "%ff", "%ed%a0%80", "-2", "9" * 19, "9" * 5000, "1e999", "'%25_", "1%0A", "http://["]
OURS = {"Endpoints", "Rankings", "Ledger", "Health"}


@pytest.fixture
async def client(tmp_path, clock):
    async with new_deployment(tmp_path / "open", NO_LIMIT, clock=clock) as deployment:
        events = [listed(URL), probed(URL, clock()), listed(f"{URL}/new")]
        await deployment.ledger.append(*events, blobs=[BLOB])
        await end_day(deployment, clock)
        await deployment.projections.catch_up()
        async with api_client(deployment, catch_up=False) as opened:
            yield opened


def check(document, operation, response):
    declared = operation["responses"][str(response.status_code)]["content"]
    media_type = response.headers["Content-Type"].partition(";")[0]
    schema = declared[media_type]["schema"]
    if media_type == "application/json":
        jsonschema_rs.validate({**schema, "components": document["components"]}, response.json())


async def test_responses_match_the_document_and_no_input_is_a_server_error(client):
    document = (await client.get("/openapi.json")).json()
    assert document["openapi"].startswith("3.1")
    assert msgspec.yaml.decode((await client.get("/openapi.yaml")).content) == document
    checked = 0
    for path, item in document["paths"].items():
        operation = item.get("get", {})
        parameters = operation.get("parameters", [])
        in_path = {p["name"] for p in parameters if p["in"] == "path"}
        if not OURS & set(operation.get("tags", [])) or in_path - GOOD.keys():
            continue
        check(document, operation, good := await client.get(path.format(**GOOD)))
        checked += good.status_code == 200
        for name, bad in [(p["name"], bad) for p in parameters for bad in BAD]:
            query = "" if name in in_path else f"?{name}={bad}"
            response = await client.get(path.format(**{**GOOD, name: bad}) + query)
            assert response.status_code < 500, (path, name, bad)
            check(document, operation, response)
    assert checked >= 18
