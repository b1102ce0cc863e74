"""The spend guard: it judges a 402 at the URL really requested, before a payer reads it."""

from collections.abc import Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any, ClassVar, Generic, TypeVar, cast

import httpx

from probelog_client.calls import Steps
from probelog_client.client import AsyncProbelog, Probelog
from probelog_client.errors import PaymentDenied, ProbelogError
from probelog_client.judge import Judge
from probelog_client.policy import Policy
from probelog_client.spending import Hold, Spending
from probelog_client.wire import (
    CHALLENGE_HEADER,
    MAX_CHALLENGE_BYTES,
    PAYMENT_HEADERS,
    Challenge,
    require_small,
    unreadable,
)

Oracle = TypeVar("Oracle", Probelog, AsyncProbelog)

_SLICE_BYTES = 16  # of compressed input, so that no one step can unpack very much
# httpx's options that choose the way to a server. They apply beneath the guard.
_ROUTING = ("transport", "mounts", "proxy", "verify", "cert", "http1", "http2", "limits")
_PAID = "probelog_paid"  # an extension of a request, which httpx carries on to a redirect


class _Tab:
    """What one request counts against the caps: each payment that leaves, and nothing else."""

    def __init__(self, spending: Spending) -> None:
        self._spending, self._used = spending, False
        self.hold: Hold | None = None

    def sending(self, request: httpx.Request) -> None:
        if self.hold and _pays(request):
            if self._used:  # the SDK signs again when a hook says that it has recovered
                self._spending.hold(self.hold.host, [self.hold.amount])
            self._used = True

    def answered(self, request: httpx.Request, response: httpx.Response) -> httpx.Response:
        """Marks a paid request that is redirected, or the seller could charge at every hop."""
        if self._used and response.has_redirect_location:
            request.extensions[_PAID] = True
        return response

    def close(self) -> None:
        if self.hold and not self._used:
            self._spending.release(self.hold)


class _Guard(Generic[Oracle]):
    _needs: ClassVar[type]

    def __init__(
        self, oracle: Oracle, policy: Policy | None = None, *, closes_oracle: bool = False
    ) -> None:
        """With `closes_oracle`, closing a client of this guard closes the oracle too."""
        policy = policy or Policy()
        self._oracle: Oracle = oracle
        if not isinstance(oracle, self._needs):  # a check that is never awaited would pass
            raise ProbelogError(f"{type(self).__name__} needs a {self._needs.__name__} client.")
        if not (self._oracle.calls.key or policy.allow_bad_signature):
            raise ProbelogError("The guard needs key=, from /.well-known/probelog-pubkey.")
        self._judge, self._closes_oracle = Judge(self._oracle.calls, policy), closes_oracle

    def _steered(
        self, request: httpx.Request, response: httpx.Response, body: bytes, tab: _Tab | None
    ) -> Steps[httpx.Response]:
        """Gives the 402 that the payer may read, which holds only the offers that passed."""
        if _PAID in request.extensions:
            why = "the seller has your first payment, and redirects to a URL that asks for another."
            raise PaymentDenied("already_paid", why)
        try:
            body = _unpacked(response, body)
            challenge = Challenge(response.headers.get(CHALLENGE_HEADER), body)
            kept: list[list[object]] = []
            # A declined payment that comes back with no terms leaves nothing to sign.
            if challenge.copies or not _pays(request):
                url, held = str(request.url), tab.hold if tab else None
                kept, hold = yield from self._judge.steer(url, challenge.copies, held)
                if tab:
                    tab.hold = hold
        except PaymentDenied as denied:
            if not _pays(request):
                raise
            why = f"the seller has your first payment, and asks for another. {denied}"
            raise PaymentDenied("already_paid", why, denied.reasons) from None
        header, body = challenge.keeping(kept)
        headers = httpx.Headers(response.headers)
        for name in ("content-encoding", "content-length", "transfer-encoding"):
            headers.pop(name, None)
        headers.update({CHALLENGE_HEADER: header} if header else {})
        return httpx.Response(402, headers=headers, content=body, extensions=response.extensions)


class SpendGuard(_Guard[Probelog]):
    """Leaves a payer only the offers that pass, and raises PaymentDenied if none does."""

    _needs = Probelog

    def client(self, payer: Any = None, **options: Any) -> httpx.Client:
        """An httpx client with these options, whose every 402 is judged and then paid by `payer`.

        `payer` is an `x402ClientSync` or `x402HTTPClientSync`. With none, the 402 is returned.
        """
        routes = _Routes(httpx.Client(**_take_routing(options)))
        transport = _Paying(self, routes, payer) if payer else self.transport(routes)
        return httpx.Client(transport=transport, **options)

    def steer(self, url: str, offers: Iterable[object]) -> list[object]:
        """Those of a challenge's `accepts` that may be paid. Pay one of them, once."""
        return self._oracle.run(self._judge.steer(url, [list(offers)]))[0][0]

    def check(self, url: str, offers: Iterable[object]) -> None:
        """Raises unless all may be paid, for a payer that chooses among them itself."""
        self._oracle.run(self._judge.check(url, offers))

    def transport(self, inner: httpx.BaseTransport | None = None) -> httpx.BaseTransport:
        """Goes beneath a transport that pays, which then sees only the offers that pass."""
        return _Transport(self, inner or httpx.HTTPTransport())


