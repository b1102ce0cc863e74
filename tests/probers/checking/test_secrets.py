import html
import json
from urllib.parse import quote, quote_plus

import pytest
from structlog.testing import capture_logs

from probers.checking.requests import SecretUnavailable, make_request, mask_secrets
from probers.checking.settings import JudgeSettings
from probers.checking.templates import add_templates
from tests.probers.checking.evaluating import (
    URL,
    answered,
    chat_reply,
    evaluated,
    replying,
    service,
    spec_of,
    v1,
)

CORE = "Zq81Xv27"
SECRET = f'{CORE}/+ &"='
SPEC = spec_of(
    method="POST", url=URL + "?k=${KEY}", headers={"Authorization": "${KEY}"}, body={"k": "${KEY}"}
)


def test_a_secret_is_escaped_for_the_place_where_it_is_sent():
    request = make_request(SPEC, {"KEY": SECRET})
    assert request.url == f"{URL}?k={quote(SECRET, safe='')}"
    assert request.headers["Authorization"] == json.loads(request.body)["k"] == SECRET
    assert CORE not in repr(request)


@pytest.mark.parametrize("value", ["", "short", "two lines\nof text"])
def test_a_secret_that_could_not_be_sent_or_masked_is_refused(value):
    with pytest.raises(SecretUnavailable, match="needs KEY"):
        make_request(SPEC, {"KEY": value})


@pytest.mark.parametrize(
    "echo",
    [
        SECRET,
        quote(SECRET),
        quote(quote(SECRET)),
        quote_plus(SECRET).lower(),
        html.escape(SECRET),
        json.dumps(SECRET)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    ],
)
def test_an_echo_is_masked_however_it_is_escaped(echo):
    masked = mask_secrets(f"<{echo}>".encode(), SPEC, {"KEY": SECRET})
    assert masked == f"<{'x' * len(SECRET)}>".encode()


async def test_a_secret_reaches_no_event_blob_log_or_judge(deployment, monkeypatch):
    monkeypatch.setenv("KEY", CORE)
    echoed = v1({"key": {"type": "string", "pattern": "^Z"}}, description=f"/price?k={CORE}")
    answer = answered({"key": CORE}, f"application/{CORE}+json")
    async with (
        service(replying({"error": CORE}, 401)) as (reference, asked),
        service(replying(chat_reply("1"))) as (judge, judged),
    ):
        truth = {"path": "a", "refUrl": reference + "/?k=${KEY}", "refPath": "a", "tolerancePct": 1}
        spec = spec_of(url=URL + "?k=${KEY}", groundTruth=truth)
        with capture_logs() as logs:
            [added] = await add_templates(deployment.ledger, deployment.projections, [spec])
            settings = JudgeSettings(url=judge, model="small")
            event, blobs = await evaluated(
                answer, terms=echoed, template=added.template, settings=settings
            )
    seqs = range((await deployment.ledger.append(event, blobs=blobs)).seq + 1)
    assert asked[0][0].query["k"] == CORE
    assert event.declared.verdict == "conform"  # our mask is not the seller's mismatch
    assert (len(blobs), len(logs)) == (3, 1)
    kept = [*await deployment.ledger.pick_raw(seqs), *(blob.content for blob in blobs)]
    everything = b"".join([*kept, repr(logs).encode(), judged[0][1]])
    assert CORE.lower().encode() not in everything.lower()
