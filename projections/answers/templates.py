"""Which template belongs to which endpoint. One may be added before its endpoint is listed."""

from projections.answers.lookup import find_endpoint
from projections.folds.templates import TEMPLATES, Template, TemplateHistory
from projections.store.view import View


async def endpoint_url_for(view: View, url: str) -> str:
    """The endpoint that a normalised URL means, or that URL while none is listed."""
    endpoint = await find_endpoint(view, url)
    return endpoint.url if endpoint else url


async def template_histories(view: View) -> dict[str, TemplateHistory]:
    """By endpoint URL. Of two that turn out to mean one endpoint, the newer counts."""
    histories = sorted((await view.scan(TEMPLATES)).values(), key=lambda one: one.latest.seq)
    return {await endpoint_url_for(view, one.latest.url): one for one in histories}


async def templates_in_force(view: View) -> dict[str, Template]:
    """By endpoint URL."""
    histories = await template_histories(view)
    return {url: history.latest for url, history in histories.items() if not history.retired}
