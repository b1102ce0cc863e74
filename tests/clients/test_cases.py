"""Runs clients/cases.json, which every client's guard must pass. Its README gives the format."""

import json
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
import time_machine
from nacl.signing import SigningKey
from pydantic.alias_generators import to_snake

from ledger.scorecards import public_key_of
from probelog_client import PaymentDenied, Policy, Probelog, SpendGuard

FILE = json.loads((Path(__file__).parents[2] / "clients" / "cases.json").read_text())
KEYS = {name: SigningKey(bytes.fromhex(seed)) for name, seed in FILE["seeds"].items()}


def named(offers):
    return [FILE["offers"][name] for name in offers]


def written(terms, encoded=False):
    terms = {"x402Version": 2, "accepts": terms} if isinstance(terms, list) else terms
    if "text" in terms:
        text, encoded = "".join(part * n for part, n in terms["text"]), terms.get("base64")
    else:
        text = json.dumps(terms | {"accepts": named(terms["accepts"])})
    return b64encode(text.encode()) if encoded else text.encode()


def answered(request, answer):
    assert (request.method, request.url.path) == ("POST", "/api/v1/decisions")
    assert "secret" not in str((request.url, request.headers, request.content))
    asked, url = json.loads(request.content), answer["url"]
    assert (asked["url"], asked["listings"]) == (url, True)
    assert asked["accepts"] == answer.get("sent", asked["accepts"])
    if "fails" in answer:
        raise httpx.ReadTimeout("")
    if "status" in answer:
        return httpx.Response(answer["status"], text=answer.get("text") or json.dumps(answer))

    def signed(fields):
        expiry = datetime.now(UTC) + timedelta(seconds=fields.get("expiresIn", 300))
        payload = json.dumps({"url": url, "expires_at": expiry.isoformat()} | fields)
        signers = filter(None, (answer.get("signer", "pinned"), answer.get("cosigner")))
        first, *more = (
            b64encode(KEYS[s].sign(payload.encode()).signature).decode() for s in signers
        )
        signature = {"signed_payload": payload, "signature": first, "cosignatures": more}
        return signature | answer.get("beside", {})

    def decision(fields, offer):
        method = offer.pop("extra", {}).get("assetTransferMethod")
        quote = offer | ({"transferMethod": method} if method else {})
        usual = {"kind": "decision", "service": url, "tier": "gold", "evidence": []}
        return signed(usual | {"quote": quote, "ledger_size": 1} | fields)

    listings = {"kind": "listings", "listings": [url], "complete": True}
    body = {
        "decisions": list(map(decision, answer["decisions"], asked["accepts"])),
        "listings": signed(listings | answer.get("listings", {})),
        "explanations": answer.get("explanations", {}),
        "alternative": decision(answer["alternative"], {}) if "alternative" in answer else None,
    }
    return httpx.Response(200, json=body)


def offers_left(guard, url, step):
    if step.get("check"):
        guard.check(url, named(step["header"]))
        return {}
    headers = {"payment-required": written(step["header"], True)} if "header" in step else {}
    body = written(step["body"]) if "body" in step else b""
    seller = httpx.MockTransport(lambda _: httpx.Response(402, headers=headers, content=body))
    request = httpx.Request("GET", url, headers={"x-payment": "x"} if step.get("paid") else {})
    got = guard.transport(seller).handle_request(request)
    left = {"header": b64decode(got.headers.get("payment-required", "")), "body": got.content}
    if "body" not in step["result"]:
        assert left.pop("body") == body
    assert all(text.count(b'"accepts"') < 2 for text in left.values())
    return {part: json.loads(text)["accepts"] for part, text in left.items() if text}


@pytest.mark.parametrize("case", FILE["cases"], ids=lambda case: case["name"])
def test_the_guard_does_what_the_case_says(case):
    waiting = []
    http = httpx.Client(transport=httpx.MockTransport(lambda r: answered(r, waiting.pop(0))))
    oracle = Probelog("https://oracle.test", key=public_key_of(KEYS["pinned"]), http=http)
    policy = Policy(**{to_snake(name): value for name, value in case.get("policy", {}).items()})
    guard = SpendGuard(oracle, policy)
    for step in case["steps"]:
        url, result = step.get("url", FILE["url"]), step["result"]
        waiting += [{"url": url} | answer for answer in step["oracle"]]
        now = datetime.fromisoformat(FILE["now"]) + timedelta(seconds=step.get("at", 0))
        with time_machine.travel(now, tick=False):
            if "denied" in result:
                with pytest.raises(PaymentDenied, match=result.get("says")) as caught:
                    offers_left(guard, url, step)
                expected = result["denied"], result.get("reasons", []), result.get("alternative")
                denied = caught.value
                assert (denied.code, list(denied.reasons), denied.alternative) == expected, step
            else:
                expected = {part: named(names) for part, names in result.items()}
                assert offers_left(guard, url, step) == expected, step
        assert waiting == [], step
