"""The public site. Its handlers are in `api.pages.routes`."""

from litestar import Router

from api.pages.routes import counterparties, endpoints, forms, ledger, overview, records, reference

ROUTER = Router(
    "/",
    route_handlers=[
        handler
        for module in (overview, endpoints, ledger, counterparties, records, forms, reference)
        for handler in module.HANDLERS
    ],
    include_in_schema=False,
    opt={"page": True},
)
