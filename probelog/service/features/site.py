"""The public site, and errors as pages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from api.pages.site import Site
from probelog.deployment import Deployment


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    settings = deployment.settings
    site = Site(settings.site, deployment.folder, deployment.ledger.created, settings.api)
    yield {"site": site, "error_page": site.error_page}
