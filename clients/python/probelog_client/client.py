"""The two clients, which only carry the requests of `calls` to the oracle and back."""

import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, closing
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload

import httpx

from probelog_client.calls import Calls, Steps
from probelog_client.errors import Unreachable

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

MAX_ANSWER_BYTES = 64 * 1024 * 1024


class _Method(Generic[P, T]):
    """One of `Calls`, as a plain method of Probelog and a coroutine of AsyncProbelog."""

    def __init__(self, call: Callable[Concatenate[Calls, P], Steps[T]]) -> None:
        self._call = call

    @overload
    def __get__(self, client: "Probelog", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, client: "AsyncProbelog", owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        @wraps(self._call)
        def method(*args: P.args, **kwargs: P.kwargs) -> Any:
            return client.run(self._call(client.calls, *args, **kwargs))

        return method


class _Client(Generic[Http]):
    _new_http: type[Http]

    def __init__(
        self,
        url: str,
        *,
        key: str | None = None,
        log_key: str | None = None,
        api_key: str | None = None,
        timeout_s: float = 10,
        http: Http | None = None,
    ) -> None:
        """`key` pins the scorecard key and `log_key` the log's. `http` is closed with this."""
        self.calls = Calls(url, key, log_key, api_key)
        self._http: Http = http or self._new_http()
        self._timeout_s = timeout_s

    decision = _Method(Calls.decision)
    score = _Method(Calls.score)
    tier = _Method(Calls.tier)
    services = _Method(Calls.services)
    search = _Method(Calls.search)
    wallet = _Method(Calls.wallet)
    payee = _Method(Calls.payee)
    agent = _Method(Calls.agent)
    event = _Method(Calls.event)
    reasons = _Method(Calls.reasons)
    published_key = _Method(Calls.published_key)

    def _next(self, steps: Steps[T], last: httpx.Response | Exception | None) -> httpx.Request:
        """Raises StopIteration with the result."""
        if isinstance(last, Exception):
            why = f"Probelog at {self.calls.url} could not be reached ({type(last).__name__})."
            request = steps.throw(Unreachable(why))
        else:
            request = next(steps) if last is None else steps.send(last)
        request.extensions = {"timeout": httpx.Timeout(self._timeout_s).as_dict()}
        return request


class _Arriving:
    """An answer's body, which must be whole in time: httpx limits only each wait for a part."""

    def __init__(self, timeout_s: float) -> None:
        self._deadline, self._body = time.monotonic() + timeout_s, bytearray()

    def add(self, chunk: bytes) -> None:
        if time.monotonic() > self._deadline:
            raise httpx.ReadTimeout("The answer came too slowly.")
        self._body += chunk
        if len(self._body) > MAX_ANSWER_BYTES:
            raise httpx.ReadError("The answer is too large.")

    def whole(self, response: httpx.Response) -> httpx.Response:
        response.headers.pop("content-encoding", None)
        body = bytes(self._body)
        return httpx.Response(response.status_code, headers=response.headers, content=body)


class Probelog(_Client[httpx.Client]):
    _new_http = httpx.Client

    def run(self, steps: Steps[T]) -> T:
        last: httpx.Response | Exception | None = None
        while True:
            try:
                last = self._send(self._next(steps, last))
            except httpx.RequestError as error:
                last = error
            except StopIteration as done:
                return cast(T, done.value)

    def _send(self, request: httpx.Request) -> httpx.Response:
        arriving = _Arriving(self._timeout_s)
        with closing(self._http.send(request, stream=True)) as response:
            for chunk in response.iter_bytes():
                arriving.add(chunk)
        return arriving.whole(response)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncProbelog(_Client[httpx.AsyncClient]):
    _new_http = httpx.AsyncClient

    async def run(self, steps: Steps[T]) -> T:
        last: httpx.Response | Exception | None = None
        while True:
            try:
                last = await self._send(self._next(steps, last))
            except httpx.RequestError as error:
                last = error
            except StopIteration as done:
                return cast(T, done.value)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        arriving = _Arriving(self._timeout_s)
        async with aclosing(await self._http.send(request, stream=True)) as response:
            async for chunk in response.aiter_bytes():
                arriving.add(chunk)
        return arriving.whole(response)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