class AsyncSpendGuard(_Guard[AsyncProbelog]):
    """SpendGuard, for `httpx.AsyncClient`, and an `x402Client` or `x402HTTPClient`."""

    _needs = AsyncProbelog

    def client(self, payer: Any = None, **options: Any) -> httpx.AsyncClient:
        routes = _AsyncRoutes(httpx.AsyncClient(**_take_routing(options)))
        transport = _AsyncPaying(self, routes, payer) if payer else self.transport(routes)
        return httpx.AsyncClient(transport=transport, **options)

    async def steer(self, url: str, offers: Iterable[object]) -> list[object]:
        return (await self._oracle.run(self._judge.steer(url, [list(offers)])))[0][0]

    async def check(self, url: str, offers: Iterable[object]) -> None:
        await self._oracle.run(self._judge.check(url, offers))

    def transport(self, inner: httpx.AsyncBaseTransport | None = None) -> httpx.AsyncBaseTransport:
        return _AsyncTransport(self, inner or httpx.AsyncHTTPTransport())


def _pays(request: httpx.Request) -> bool:
    return any(name in request.headers for name in PAYMENT_HEADERS)


def _take_routing(options: dict[str, Any]) -> dict[str, Any]:
    """Moves out the options that would otherwise lead around the guard's transport."""
    routing = {name: options.pop(name) for name in _ROUTING if name in options}
    return routing | {"trust_env": options.get("trust_env", True), "auth": httpx.Auth()}


def _unpacked(response: httpx.Response, body: bytes) -> bytes:
    """The body decompressed, up to a little over the limit."""
    require_small(body)
    codings = response.headers.get_list("content-encoding", split_commas=True)
    if not codings or response.is_stream_consumed:  # or else it came decompressed
        return body
    if len(codings) > 1:
        raise unreadable("it is compressed more than once")
    slices = (body[at : at + _SLICE_BYTES] for at in range(0, len(body), _SLICE_BYTES))
    packed = httpx.Response(402, headers=response.headers, content=slices)
    try:
        return _until_large(packed.iter_bytes())
    except httpx.DecodingError:
        raise unreadable("it cannot be decompressed") from None


def _until_large(chunks: Iterator[bytes]) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_CHALLENGE_BYTES:
            break
    return bytes(body)


class _Transport(httpx.BaseTransport):
    def __init__(
        self, guard: SpendGuard, inner: httpx.BaseTransport, tab: _Tab | None = None
    ) -> None:
        self._guard, self._inner, self._tab = guard, inner, tab

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if self._tab:
            self._tab.sending(request)
        response = self._inner.handle_request(request)
        if response.status_code != 402:
            return response
        with closing(response):
            read = response.is_stream_consumed
            body = response.content if read else _until_large(iter(cast(Any, response.stream)))
        return self._guard._oracle.run(self._guard._steered(request, response, body, self._tab))

    def close(self) -> None:
        self._inner.close()
        if self._guard._closes_oracle:
            self._guard._oracle.close()


class _AsyncTransport(httpx.AsyncBaseTransport):
    def __init__(
        self, guard: AsyncSpendGuard, inner: httpx.AsyncBaseTransport, tab: _Tab | None = None
    ) -> None:
        self._guard, self._inner, self._tab = guard, inner, tab

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if self._tab:
            self._tab.sending(request)
        response = await self._inner.handle_async_request(request)
        if response.status_code != 402:
            return response
        body = bytearray(response.content if response.is_stream_consumed else b"")
        if not response.is_stream_consumed:
            async with aclosing(response):
                async for chunk in cast(Any, response.stream):
                    body += chunk
                    if len(body) > MAX_CHALLENGE_BYTES:
                        break
        return await self._guard._oracle.run(
            self._guard._steered(request, response, bytes(body), self._tab)
        )

    async def aclose(self) -> None:
        await self._inner.aclose()
        if self._guard._closes_oracle:
            await self._guard._oracle.aclose()


class _Routes(httpx.BaseTransport):
    """A whole client as one transport, with its mounts and proxies."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._client.send(request, stream=True)

    def close(self) -> None:
        self._client.close()


class _AsyncRoutes(httpx.AsyncBaseTransport):
    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        await self._client.aclose()


class _Paying(_Transport):
    """Pays a 402 once. The x402 SDK has such a transport only for async clients."""

    def __init__(self, guard: SpendGuard, inner: httpx.BaseTransport, payer: Any) -> None:
        from x402.http import x402HTTPClientSync

        super().__init__(guard, inner)
        self._payer = payer if isinstance(payer, x402HTTPClientSync) else x402HTTPClientSync(payer)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        from x402.http.x402_http_client import PaymentRoundTripper

        def again(payment: dict[str, str]) -> httpx.Response:
            paying.headers.update(payment)
            return guarded.handle_request(paying)

        request.read()
        # A copy, since httpx would carry the caller's headers, and so the payment, to a redirect.
        paying = httpx.Request(
            request.method,
            request.url,
            headers=request.headers,
            stream=request.stream,
            extensions=request.extensions,
        )
        with closing(_Tab(self._guard._judge.spending)) as tab:
            guarded = _Transport(self._guard, self._inner, tab)
            asked = guarded.handle_request(request)
            if asked.status_code != 402:
                return asked
            paid = PaymentRoundTripper(self._payer).handle_response(
                "", 402, dict(asked.headers), asked.content, again, str(request.url)
            )
            return tab.answered(request, paid)


class _AsyncPaying(_AsyncTransport):
    def __init__(self, guard: AsyncSpendGuard, inner: httpx.AsyncBaseTransport, payer: Any) -> None:
        super().__init__(guard, inner)
        self._payer = payer

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        from x402.http.clients.httpx import PaymentError, x402AsyncTransport

        with closing(_Tab(self._guard._judge.spending)) as tab:
            guarded = _AsyncTransport(self._guard, self._inner, tab)
            try:
                paid = await x402AsyncTransport(self._payer, guarded).handle_async_request(request)
            except PaymentError as error:
                if isinstance(error.__cause__, PaymentDenied):
                    raise error.__cause__ from None
                raise
            return tab.answered(request, paid)
