"""What an agent reads to learn this deployment."""

from litestar import Router, get

from api.accounts.store import Accounts
from api.agent_guides import render_guide
from api.context import Context, Injected
from api.errors import AnyRequest
from api.openapi import openapi_document
from api.selling import Till


@get(["/SKILL.md", "/llms.txt", "/llms-full.txt"], media_type="text/plain")
async def get_guide(
    request: AnyRequest,
    context: Injected[Context],
    accounts: Injected[Accounts],
    till: Injected[Till | None],
) -> str:
    """No cache may keep them: without `public_url`, they name the host that the request did."""
    await context.notary.keys.refresh()
    return render_guide(
        request.scope["path"].strip("/"),
        context.settings.public_url or str(request.base_url),
        context,
        accounts.settings,
        sells=till is not None,
        openapi=openapi_document(request.app),
    )


ROUTER = Router("/", route_handlers=[get_guide], include_in_schema=False)
