"""Builds the ASGI application from the routers that `api.routes` holds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

from litestar import Litestar, Router
from litestar.di import Provide

from api.context import Context
from api.edge.front import MAX_BODY_BYTES, Front
from api.errors import ErrorPage, render_error
from api.openapi import openapi_config
from api.routes import all_routers


def create_app(
    context: Context, provided: Mapping[str, object], routers: Sequence[Router] = ()
) -> Front:
    """Handlers get each of `provided` by its name. `routers` are served beside those discovered.

    One name is special: `error_page`, an ErrorPage, renders errors for browsers outside `/api/`.
    """
    page = cast(ErrorPage | None, provided.get("error_page"))
    dependencies = {"context": context, **provided}
    app = Litestar(
        [*all_routers(), *routers],
        dependencies={name: _constant(value) for name, value in dependencies.items()},
        exception_handlers={Exception: partial(render_error, page=page)},
        request_max_body_size=MAX_BODY_BYTES,
        logging_config=None,
        openapi_config=None,
    )
    # Set afterwards, so that Litestar adds no schema pages, which load scripts from other hosts.
    app.openapi_config = openapi_config(context.settings)
    return Front(app, context.settings)


def _constant(value: object) -> Provide:
    def provide() -> object:
        return value

    return Provide(provide, sync_to_thread=False, use_cache=True)
