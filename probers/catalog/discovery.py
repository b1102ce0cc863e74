"""What a seller's own documents say that it sells: `/.well-known/x402`, or OpenAPI.

Each becomes a draft of a catalog's listing, which lacks its terms until the endpoint states them.
The conventions are those of x402scan's discovery guide.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from probers.checking.documents import dig, path_steps

DOCUMENT_PATHS = ("/openapi.json", "/.well-known/openapi.json", "/.well-known/x402")
MAX_SCHEMA_CHARS = 32_000
MAX_SCHEMA_DEPTH = 12
MAX_SERVERS = 10
_PLACES = {"query": "queryParams", "path": "pathParams", "header": "headers"}

Draft = dict[str, Any]


def drafts_in(document: Any, url: str) -> Iterator[Draft]:
    """`url` is the document's own. A draft may name any origin: the caller must check that."""
    if isinstance(paths := dig(document, "paths"), dict):
        for path, item in paths.items():
            for method in ("get", "post"):
                if _is_paid(operation := dig(item, method)):
                    server = _server(url, operation, item, document)
                    resource = _joined(url, server.rstrip("/") + "/" + path.lstrip("/"))
                    yield _of_operation(document, item, operation, method.upper(), resource)
    elif isinstance(resources := _either(document, "resources", "endpoints", "items"), list):
        for resource in resources:  # a URL or a path, perhaps after its method
            named = _either(resource, "url", "resource", "path")
            if isinstance(named, str):
                before, _, address = named.strip().rpartition(" ")
                yield {
                    "resource": _joined(url, address),
                    "method": dig(resource, "method") or before,
                }


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return address


def _is_paid(operation: Any) -> bool:
    stated = dig(operation, "x-payment-info"), dig(operation, "responses", "402")
    return isinstance(operation, dict) and stated != (None, None)


def _either(part: Any, *keys: str) -> Any:
    """Its value under the first of these keys that has one, or else itself."""
    return next(filter(None, (dig(part, key) for key in keys)), part)


def _server(url: str, *parts: Any) -> str:
    """Of the first part that names servers: one on the document's own origin, if there is one."""
    servers = next(filter(None, (dig(part, "servers") for part in parts)), None)
    named = (dig(servers, str(place), "url") for place in range(MAX_SERVERS))
    found, own = [_joined(url, one) for one in named if isinstance(one, str)], _joined(url, "/")
    return min(found, key=lambda server: not f"{server}/".startswith(own), default="/")


def _of_operation(document: Any, item: Any, operation: Any, method: str, resource: str) -> Draft:
    """Its input is declared as the Bazaar extension would."""
    declared: dict[str, Any] = {"type": "http", "method": method}
    schemas: dict[str, Any] = {}
    lists = (_inlined(document, dig(part, "parameters")) for part in (item, operation))
    for parameter in (one for some in lists if isinstance(some, list) for one in some):
        if place := _PLACES.get(str(dig(parameter, "in"))):
            name, schema = str(parameter.get("name")), parameter.get("schema")
            fields = schemas.setdefault(place, {"type": "object", "properties": {}, "required": []})
            field = schema if isinstance(schema, dict) else {}
            fields["properties"][name] = {"example": _example(parameter)} | field
            fields["required"] += [name] if parameter.get("required") else []
    if body := dig(_inlined(document, operation.get("requestBody")), "content", "application/json"):
        declared |= {"bodyType": "json", "body": _example(body) or _example(dig(body, "schema"))}
        schemas["body"] = dig(body, "schema")
    bazaar = {
        "info": {"input": declared},
        "schema": {"properties": {"input": {"properties": schemas}}},
    }
    said = (operation.get("summary"), operation.get("description"))
    description = ". ".join(text for text in said if isinstance(text, str))
    return {"resource": resource, "description": description, "extensions": {"bazaar": bazaar}}


def _example(part: Any) -> Any:
    named = dig(part, "examples")
    first = dig(next(iter(named.values()), None), "value") if isinstance(named, dict) else None
    found = (dig(part, "example"), first, dig(part, "examples", "0"))
    return next((value for value in found if value is not None), None)


def _inlined(document: Any, part: Any) -> Any:
    """With references into the document replaced, up to a size. Others are never fetched."""
    room = MAX_SCHEMA_CHARS

    def inline(node: Any, depth: int) -> Any:
        nonlocal room
        if room < 0 or depth > MAX_SCHEMA_DEPTH or (room := room - _chars(node)) < 0:
            return {"$ref": "#"}  # for which nothing is guessed
        if not isinstance(node, dict | list):
            return node
        if isinstance(node, list):
            return [inline(one, depth + 1) for one in node]
        if isinstance(reference := node.get("$ref"), str) and reference.startswith("#/"):
            return inline(dig(document, *path_steps(reference[1:200])), depth + 1)
        return {key: inline(value, depth + 1) for key, value in node.items()}

    return inline(part, 0)


def _chars(node: Any) -> int:
    """Roughly what a node takes as JSON, without its children."""
    if isinstance(node, dict):
        return sum(len(key) + 10 for key in node)
    return 10 * len(node) if isinstance(node, list) else len(str(node))
