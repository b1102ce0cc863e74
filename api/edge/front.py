"""Limits, cache and CORS headers, HEAD, and routing on the path as it was sent.

A route with `opt={"keyed": True}` keeps its own quota: requests to it that carry an Authorization
header count here only when they are answered with 401. So do those to a route with
`opt={"signed": True}`, which checks that header itself and may set its own `request_max_body_size`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, cast

import msgspec
from litestar import Litestar, Request
from litestar.exceptions import HTTPException
from litestar.utils import normalize_path

from api.edge.addresses import Addresses
from api.edge.limits import Limiter, Limiters
from api.errors import AnyRequest, ApiError, ErrorPage, invalid_request, is_browsing
from api.settings import ApiSettings

MAX_BODY_BYTES = 64 * 1024
HEAD_ONLY = "probelog.head_only"
"""A key of the scope. Routes see HEAD as GET, so one that charges for its body must look here."""
CLIENT = "probelog.client"
"""A key of the scope: the address that the request counts against. Never log it."""

Message: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Headers: TypeAlias = list[tuple[bytes, bytes]]

_READS = frozenset({"GET", "HEAD", "OPTIONS"})
_FILES = ("/log/", "/static/")  # the page that refuses a visitor needs its stylesheet
_NO_SNIFF = (b"x-content-type-options", b"nosniff")
_NO_STORE = (b"cache-control", b"no-store")
_CLOSE = (b"connection", b"close")
_CORS = [(b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", b"*")]
_PREFLIGHT = [
    (b"access-control-allow-methods", b"GET, HEAD"),
    (b"access-control-allow-headers", b"*"),  # by the standard, this leaves out Authorization
    (b"access-control-max-age", b"86400"),
]


class Front:
    def __init__(self, app: Litestar, settings: ApiSettings, page: ErrorPage | None = None) -> None:
        self.litestar, self._page = app, page
        self._app: Callable[..., Awaitable[None]] = app
        self._addresses = Addresses(settings.trusted_proxies)
        per_minute = settings.rate_limit_per_minute
        self._limiters = Limiters(per_minute) if per_minute else None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        length, forwarded, authorized, preflight = b"", b"", False, False
        for name, value in scope["headers"]:
            if name == b"content-length":
                length = value
            elif name == b"x-forwarded-for":
                forwarded += b"," + value
            elif name == b"authorization":
                authorized = True
            elif name == b"access-control-request-method":
                preflight = scope["method"] == "OPTIONS"
        _prepare(scope)
        scope[CLIENT] = self._addresses.client((scope.get("client") or ("",))[0], forwarded)
        reply = _Reply(send, scope, shareable=not authorized)
        try:
            self._admit(scope, reply, authorized)
            _check(scope, length, self._body_limit(scope) if authorized else MAX_BODY_BYTES)
        except ApiError as error:
            return await reply.whole(error.status, *self._refusal(scope, error))
        if preflight:
            return await reply.whole(204, _PREFLIGHT, b"")
        return await self._app(scope, reply.until_started if reply.started else receive, reply.send)

    def _admit(self, scope: Message, reply: "_Reply", authorized: bool) -> None:
        if not (limiters := self._limiters):
            return
        if authorized and self._is_keyed(scope):
            limiter, reply.pays_if_refused = limiters.bad_keys, True
            left = limiter.spend(scope[CLIENT], 0) - 1
        else:
            if scope["method"] not in _READS:
                limiter = limiters.writes
            else:
                limiter = limiters.log if scope["path"].startswith(_FILES) else limiters.reads
            left = limiter.spend(scope[CLIENT])
        reply.limiter, reply.left = limiter, left
        if left < 0:
            wait_s = limiter.reset_s()
            reason = f"The limit is {limiter.limit} such requests a minute. Wait {wait_s} seconds."
            raise ApiError(429, "rate_limited", reason, headers={"retry-after": str(wait_s)})

    def _refusal(self, scope: Message, error: ApiError) -> tuple[Headers, bytes]:
        request: AnyRequest = Request(cast(Any, scope))
        if self._page and is_browsing(request):
            page = self._page(request, error)
            body, kind, named = page.content.encode(), "text/html; charset=utf-8", page.headers
        else:
            body, kind, named = msgspec.json.encode(error.body), "application/json", error.headers
        named = {"content-type": kind, "content-length": str(len(body)), **named}
        return [(name.lower().encode(), value.encode()) for name, value in named.items()], body

    def _is_keyed(self, scope: Message) -> bool:
        handler = self._handler(scope)
        return bool(handler and (handler.opt.get("keyed") or handler.opt.get("signed")))

    def _body_limit(self, scope: Message) -> int:
        handler = None if scope["method"] in _READS else self._handler(scope)
        return int(handler.resolve_request_max_body_size()) if handler else MAX_BODY_BYTES

    def _handler(self, scope: Message) -> Any:
        route = self.litestar.asgi_router.handle_routing
        try:
            return route(path=normalize_path(scope["path"]), method=scope["method"])[1]
        except HTTPException:
            return None


def _prepare(scope: Message) -> None:
    scope["path"] = scope["raw_path"].decode("latin-1")  # so that %2F never splits a segment
    if scope["method"] == "HEAD":
        scope["method"], scope[HEAD_ONLY] = "GET", True
    if query := scope["query_string"]:  # a form sends its empty fields, which mean "any"
        scope["query_string"] = b"&".join([p for p in query.split(b"&") if p.partition(b"=")[2]])


def _check(scope: Message, length: bytes, max_bytes: int) -> None:
    """Litestar counts a body that states no length as it arrives."""
    if length.isdigit() and float(length) > max_bytes:
        reason = f"A request body holds at most {max_bytes // 1024} KiB."
        raise ApiError(413, "payload_too_large", reason)
    if b"%00" in scope["query_string"]:
        raise invalid_request("The query holds a NUL character.")


class _Reply:
    """One response on its way out."""

    limiter: Limiter | None = None
    left = 0
    pays_if_refused = False

    def __init__(self, send: Send, scope: Message, *, shareable: bool) -> None:
        self._send = send
        self._client: str = scope[CLIENT]
        self._writes = scope["method"] not in _READS
        self._public = shareable and not self._writes
        self.started = asyncio.Event() if HEAD_ONLY in scope else None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = self._headers(message["status"], message["headers"])
            await self._send(message)
            if self.started:
                await self._send({"type": "http.response.body", "body": b""})
                self.started.set()
        elif not self.started:
            await self._send(message)

    async def until_started(self) -> Message:
        """For HEAD: a stream hears that its reader has left as soon as the headers are out."""
        if self.started:
            await self.started.wait()
        return {"type": "http.disconnect"}

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": body})

    def _headers(self, status: int, given: Headers) -> Headers:
        headers, caching = [_NO_SNIFF], _NO_STORE
        for header in given:
            if header[0] != b"cache-control":
                headers.append(header)
            elif status < 400:
                caching = header
        headers.append(caching)
        if status == 413 or (status >= 400 and self._writes):
            headers.append(_CLOSE)  # Granian hangs up on an unread body, and would not say so
        if self._public:
            headers += _CORS
        if limiter := self.limiter:
            if self.pays_if_refused:
                self.left = limiter.spend(self._client, int(status == 401))
            headers.append((b"ratelimit-limit", b"%d" % limiter.limit))
            if b"no-store" in caching[1] or b"private" in caching[1]:
                headers.append((b"ratelimit-remaining", b"%d" % max(self.left, 0)))
                headers.append((b"ratelimit-reset", b"%d" % limiter.reset_s()))
        return headers
