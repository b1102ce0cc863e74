"""How a route requires an API key:

    @get("/wallets/{address:str}/score", opt=keyed())
    async def score(caller: Injected[Caller], ...): ...

The key is checked before the request is parsed. The request counts as one look-up unless its
status is 400 or more. A batch calls `await caller.count(n)` before its work, and again afterwards
with the number of items that succeeded.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from litestar.datastructures import Headers
from litestar.enums import ScopeType
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from api.accounts.keys import Account, find_account
from api.accounts.quota import Meter
from api.accounts.store import Accounts
from api.errors import AnyRequest, ApiError, render_error

_CHALLENGE = {"www-authenticate": "Bearer"}


@dataclass
class Caller(Meter):
    """Has `account_id`, `plan` and `accounts`."""

    plan_name: str = ""


def keyed(
    *, counted: bool = True, paid: bool = False, errors: Mapping[int, str] | None = None
) -> dict[str, Any]:
    """A route's `opt`. `paid` refuses other plans, and `errors` are the route's own."""
    described = {401: "The API key is missing, unknown or revoked."}
    if paid:
        described[403] = "The account is not on a paid plan."
    errors = {**described, **(errors or {})}
    return {"keyed": True, "look_ups": int(counted), "paid": paid, "errors": errors}


def bearer_key(scope: Scope) -> str:
    scheme, _, key = Headers.from_scope(scope).get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        reason = "Send the header `Authorization: Bearer KEY`. POST /api/v1/signup gives a key."
        raise ApiError(401, "missing_api_key", reason, headers=_CHALLENGE)
    return key.strip()


async def authenticate(accounts: Accounts, scope: Scope) -> Account:
    if not (account := await find_account(accounts, bearer_key(scope))):
        reason = "This API key is unknown or revoked."
        raise ApiError(401, "invalid_api_key", reason, headers=_CHALLENGE)
    return account


async def provide_caller(request: AnyRequest) -> Caller:
    return cast(Caller, request.scope["state"]["caller"])


class KeyCheck(ASGIMiddleware):
    scopes = (ScopeType.HTTP,)

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        options, accounts = scope["route_handler"].opt, self._accounts
        if "look_ups" not in options:
            return await next_app(scope, receive, send)
        caller: Caller | None = None

        async def metered(message: Message) -> None:
            if caller and message["type"] == "http.response.start":
                if message["status"] >= 400:
                    await caller.count(0)
                added = [(k.encode(), v.encode()) for k, v in caller.headers().items()]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            account = await authenticate(accounts, scope)
            plan = accounts.settings.plan(account.plan)
            caller = Caller(accounts, account.id, plan, accounts.clock(), plan_name=account.plan)
            await caller.admit(options["look_ups"])
            if options["paid"] and not plan.paid:
                reason = "This route needs a paid plan. Ask the operator for one."
                raise ApiError(403, "plan_upgrade_required", reason)
        except Exception as error:
            request = AnyRequest(scope)
            response = render_error(request, error).to_asgi_response(None, request)
            return await response(scope, receive, metered)
        scope["state"]["caller"] = caller
        return await next_app(scope, receive, metered)
