"""The spend guard: it judges a 402 at the URL really requested, before a payer can sign."""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

import httpx

from probelog_client.calls import Steps
from probelog_client.client import AsyncProbelog, Probelog
from probelog_client.errors import ProbelogError
from probelog_client.policy import Policy
from probelog_client.wire import PAYMENT_HEADERS, offers_in

Oracle = TypeVar("Oracle", Probelog, AsyncProbelog)


class _Guard(Generic[Oracle]):
    _needs: ClassVar[type]

    def __init__(self, oracle: Oracle, policy: Policy | None = None) -> None:
        self._oracle: Oracle = oracle
        self._policy = policy or Policy()
        if not isinstance(oracle, self._needs):  # a check that is never awaited would pass
            raise ProbelogError(f"{type(self).__name__} needs a {self._needs.__name__} client.")
        if not (self._oracle.calls.key or self._policy.allow_bad_signature):
            raise ProbelogError("The guard needs key=, from /.well-known/probelog-pubkey.")

    def _of_offers(self, url: str, offers: Iterable[object]) -> Steps[None]:
        return self._policy.judge_offers(self._oracle.calls, url, offers)

    def _of_context(self, context: Any) -> Steps[None]:
        offers = [offer.model_dump(by_alias=True) for offer in context.payment_required.accepts]
        return self._of_offers(context.request_url, offers)

    def _of_response(self, request: httpx.Request, response: httpx.Response) -> Steps[None]:
        offers = offers_in(response)
        # A declined payment that comes back with no terms leaves nothing to sign.
        if offers or not any(name in request.headers for name in PAYMENT_HEADERS):
            yield from self._of_offers(str(request.url), offers)


class SpendGuard(_Guard[Probelog]):
    """Raises PaymentDenied, or lets the payment go ahead."""

    _needs = Probelog

    def check(self, url: str, offers: Iterable[object]) -> None:
        """`offers` are a challenge's `accepts`, as JSON has them."""
        self._oracle.run(self._of_offers(url, offers))

    def hook(self, context: Any) -> None:
        """For `x402HTTPClientSync.on_payment_required`. Register it before any other."""
        self._oracle.run(self._of_context(context))

    def transport(self, inner: httpx.BaseTransport | None = None) -> httpx.BaseTransport:
        """Goes beneath whatever pays, which then sees only the challenges that pass."""
        return _Transport(self, inner or httpx.HTTPTransport())


class AsyncSpendGuard(_Guard[AsyncProbelog]):
    """SpendGuard, for `httpx.AsyncClient` and `x402HTTPClient`."""

    _needs = AsyncProbelog

    async def check(self, url: str, offers: Iterable[object]) -> None:
        await self._oracle.run(self._of_offers(url, offers))

    async def hook(self, context: Any) -> None:
        await self._oracle.run(self._of_context(context))

    def transport(self, inner: httpx.AsyncBaseTransport | None = None) -> httpx.AsyncBaseTransport:
        return _AsyncTransport(self, inner or httpx.AsyncHTTPTransport())


class _Transport(httpx.BaseTransport):
    def __init__(self, guard: SpendGuard, inner: httpx.BaseTransport) -> None:
        self._guard, self._inner = guard, inner

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response = self._inner.handle_request(request)
        if response.status_code == 402:
            response.read()
            self._guard._oracle.run(self._guard._of_response(request, response))
        return response

    def close(self) -> None:
        self._inner.close()


class _AsyncTransport(httpx.AsyncBaseTransport):
    def __init__(self, guard: AsyncSpendGuard, inner: httpx.AsyncBaseTransport) -> None:
        self._guard, self._inner = guard, inner

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._inner.handle_async_request(request)
        if response.status_code == 402:
            await response.aread()
            await self._guard._oracle.run(self._guard._of_response(request, response))
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()
