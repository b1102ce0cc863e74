"""The OpenAPI document, in both spellings."""

from functools import lru_cache

import msgspec
from litestar import Litestar, Router, get

from api.caching import AN_HOUR
from api.errors import AnyRequest
from api.openapi import openapi_document


@lru_cache(1)
def _as_json(app: Litestar) -> bytes:
    return msgspec.json.encode(openapi_document(app))


@lru_cache(1)
def _as_yaml(app: Litestar) -> bytes:
    return msgspec.yaml.encode(msgspec.json.decode(_as_json(app)))


@get("/openapi.json", media_type="application/json")
async def get_openapi_json(request: AnyRequest) -> bytes:
    return _as_json(request.app)


@get("/openapi.yaml", media_type="application/yaml")
async def get_openapi_yaml(request: AnyRequest) -> bytes:
    return _as_yaml(request.app)


ROUTER = Router(
    "/",
    route_handlers=[get_openapi_json, get_openapi_yaml],
    cache_control=AN_HOUR,
    include_in_schema=False,
)
