"""The public site. Its handlers are in `api.pages.routes`."""

from litestar import Router
from litestar.di import Provide

from api.pages.routes import (
    counterparties,
    endpoints,
    evidence,
    forms,
    ledger,
    overview,
    reference,
    sellers,
)
from api.pages.site import Visit

_MODULES = (overview, endpoints, sellers, evidence, ledger, counterparties, forms, reference)

ROUTER = Router(
    "/",
    route_handlers=[handler for module in _MODULES for handler in module.HANDLERS],
    dependencies={"visit": Provide(Visit, sync_to_thread=False)},
    include_in_schema=False,
    opt={"page": True},
)
