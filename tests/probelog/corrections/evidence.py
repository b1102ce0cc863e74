"""Ledgers with a mistake of ours in them, and the operator's commands run in this process."""

import asyncio
import json

from ledger.days import HOUR_MS
from probelog.cli import run
from probers.checking.templates import add_templates
from projections.answers.lookup import find_endpoint
from tests.deployments import listed
from tests.probers.checking.evaluating import evaluated, spec_of
from tests.purchases import bought


async def operate(deployment, capsys, *arguments):
    """The exit code, and the JSON document or the text that was printed."""
    code = await asyncio.to_thread(run, [*map(str, arguments), "--data", str(deployment.folder)])
    printed = capsys.readouterr()
    return code, json.loads(printed.out) if "--json" in arguments else printed.out + printed.err


async def expect(deployment, url, field, **file):
    schema = {"type": "object", "required": [field]}
    spec = spec_of(**{"url": url, "responseSchema": schema, **file})
    [added] = await add_templates(deployment.ledger, deployment.projections, [spec])
    return added.template


async def buy(deployment, template, body):
    """One real evaluation among a purchase's events. Returns their seqs."""
    now = deployment.ledger.clock()
    authorized, answered, settled = bought(template.url, now, l2=None, template=template.seq)
    step = (template.url, authorized.nonce, now)
    event, blobs = await evaluated(body, template=template, step=step)
    events = authorized, answered, event, settled
    return (await deployment.ledger.append(*events, blobs=blobs)).seqs


async def misjudge(deployment, clock, url, **file):
    """20 honest deliveries over 4 days, under a template that expects the wrong field."""
    await deployment.ledger.append(listed(url))
    template, purchases = await expect(deployment, url, "priceUsd", **file), []
    for number in range(20):
        purchases.append(await buy(deployment, template, {"usd": 2000 + number}))
        clock.advance(4 * HOUR_MS)
    return template, purchases


async def scores(deployment, url):
    async with deployment.projections.current() as view:
        return (await find_endpoint(view, url)).quality(view.as_of)
