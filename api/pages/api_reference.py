"""The OpenAPI document, arranged for reading."""

from functools import lru_cache
from typing import Any, NamedTuple

from litestar import Litestar

from api.openapi import openapi_document

Schema = dict[str, Any]


class Field(NamedTuple):
    name: str
    kind: str
    required: bool
    about: str = ""


class Operation(NamedTuple):
    method: str
    path: str
    about: str
    keyed: bool
    takes: list[Field]
    gives: list[Field]
    errors: dict[str, str]  # beyond those of every route


@lru_cache(1)
def api_reference(app: Litestar) -> dict[str, list[Operation]]:
    """By tag."""
    document, found = openapi_document(app), dict[str, list[Operation]]()
    schemas = document["components"]["schemas"]
    operations = [(p, m, o) for p, item in document["paths"].items() for m, o in item.items()]
    shared = set.intersection(*(set(operation["responses"]) for *_, operation in operations))
    for path, method, operation in operations:
        responses = operation["responses"]
        parameters = [
            Field(p["name"], _kind(p["schema"]), p.get("required", False), p.get("description", ""))
            for p in operation.get("parameters", ())
        ]
        found.setdefault(operation.get("tags", ["Other"])[0], []).append(
            Operation(
                method.upper(),
                path,
                operation.get("description", ""),
                "security" in operation,
                parameters + _fields(operation.get("requestBody", {}), schemas),
                _fields(responses[min(responses)], schemas),
                {s: r["description"] for s, r in responses.items() if s > "4" and s not in shared},
            )
        )
    return dict(sorted(found.items()))


def _fields(message: Schema, schemas: Schema) -> list[Field]:
    """Of a JSON body, or of each row where it is an array."""
    schema = message.get("content", {}).get("application/json", {}).get("schema", {})
    schema = _choices(schema.get("items", schema))[0]
    schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
    return [
        Field(name, _kind(part), name in schema.get("required", ()))
        for name, part in schema.get("properties", {}).items()
    ]


def _choices(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf") or [schema])


def _kind(schema: Schema) -> str:
    if (choices := _choices(schema)) != [schema]:
        return " | ".join(dict.fromkeys(map(_kind, choices)))
    if "enum" in schema:
        return " | ".join("null" if value is None else str(value) for value in schema["enum"])
    if "items" in schema:
        return f"array of {_kind(schema['items'])}"
    kind = schema.get("type", "object")
    return " | ".join(kind) if isinstance(kind, list) else str(kind)
