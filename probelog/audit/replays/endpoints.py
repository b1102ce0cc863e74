"""Endpoints, and the state of the whole catalog."""

import secrets
from collections.abc import Mapping
from typing import Any

from probelog.audit.replays.base import Params, Route
from projections.answers.endpoints import MAX_PAGE_SIZE, endpoint_answer, endpoint_list
from projections.answers.state import observatory_state

SINGLE_ENDPOINTS = 3


def _pages(_: Mapping[str, Any]) -> list[Params]:
    """The first pages, and some from a place that the server cannot foresee."""
    return [{"limit": str(MAX_PAGE_SIZE)}, {"limit": "50", "cursor": secrets.token_hex(16)}]


def _some_ids(answers: Mapping[str, Any]) -> list[Params]:
    rows = answers[ENDPOINT_LIST.path]["endpoints"]
    chosen = secrets.SystemRandom().sample(rows, min(len(rows), SINGLE_ENDPOINTS))
    return [{"id": row["id"]} for row in chosen]


ENDPOINT_LIST = Route(
    "/api/v1/endpoints",
    lambda view, asked: endpoint_list(view, cursor=asked.get("cursor"), limit=int(asked["limit"])),
    _pages,
)
ENDPOINT = Route(
    "/api/v1/endpoints/{id}", lambda view, asked: endpoint_answer(view, asked["id"]), _some_ids
)
STATE = Route("/api/v1/observatory/state", lambda view, _: observatory_state(view))
