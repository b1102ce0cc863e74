"""The public site, and errors as pages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from api.pages.site import Site
from probelog.deployment import Deployment


@asynccontextmanager
async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    settings, created = deployment.settings, deployment.ledger.created
    witness_keys = [witness.key for witness in settings.witnessing.witnesses]
    site = Site(settings.site, deployment.folder, created, settings.api, witness_keys)
    yield {"site": site, "error_page": site.error_page}
