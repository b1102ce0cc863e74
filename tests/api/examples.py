"""A request that succeeds for each operation, so that fuzzing starts from real data."""

import base64
import json
from urllib.parse import parse_qs, urlsplit

import httpx
from eth_account import Account

from ledger.events.catalog import EndpointListed
from projections.answers.resources import resource_id
from projections.rules.urls import endpoint_id
from sandbox.chain import usdc
from sandbox.market.cast import TRUETICK
from sandbox.terms import Terms
from tests.api.accountability.scenes import signed

V1 = "/api/v1"


async def examples_for(deployment, stage, client):
    """Parameters by name, and by path where a name has several meanings; and bodies by path."""
    pasts, url = stage.economy.pasts, stage.shops["honest"].url
    wallet, agent = pasts.veteran.address, str(pasts.reputable_agent.id)

    async def post(path, body):
        await deployment.projections.catch_up()
        return (await client.post(path, json=body)).raise_for_status().json()

    paid = usdc.pay(stage.economy.chain, pasts.veteran, pasts.rich_payee.address, 10_000)
    claim = {"wallet": wallet, "name": "Veteran"}
    agent_claim = {"agentId": agent, "name": "Tidewatch"}
    owner = pasts.reputable_agent.owner
    # Nothing is delivered while the webhooks job is off.
    hook = {"url": "https://hooks.test/in", "events": ["list.changed"]}
    bodies = {
        f"{V1}/decisions": {"url": url, "accepts": [Terms(url).offer()], "listings": True},
        f"{V1}/signup": {"name": "Ann", "email": "ann@example.test"},
        f"{V1}/lists": {"wallet": pasts.burner.address, "list": "block", "note": "New."},
        f"{V1}/watchlist": {"targetType": "endpoint", "target": url},
        f"{V1}/webhooks": hook,
        f"{V1}/webhooks/{{id}}/resend": {},
        f"{V1}/events/{{seq}}/outcome": {"outcomeType": "other", "notes": "Fine."},
        f"{V1}/payments/x402": {"wallet": wallet, "txHash": paid.hash, "amount": "10000"},
        f"{V1}/payees/verify": await signed(client, f"{V1}/payees/verify", pasts.veteran, **claim),
        f"{V1}/agents/verify": await signed(client, f"{V1}/agents/verify", owner, **agent_claim),
        f"{V1}/scores/batch": {"agents": [{"agentId": agent}, {"wallet": wallet}, {}]},
        f"{V1}/disputes": {"reason": "It works for us.", "url": url, "contact": "Ann"},
        f"{V1}/submissions": {"url": url},
        "/route": {"capability": "search", "max_price": "9000", "payer_address": wallet},
    }
    route = await post("/route", bodies["/route"])
    bodies["/route/receipt"] = {"route_id": route["route_id"], "publish": True}
    await _pay(stage, pasts.veteran, route)
    await post("/route/receipt", bodies["/route/receipt"])

    complaint = {"wallet": TRUETICK.address, "url": stage.shops["right_price"].url, "reason": "No."}
    dispute = await post(
        f"{V1}/disputes", await signed(client, f"{V1}/disputes/message", TRUETICK, **complaint)
    )
    sample = {"wallet": TRUETICK.address, "url": complaint["url"]}
    bodies[f"{V1}/samples"] = await signed(client, f"{V1}/samples/message", TRUETICK, **sample)
    submitted = await post(f"{V1}/submissions", {"url": url})
    [token] = parse_qs(urlsplit(dispute["responsesUrl"]).query)["token"]
    verdict = (await client.get(f"{V1}/agents/{agent}/score")).json()["trustEventId"]
    listing = await anext(deployment.ledger.entries(0, types=[EndpointListed]))
    by_name = {
        **dict.fromkeys(("address", "wallet"), wallet),
        **dict.fromkeys(("url", "service", "services"), url),
        **dict.fromkeys(("agent", "agentId"), agent),
        "name": "Veteran",
        "reason": "No.",
        "token": token,
        "seq": 2,
        "digest": listing.event.raw,
    }
    by_path = {
        f"{V1}/agents/{{agent}}/score": {"wallet": owner.address},
        f"{V1}/agents/{{id}}": {"id": agent},
        f"{V1}/endpoints/": {"id": endpoint_id(url)},
        f"{V1}/events/{{seq}}/outcome": {"seq": verdict},
        f"{V1}/disputes/": {"id": dispute["id"], **complaint, "agentId": None},
        "/api/badge/{": {"file": f"{wallet}.svg"},
        "/api/badge/agent": {"file": f"{agent}.svg"},
        "/badge/": {"url": f"{url}.svg"},
        f"{V1}/sellers/": {"host": urlsplit(url).hostname},
        f"{V1}/resolve": {"q": url},
        f"{V1}/resources/": {"id": resource_id("GET", url)},
        f"{V1}/samples/": sample,
        f"{V1}/submissions/": {"id": submitted["id"]},
        f"{V1}/consistency": {"from": 1, "to": 2},
        "/log/": {"file": "checkpoint"},
        "/receipts/": {"id": route["route_id"]},
    }
    for kind in ("lists", "watchlist", "webhooks"):
        made = await post(path := f"{V1}/{kind}", bodies[path])
        by_path[f"{path}/"] = {"id": made["id"]}
    kept = {"id": (await post(f"{V1}/webhooks", hook))["id"]}  # the other is deleted
    by_path[f"{V1}/webhooks/{{id}}/"] = kept
    return by_name, by_path, bodies


async def _pay(stage, payer, route):
    signature = Account.sign_typed_data(payer.key, full_message=route["typed_data"]).signature
    route["payment"]["payload"]["signature"] = signature.to_0x_hex()
    headers = {route["payment_header"]: base64.b64encode(json.dumps(route["payment"]).encode())}
    http = httpx.AsyncClient(transport=stage.world.transport, timeout=60)
    # The router may choose the flaky seller, which takes the money even when it fails.
    await http.get(route["request"]["url"], headers=headers)


def add_examples(document, by_name, by_path, bodies):
    for path, item in document["paths"].items():
        values = dict(by_name)
        for prefix in filter(path.startswith, by_path):
            values |= by_path[prefix]
        for operation in item.values():
            for parameter in operation.get("parameters", ()):
                if (value := values.get(parameter["name"])) is not None:
                    parameter["example"] = value
            if "requestBody" in operation:
                operation["requestBody"]["content"]["application/json"]["example"] = bodies[path]
