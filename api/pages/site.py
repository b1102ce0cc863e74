"""Turns a template and its values into a response that can run nobody else's code."""

import asyncio
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import Response

from api.errors import AnyRequest, ApiError
from api.pages import formats, wording
from api.pages.settings import SiteSettings
from api.settings import ApiSettings
from ledger.days import MINUTE_MS
from ledger.events.base import EndpointEvent
from ledger.events.core import LedgerCreated
from projections.answers.coverage import DayCoverage, coverage_by_day
from projections.answers.state import ObservatoryState, observatory_state
from projections.rules import DISCLAIMER
from projections.store.view import View

Page: TypeAlias = Response[str]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",  # the address of an unsigned dispute is its only secret
}
# Counting a large catalog reads every row, so a count is shown for a while, with its own stamp.
LARGE_CATALOG = 5000
RECOUNT_MS = MINUTE_MS


class Site:
    def __init__(
        self,
        settings: SiteSettings,
        folder: Path,
        created: LedgerCreated,
        api: ApiSettings,
        witness_keys: Sequence[str],
    ) -> None:
        self.settings, self.folder, self._public_url = settings, folder, api.public_url
        self.assets = {f.name: f.read_bytes() for f in (files(__package__) / "static").iterdir()}
        self._counted: tuple[int, ObservatoryState] | None = None
        self._covered: tuple[int, dict[str, DayCoverage]] | None = None
        self._counting = asyncio.Lock()
        self._templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            extensions=["jinja2.ext.do"],
        )
        self._templates.filters.update(formats.FILTERS)
        self._templates.tests["about_endpoint"] = lambda event: isinstance(event, EndpointEvent)
        self._templates.globals.update(
            site=settings,
            log=created,
            witness_keys=witness_keys,
            words=wording,
            link=formats.link,
            disclaimer=DISCLAIMER,
            static={
                name: f"/static/{name}?v={sha256(content).hexdigest()[:12]}"
                for name, content in self.assets.items()
            },
        )

    def page(self, request: AnyRequest, template: str, status: int = 200, **values: object) -> Page:
        base = (self._public_url or str(request.base_url)).rstrip("/")
        text = self._templates.get_template(template).render(
            {"path": request.scope["path"], "base": base, "stamp": None, **values}
        )
        kind = "application/atom+xml" if template.endswith(".xml") else "text/html"
        return Response(text, status_code=status, media_type=kind, headers=HEADERS)

    def error_page(self, request: AnyRequest, error: ApiError) -> Page:
        page = self.page(request, "error.html", error.status, error=error)
        page.headers = HEADERS | error.headers
        return page

    async def state(self, view: View) -> ObservatoryState:
        async with self._counting:
            if self._counted and abs(view.as_of - self._counted[0]) < RECOUNT_MS:
                return self._counted[1]
            state = await observatory_state(view)
            if state.endpoints.tracked >= LARGE_CATALOG:
                self._counted = view.as_of, state
            return state

    async def coverage(self, view: View) -> dict[str, DayCoverage]:
        async with self._counting:
            if self._covered and abs(view.as_of - self._covered[0]) < RECOUNT_MS:
                return self._covered[1]
            days = await coverage_by_day(view)
            if max(day.listed for day in days.values()) >= LARGE_CATALOG:
                self._covered = view.as_of, days
            return days
