"""Limits, cache and CORS headers, HEAD, and routing on the path as it was sent.

A valid key never counts against its address. A route with `opt={"keyed": True}` keeps its own
quota: requests to it that carry an Authorization header count here only when they are answered
with 401. So do those to a route with `opt={"signed": True}`, which checks that header itself and
may set its own `request_max_body_size`.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias, cast

import msgspec
from litestar import Litestar, Request
from litestar.exceptions import HTTPException
from litestar.utils import normalize_path

from api.accounts.access import authenticate
from api.accounts.store import Accounts
from api.edge.addresses import Addresses, take_forwarded_origin
from api.edge.limits import Limiter, Limiters
from api.edge.pacing import LARGE_BYTES, Message, Pacer, Receive, Send, with_deadline
from api.errors import AnyRequest, ApiError, ErrorPage, invalid_request, is_browsing
from api.settings import ApiSettings
from ledger.errors import StorageError

_SEARCH = re.compile(rb"(?:^|&)q=[^&]*")  # any text is a search
MAX_BODY_BYTES = 64 * 1024
HEAD_ONLY = "probelog.head_only"
"""A key of the scope. Routes see HEAD as GET, so one that charges for its body must look here."""
CLIENT = "probelog.client"
"""A key of the scope: the address that the request counts against. Never log it."""

Headers: TypeAlias = list[tuple[bytes, bytes]]

_READS = frozenset({"GET", "HEAD", "OPTIONS"})
_QUESTION = "/api/v1/decisions"  # a POST that only reads
_FILES = ("/log/", "/static/")  # the page that refuses a visitor needs its stylesheet
_NO_SNIFF = (b"x-content-type-options", b"nosniff")
_NO_STORE = (b"cache-control", b"no-store")
_CLOSE = (b"connection", b"close")
_VARY = (b"vary", b"x-forwarded-host, x-forwarded-proto")
_NOTED = frozenset(
    b"content-length authorization access-control-request-method"
    b" x-forwarded-for x-forwarded-host x-forwarded-proto".split()
)
_CORS = [(b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", b"*")]
_PREFLIGHT = [
    (b"access-control-allow-methods", b"GET, HEAD"),
    (b"access-control-allow-headers", b"*"),  # by the standard, this leaves out Authorization
    (b"access-control-max-age", b"86400"),
]


class Front:
    def __init__(
        self, app: Litestar, settings: ApiSettings, accounts: Accounts, page: ErrorPage | None
    ) -> None:
        self.litestar, self._accounts, self._page = app, accounts, page
        self._app: Callable[..., Awaitable[None]] = app
        self._addresses = Addresses(settings.trusted_proxies, settings.local_peers)
        self._names_own_url = bool(settings.public_url)
        per_minute = settings.rate_limit_per_minute
        self._limiters = Limiters(per_minute) if per_minute else None
        self._pacer = Pacer(by_address=bool(per_minute))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        noted: dict[bytes, bytes] = {}
        for name, value in scope["headers"]:
            if name in _NOTED:
                noted[name] = noted[name] + b"," + value if name in noted else value
        _prepare(scope)
        authorized = b"authorization" in noted
        forwarded_origin = self._identify(scope, noted)
        reply = _Reply(send, scope, self._pacer, shareable=not authorized, varies=forwarded_origin)
        try:
            await self._admit(scope, reply, authorized)
            if b"%00" in (query := scope["query_string"]) and b"%00" in _SEARCH.sub(b"", query):
                raise invalid_request("The query holds a NUL character.")
            length = noted.get(b"content-length", b"0")
            if scope["method"] not in _READS:
                self._check_length(scope, length, authorized)
                receive = with_deadline(receive)
            elif length != b"0":
                raise invalid_request("body: a GET has none. Put the arguments in the query.")
        except ApiError as error:
            return await reply.whole(error.status, *self._refusal(scope, error))
        if scope["method"] == "OPTIONS" and b"access-control-request-method" in noted:
            return await reply.whole(204, _PREFLIGHT, b"")
        return await self._app(scope, reply.until_started if reply.started else receive, reply.send)

    def _identify(self, scope: Message, noted: dict[bytes, bytes]) -> bool:
        """Sets the client. True if links in the answer may follow from forwarded headers."""
        peer = (scope.get("client") or ("",))[0]
        scope[CLIENT] = self._addresses.client(peer, noted.get(b"x-forwarded-for", b""))
        scheme, host = noted.get(b"x-forwarded-proto", b""), noted.get(b"x-forwarded-host", b"")
        if self._names_own_url or not ((scheme or host) and self._addresses.is_proxy(peer)):
            return False
        take_forwarded_origin(scope, scheme, host)
        return True

    async def _admit(self, scope: Message, reply: "_Reply", authorized: bool) -> None:
        if not (limiters := self._limiters):
            return
        if authorized and self._is_keyed(scope):
            reply.limiter, reply.pays_if_refused = limiters.bad_keys, True
            reply.limit = reply.left = limiters.bad_keys.limit
            return
        if scope["method"] not in _READS and scope["path"] != _QUESTION:
            limiter = limiters.writes
        else:
            limiter = limiters.log if scope["path"].startswith(_FILES) else limiters.reads
        payer, limit = scope[CLIENT], limiter.limit
        if authorized:
            with suppress(ApiError, StorageError):  # then it counts as a request without a key
                account = await authenticate(self._accounts, cast(Any, scope))
                burst = self._accounts.settings.plan(account.plan).burst_per_minute
                payer, limit = account.id, max(limit, burst)
        reply.limiter, reply.limit = limiter, limit
        reply.left = limiter.spend(payer) + limit - limiter.limit
        if reply.left < 0:
            raise _over_limit(limit, limiter.reset_s())

    def _refusal(self, scope: Message, error: ApiError) -> tuple[Headers, bytes]:
        request: AnyRequest = Request(cast(Any, scope))
        if self._page and is_browsing(request):
            page = self._page(request, error)
            body, kind, named = page.content.encode(), "text/html; charset=utf-8", page.headers
        else:
            body, kind, named = msgspec.json.encode(error.body), "application/json", error.headers
        return _headers_for(body, kind, named), body

    def _is_keyed(self, scope: Message) -> bool:
        handler = self._handler(scope)
        return bool(handler and (handler.opt.get("keyed") or handler.opt.get("signed")))

    def _check_length(self, scope: Message, length: bytes, authorized: bool) -> None:
        """Litestar counts a body that states no length as it arrives."""
        handler = self._handler(scope) if authorized else None
        max_bytes = handler.resolve_request_max_body_size() if handler else MAX_BODY_BYTES
        if length.isdigit() and float(length) > max_bytes:
            reason = f"A request body holds at most {max_bytes // 1024} KiB."
            raise ApiError(413, "payload_too_large", reason)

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


def _over_limit(limit: int, wait_s: int) -> ApiError:
    reason = f"The limit is {limit} such requests a minute. Wait {wait_s} seconds."
    return ApiError(429, "rate_limited", reason, headers={"retry-after": str(wait_s)})


def _headers_for(body: bytes, kind: str, named: Mapping[str, str]) -> Headers:
    named = {"content-type": kind, "content-length": str(len(body)), **named}
    return [(name.lower().encode(), value.encode()) for name, value in named.items()]


class _Reply:
    """One response on its way out."""

    limiter: Limiter | None = None
    limit = left = 0
    pays_if_refused = False
    _ended = False  # whatever more the route sends is dropped
    _large: Message | None = None  # the start of a large answer, until there is room for its body

    def __init__(
        self, send: Send, scope: Message, pacer: Pacer, *, shareable: bool, varies: bool
    ) -> None:
        self._send, self._pacer, self._varies = send, pacer, varies
        self._client: str = scope[CLIENT]
        self._writes = scope["method"] not in _READS
        self._public = shareable and not self._writes
        self.started = asyncio.Event() if HEAD_ONLY in scope else None

    async def send(self, message: Message) -> None:
        if self._ended:
            return
        if message["type"] == "http.response.start":
            await self._start(message)
        elif not (start := self._large):
            await self._send(message)
        elif self._pacer.has_room(self._client):
            await self._send_start(start)
            await self._pacer.send_large(self._send, self._client, message["body"])
        else:
            reason = "Too many large answers wait to be read. Try again shortly."
            await self._refuse(ApiError(503, "busy", reason, headers={"retry-after": "5"}))

    async def _start(self, message: Message) -> None:
        if self.pays_if_refused and self.limiter and message["status"] == 401:
            self.left = self.limiter.spend(self._client)
            if self.left < 0:
                return await self._refuse(_over_limit(self.limit, self.limiter.reset_s()))
        length = next((int(v) for name, v in message["headers"] if name == b"content-length"), 0)
        if length > LARGE_BYTES and not self.started:
            self._large = message
            return None
        return await self._send_start(message)

    async def _send_start(self, message: Message) -> None:
        message["headers"] = self._headers(message["status"], message["headers"])
        await self._send(message)
        if self.started:
            await self._send({"type": "http.response.body", "body": b""})
            self._ended = True
            self.started.set()

    async def _refuse(self, error: ApiError) -> None:
        """In place of what the route answered."""
        body, self._large = msgspec.json.encode(error.body), None
        await self.whole(error.status, _headers_for(body, "application/json", error.headers), body)
        self._ended = True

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
        if self._varies and caching is not _NO_STORE:
            headers.append(_VARY)  # a proxy may pass on a client's own, which must reach no other
        if status == 413 or (status >= 400 and self._writes):
            headers.append(_CLOSE)  # Granian hangs up on an unread body, and would not say so
        if self._public:
            headers += _CORS
        if limiter := self.limiter:
            headers.append((b"ratelimit-limit", b"%d" % self.limit))
            if b"no-store" in caching[1] or b"private" in caching[1]:
                headers.append((b"ratelimit-remaining", b"%d" % max(self.left, 0)))
                headers.append((b"ratelimit-reset", b"%d" % limiter.reset_s()))
        return headers
