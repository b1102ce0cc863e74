"""Finds the endpoint that a typed URL means."""

from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.rules.urls import (
    endpoint_id,
    fits_template,
    is_placeholder,
    normalise_url,
    split_url,
)
from projections.store.view import View


async def find_endpoint(view: View, url: str) -> Endpoint | None:
    """As given, then by origin and path, route template, and path in any case. Raises BadUrl."""
    url = normalise_url(url)
    if exact := await view.get(ENDPOINTS, endpoint_id(url)):
        return exact
    origin, path = split_url(url)
    key = (
        await _by_route(view, origin + path)
        or await _by_template(view, origin, path)
        or await _by_route_in_any_case(view, origin, path)
    )
    return await view.get(ENDPOINTS, key) if key else None


async def _by_route(view: View, route: str) -> str | None:
    rows = await view.select(
        f"SELECT key FROM {view.table(ENDPOINTS)} WHERE route = ?"
        " ORDER BY listed DESC, LENGTH(url), url LIMIT 1",
        (route,),
    )
    return rows[0][0] if rows else None


async def _by_route_in_any_case(view: View, origin: str, path: str) -> str | None:
    """Paths that differ only in case may be different sellers', so it never picks among them."""
    rows = await view.select(
        f"SELECT DISTINCT route FROM {view.table(ENDPOINTS)}"
        " WHERE route >= ? AND route < ? AND LOWER(route) = ?",
        (origin + "/", origin + "0", (origin + path).encode().lower().decode()),  # ASCII alone
    )
    return await _by_route(view, rows[0][0]) if len(rows) == 1 else None


async def _by_template(view: View, origin: str, path: str) -> str | None:
    rows = await view.select(
        f"SELECT key, template, listed FROM {view.table(ENDPOINTS)}"
        " WHERE template >= ? AND template < ?",
        (origin + "/", origin + "0"),  # "0" follows "/"
    )
    fitting = [
        (not listed, sum(map(is_placeholder, template.split("/"))), key)
        for key, template, listed in rows
        if fits_template(path, template.removeprefix(origin))
    ]
    return min(fitting)[2] if fitting else None
