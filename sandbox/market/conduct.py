"""What a seller does with a verified payment, honest or not."""

import itertools
import json
import random
from collections.abc import Callable

from aiohttp import web

from sandbox.market.paywall import Conduct, Sale
from sandbox.serving import hang
from sandbox.terms import address_of, payment_required


def delivers(goods: object, status: int = 200) -> Conduct:
    """Settle, then answer with this JSON, or with what it returns if it is a function."""

    async def conduct(sale: Sale) -> web.StreamResponse:
        receipt = await sale.settle()
        body = goods() if callable(goods) else goods
        return web.json_response(body, status=status, headers=receipt)

    return conduct


def keeps_the_money(status: int = 500) -> Conduct:
    async def conduct(sale: Sale) -> web.StreamResponse:
        await sale.settle()
        if status == web.HTTPPaymentRequired.status_code:
            return payment_required(sale.paywall.challenge)
        return web.json_response({"error": "something went wrong"}, status=status)

    return conduct


def never_settles(goods: object, status: int = 200) -> Conduct:
    async def conduct(sale: Sale) -> web.StreamResponse:
        return web.json_response(goods, status=status)

    return conduct


def settles_later(goods: object, delay_s: float | None = None) -> Conduct:
    """Answer with no receipt. Without a delay, settle only at `Economy.settle_deferred`."""

    async def conduct(sale: Sale) -> web.StreamResponse:
        sale.till.defer(sale.payment, sale.offer, delay_s)
        return web.json_response(goods)

    return conduct


def gives_no_receipt(goods: object) -> Conduct:
    async def conduct(sale: Sale) -> web.StreamResponse:
        await sale.settle()
        return web.json_response(goods)

    return conduct


def claims_transaction(goods: object, transaction: Callable[[], str], *, settles: bool) -> Conduct:
    """Deliver with a receipt that names some other transaction."""

    async def conduct(sale: Sale) -> web.StreamResponse:
        if settles:
            await sale.settle()
        receipt = {
            "success": True,
            "transaction": transaction(),
            "network": sale.offer["network"],
            "payer": sale.payer,
        }
        return web.json_response(goods, headers=sale.receipt_header(receipt))

    return conduct


def redirects(location: str) -> Conduct:
    async def conduct(sale: Sale) -> web.StreamResponse:
        return web.Response(status=307, headers={"Location": location} | await sale.settle())

    return conduct


def streams(*events: object) -> Conduct:
    """Settle, then send these as server-sent events."""

    async def conduct(sale: Sale) -> web.StreamResponse:
        headers = {"Content-Type": "text/event-stream"} | await sale.settle()
        response = web.StreamResponse(headers=headers)
        await response.prepare(sale.request)
        for data in (*map(json.dumps, events), "[DONE]"):
            await response.write(f"data: {data}\n\n".encode())
        return response

    return conduct


def gives_ticket(location: str) -> Conduct:
    """Settle, then answer 202 with the address at which the result is."""

    async def conduct(sale: Sale) -> web.StreamResponse:
        headers = {"Location": location} | await sale.settle()
        return web.json_response({"status": "queued"}, status=202, headers=headers)

    return conduct


def hangs(*, settles: bool) -> Conduct:
    async def conduct(sale: Sale) -> web.StreamResponse:
        if settles:
            await sale.settle()
        return await hang(sale.request)

    return conduct


def rotates_payee(then: Conduct) -> Conduct:
    """Ask for the next payment at a new address."""

    async def conduct(sale: Sale) -> web.StreamResponse:
        response = await then(sale)
        sale.paywall.rotate_to(address_of(f"after {sale.offer['payTo']}"))
        return response

    return conduct


def changes_on_day(day: int, before: Conduct, after: Conduct) -> Conduct:
    return lambda sale: (before if sale.till.day < day else after)(sale)


def one_in(count: int, seed: int | str, rare: Conduct, usual: Conduct) -> Conduct:
    """`rare` once in each run of `count` sales, at a seeded place, so any seed gives one rate."""
    sales = itertools.count()

    def pick() -> Conduct:
        run, place = divmod(next(sales), count)
        return rare if random.Random(f"{seed} {run}").randrange(count) == place else usual

    return lambda sale: pick()(sale)
