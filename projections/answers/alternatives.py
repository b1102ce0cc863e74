"""Endpoints that deliver, and that seem to sell what another one sells."""

import re

from projections.folds.endpoints import ENDPOINTS
from projections.rules.urls import endpoint_id
from projections.store.view import View

MAX_COMPARED = 200
MAX_ALTERNATIVES = 3
MIN_LIKENESS = 0.3

_EMPTY_WORDS = {"and", "any", "api", "for", "from", "get", "per", "that", "the", "with", "your"}


async def alternatives_to(view: View, url: str) -> list[str]:
    """The URLs of ALLOW endpoints that are described like this one, the most alike first."""
    table, key = view.table(ENDPOINTS), endpoint_id(url)
    own = await view.select(f"SELECT capability, words FROM {table} WHERE key = ?", (key,))
    if not own:
        return []
    capability, wanted = own[0][0], _words(own[0][1])
    rows = await view.select(
        f"SELECT url, words FROM {table} WHERE bought = 1 AND listed = 1 AND decision = 'ALLOW'"
        " AND capability = ? AND key != ? ORDER BY standing, key LIMIT ?",
        (capability, key, MAX_COMPARED),
    )
    likeness = {other: _likeness(wanted, _words(words)) for other, words in rows}
    alike = [other for other in likeness if likeness[other] >= MIN_LIKENESS]
    return sorted(alike, key=likeness.__getitem__, reverse=True)[:MAX_ALTERNATIVES]


def _words(text: str) -> set[str]:
    """Those of its path, name and description."""
    return set(re.findall(r"[^\W\d_]{3,}", text.lower().split("/", 3)[-1])) - _EMPTY_WORDS


def _likeness(ours: set[str], theirs: set[str]) -> float:
    """The share of their words that both have, so that stuffing a listing with words loses."""
    return len(ours & theirs) / (len(ours | theirs) or 1)
