"""Cases 19, 23 and 24: several buyers, misbehaving sellers, and SIGKILL at every step."""

import asyncio
import base64
import hashlib
import json
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from functools import partial

import pytest
import time_machine

from ledger.days import day_of
from ledger.events.payments import PaymentAuthorized, PaymentExpired, PaymentSettled
from projections.rules.windows import next_window
from sandbox.market import conduct
from sandbox.market.cases import GOODS
from tests.markets import DAY_S, LONG_DOLLAR, audit_payments, honest_shop, open_market
from tests.probers.buying import buyer_process
from tests.solana_markets import open_solana_market

BUDGET = 12_000
SELLERS = """honest settles_then_402 settles_then_500 settles_later made_up_receipt borrowed_receipt
    never_settles rotating_payto""".split()  # noqa: SIM905


def nonce_in(payload):
    if "authorization" in payload:
        return payload["authorization"]["nonce"]
    our_signature = base64.b64decode(payload["transaction"])[65:129]
    return f"0x{hashlib.sha256(our_signature).hexdigest()}"


@pytest.mark.long
@pytest.mark.parametrize("on", [None, LONG_DOLLAR, "solana"], ids=["base", "18 decimals", "solana"])
async def test_no_cent_goes_unrecorded_whenever_a_buyer_is_killed(tmp_path, on):
    draw, forks = random.Random(3), multiprocessing.get_context("forkserver")
    slow = ["x402.mechanisms.evm.exact", "probers.solana.chain", "probers.solana.transfers"]
    forks.set_forkserver_preload([buyer_process.__name__, *slow])
    settings = 'daily_budget_usdc = "0.012"\nconcurrency = 3'
    networks, unit = ([on], 10**12) if on == LONG_DOLLAR else ([], 1)
    opening = open_solana_market if on == "solana" else partial(open_market, networks=networks)
    async with opening(tmp_path / "data", settings, direct=True) as market:
        keys = {name: value for name, value in os.environ.items() if name.startswith("PROBELOG_")}
        victims = []

        def start(urls=(), death=None):
            ahead_s = time.time() - time_machine.escape_hatch.time.time()
            arguments = (market.deployment.folder, keys, ahead_s, urls, death)
            process = forks.Process(target=buyer_process.run, args=arguments)
            process.start()
            return process

        async def ended(*processes):
            for process in processes:
                await asyncio.to_thread(process.join)
            return [process.exitcode for process in processes]

        async def kills_in_flight(sale):
            if victims:
                os.kill(victims.pop().pid, signal.SIGKILL)
            return await conduct.delivers(GOODS)(sale)

        shops = await market.stock_cases(*SELLERS, on=on)
        make = market.shop if on == "solana" else partial(honest_shop, on=on)
        shops["killer"] = make("killer", kills_in_flight)
        await market.stock([shops["killer"]])
        urls = [market.url(name) for name in SELLERS]
        await ended(start([market.url("honest")]))  # the slow start of the fork server
        victims.append(victim := start([market.url("killer")]))
        assert await ended(victim) == [-signal.SIGKILL]

        for step in buyer_process.STEPS:
            market.traveller.shift(DAY_S)
            # The victim goes first, or the others could leave it nothing to die of.
            calls = draw.randint(1, 3)
            assert (step, await ended(start(urls, (step, calls)))) == (step, [-signal.SIGKILL])
            rival = start((), (draw.choice(list(buyer_process.STEPS)), draw.randint(1, 3)))
            codes = await ended(start(), start(draw.sample(urls, len(urls))), rival)
            assert codes in ([0, 0, 0], [0, 0, -signal.SIGKILL])
            await market.economy.settle_deferred()
        await market.reconcile()

        signed = {}
        async for entry in market.deployment.ledger.entries():
            if isinstance(entry.event, PaymentAuthorized):
                signed[entry.event.nonce] = entry
        settled = await market.events(PaymentSettled)
        fates = Counter(e.nonce for e in await market.events(PaymentSettled | PaymentExpired))
        assert fates == Counter(signed.keys())
        outflow = market.outflow(on=on)
        assert outflow == sum(int(event.amount) for event in settled) > 4 * BUDGET * unit
        assert outflow == (await market.spending()).settled_total * unit
        check, _ = await audit_payments(market.deployment)
        assert (check.status, check.counts["used_on_chain"]) == ("passed", len(settled))

        daily = Counter()
        for entry in signed.values():
            daily[day_of(entry.at)] += int(entry.event.offer.amount)
        assert max(daily.values()) == BUDGET * unit

        sent = [header for shop in shops.values() for header in shop.paywall.payments]
        nonces = [nonce_in(json.loads(base64.b64decode(header))["payload"]) for header in sent]
        assert len(nonces) == len(set(nonces))
        assert set(nonces) < set(signed)
        last_bought = {}
        for entry in signed.values():
            if entry.event.lane and entry.event.url in last_bought:
                assert entry.at >= next_window(entry.event.lane, last_bought[entry.event.url])
            last_bought[entry.event.url] = entry.at

        for name in ("honest", "killer", "rotating_payto"):
            assert set(await market.outcomes(name)) <= {"delivered", "inconclusive"}
        [cut_off, *_] = await market.purchases("killer")
        assert (cut_off.settled, cut_off.fault) == (True, "prober")
