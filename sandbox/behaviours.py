"""Ways to answer an unpaid request, honest and otherwise. Each builds or is a seller's handler."""

import asyncio
import functools
import random
import zlib
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.terms import Json, Terms, challenge_header, payment_required

BOMB_INFLATED_BYTES = 64 * 1024 * 1024
_BOMB_CHUNK_BYTES = 1024 * 1024
_GZIP_WBITS = 31
_DRIP_INTERVAL_S = 0.05


def answers(status: int, body: Json, headers: Mapping[str, str] | None = None) -> Handler:
    async def handle(_: web.Request) -> web.StreamResponse:
        return web.json_response(body, status=status, headers=headers)

    return handle


def challenges(challenge: Json) -> Handler:
    """Asks for payment whatever the request, and never takes one."""

    async def handle(_: web.Request) -> web.StreamResponse:
        return payment_required(challenge)

    return handle


def paywall(terms: Terms) -> Handler:
    """An honest 402 on the declared method."""
    return only(terms.method, challenges(terms.challenge()))


def only(method: str | None, handler: Handler, *, head_status: int = 405) -> Handler:
    """Answers 405 to other methods. A GET route takes HEAD too, and None takes any method."""
    if method is None:
        return handler
    allowed = ("GET", "HEAD") if method == "GET" else (method,)

    async def handle(request: web.Request) -> web.StreamResponse:
        if request.method in allowed:
            return await handler(request)
        status = head_status if request.method == "HEAD" else 405
        return web.Response(status=status, headers={"Allow": ", ".join(allowed)})

    return handle


def requires(field: str, handler: Handler) -> Handler:
    """Answers 400 before the paywall, unless the query or the JSON body has this field."""

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
        except ValueError:
            body = None
        if field in request.query or (isinstance(body, dict) and field in body):
            return await handler(request)
        return web.json_response({"error": f"{field} is required"}, status=400)

    return handle


def flaky(failure_rate: float, seed: int | str, handler: Handler) -> Handler:
    """Answers 503 to this share of requests, in an order that the seed fixes."""
    dice = random.Random(seed)

    async def handle(request: web.Request) -> web.StreamResponse:
        if dice.random() < failure_rate:
            return web.json_response({"error": "upstream unavailable"}, status=503)
        return await handler(request)

    return handle


def split_terms(header: Terms, body: Terms) -> Handler:
    return answers(402, body.challenge(), challenge_header(header.challenge()))


def redirects(location: str) -> Handler:
    """`{port}` in the location stands for the seller server's own port."""

    async def handle(request: web.Request) -> web.StreamResponse:
        _, port = request.get_extra_info("sockname", (None, 0))
        return web.Response(status=307, headers={"Location": location.replace("{port}", str(port))})

    return handle


async def redirect_to_itself(request: web.Request) -> web.StreamResponse:
    return web.Response(status=307, headers={"Location": request.raw_path})


async def hang_up(request: web.Request) -> web.StreamResponse:
    """Closes the connection without a word."""
    if request.transport is not None:
        request.transport.close()
    return web.Response()


async def drip(request: web.Request) -> web.StreamResponse:
    """A 402 whose body never ends, sent often enough to defeat a timeout between reads."""
    response = web.StreamResponse(status=402, headers={"Content-Type": "application/json"})
    with suppress(ConnectionError):
        await response.prepare(request)
        while request.method != "HEAD":
            await response.write(b" ")
            await asyncio.sleep(_DRIP_INTERVAL_S)
    return response


@functools.cache
def _bomb() -> bytes:
    packer, chunk = zlib.compressobj(wbits=_GZIP_WBITS), b" " * _BOMB_CHUNK_BYTES
    parts = [packer.compress(chunk) for _ in range(BOMB_INFLATED_BYTES // _BOMB_CHUNK_BYTES)]
    return b"".join([*parts, packer.flush()])


async def gzip_bomb(_: web.Request) -> web.StreamResponse:
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    return web.Response(status=402, body=_bomb(), headers=headers)
