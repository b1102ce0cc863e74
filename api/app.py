"""Builds the ASGI application from the routers that `api.routes` holds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

from litestar import Litestar, Router
from litestar.datastructures import State
from litestar.di import Provide

from api.accounts.access import KeyCheck, provide_caller
from api.accounts.store import Accounts
from api.arguments import CheckedRequest, QueryCheck
from api.context import Context
from api.edge.front import MAX_BODY_BYTES, Front
from api.errors import ErrorPage, render_error
from api.openapi import openapi_config
from api.routes import (
    accountability,
    accounts,
    agent_guides,
    claims,
    counterparties,
    endpoints,
    events,
    log,
    monitoring,
    pages,
    purchase_export,
    rankings,
    resources,
    router,
    scores,
    sellers,
    vantages,
)

ROUTES = (
    accountability,
    accounts,
    agent_guides,
    claims,
    counterparties,
    endpoints,
    events,
    log,
    monitoring,
    pages,
    purchase_export,
    rankings,
    resources,
    router,
    scores,
    sellers,
    vantages,
)


def create_app(
    context: Context, provided: Mapping[str, object], routers: Sequence[Router] = ()
) -> Front:
    """Handlers get each of `provided` by its name. `routers` are served beside `ROUTES`.

    Two names are special: `accounts` checks API keys, and `error_page`, an ErrorPage, renders
    the errors of pages, and those for browsers outside `/api/`.
    """
    page = cast(ErrorPage | None, provided.get("error_page"))
    accounts = cast(Accounts, provided["accounts"])
    dependencies = {"context": context, **provided}
    constants = {name: _constant(value) for name, value in dependencies.items()}
    app = Litestar(
        [*(module.ROUTER for module in ROUTES), *routers],
        dependencies={**constants, "caller": Provide(provide_caller)},
        middleware=[KeyCheck(accounts), QueryCheck()],
        exception_handlers={Exception: partial(render_error, page=page)},
        state=State(dependencies),  # for middleware, which is given no dependencies
        request_class=CheckedRequest,
        request_max_body_size=MAX_BODY_BYTES,
        logging_config=None,
        openapi_config=openapi_config(context.settings),
    )
    return Front(app, context.settings, accounts, page)


def _constant(value: object) -> Provide:
    def provide() -> object:
        return value

    return Provide(provide, sync_to_thread=False, use_cache=True)
