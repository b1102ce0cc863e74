"""What routes need beyond their Context, one module for each feature.

A module here defines `provide`, which each API worker enters at start-up and leaves at shutdown:

    @asynccontextmanager
    async def provide(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
        async with open_chain(deployment.settings.chain) as chain:
            yield {"chain": chain}

A handler or a dependency then takes the parameter `chain: Injected[Chain]`.
"""

import importlib
import pkgutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from probelog.deployment import Deployment


@asynccontextmanager
async def open_features(deployment: Deployment) -> AsyncIterator[dict[str, object]]:
    provided: dict[str, object] = {}
    async with AsyncExitStack() as stack:
        for module in pkgutil.iter_modules(__path__):
            provide = importlib.import_module(f"{__name__}.{module.name}").provide
            offered = await stack.enter_async_context(provide(deployment))
            if taken := sorted(provided.keys() & offered.keys()):
                raise ValueError(f"The feature {module.name} provides {taken}, as another does.")
            provided |= offered
        yield provided
