"""Output declarations in each dialect: written from a sample, and read back into one."""

from typing import Any, Literal

from sandbox.listings import dig
from sandbox.terms import Json

Dialect = Literal["schema", "field_map", "example", "none"]
UNDECLARED_GOODS = {"result": "ok"}
_MAX_DEPTH = 12
_MAX_ITEMS = 100
_SAMPLES: Json = {
    "string": "sample",
    "boolean": True,
    "integer": 1,
    "number": 1.5,
    "array": [],
    "object": {},
    "null": None,
}
_FORMAT_SAMPLES = {
    "uuid": "00000000-0000-4000-8000-000000000000",
    "date": "2025-01-01",
    "date-time": "2025-01-01T00:00:00Z",
    "email": "sample@seller.test",
    "uri": "https://seller.test/sample",
}


def declare(document: Json, dialect: Dialect, sample: Json) -> None:
    """Add the declaration to a challenge or listing, where its version keeps it."""
    if dialect == "none":
        return
    types = {key: _type_name(value) for key, value in sample.items()}
    properties = {key: {"type": name} for key, name in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(sample)}
    declared = {"schema": schema, "field_map": types, "example": sample}[dialect]
    if document["x402Version"] == 1:
        for offer in document["accepts"]:
            offer["outputSchema"]["output"] = declared
        return
    bazaar = document["extensions"]["bazaar"]
    bazaar["info"]["output"] = {"type": "json", "example": sample}
    if dialect != "example":
        output = {"type": "object", "properties": {"example": schema}}
        bazaar["schema"] = {"type": "object", "properties": {"output": output}}


def goods_of(listing: Json) -> object:
    """A response made from the listing's own example, schema or field map."""
    bazaar = dig(listing, "extensions", "bazaar")
    if example := dig(bazaar, "info", "output", "example"):
        return example
    declared = (
        dig(bazaar, "schema", "properties", "output", "properties", "example")
        or dig(listing, "accepts", 0, "outputSchema", "output")
        or {}
    )
    if dig(declared, "input", "type") == "http":  # the whole outputSchema, written twice
        declared = dig(declared, "output") or declared
    declared = dig(declared, "content", "application/json", "schema") or declared
    if dig(declared, "type") == "json":
        declared = dig(declared, "schema") or declared
    goods = _sample(_inlined(declared, declared, _MAX_DEPTH), _MAX_DEPTH)
    if isinstance(goods, dict) and goods.get("error") == _SAMPLES["string"]:
        goods["error"] = ""  # an honest seller leaves a declared error empty
    return goods or UNDECLARED_GOODS


def _inlined(part: Any, root: Any, depth: int) -> Any:
    """With each local `$ref` replaced by what it names."""
    if depth and isinstance(part, list):
        return [_inlined(item, root, depth - 1) for item in part]
    if not (depth and isinstance(part, dict)):
        return part
    if str(part.get("$ref")).startswith("#/"):
        return _inlined(dig(root, *part["$ref"].split("/")[1:]), root, depth - 1)
    return {key: _inlined(value, root, depth - 1) for key, value in part.items()}


def _type_name(value: object) -> str:
    return next(name for name, sample in _SAMPLES.items() if type(value) is type(sample))


def _named_type(text: Any) -> str | None:
    """The first JSON type in `string`, `string|null` or `["string", "null"]`."""
    names = text.lower().split("|") if isinstance(text, str) else text
    names = [str(name).strip() for name in names] if isinstance(names, list) else []
    return next((name for name in names if name in _SAMPLES), None)


def _sample(declared: Any, depth: int) -> Any:
    if depth == 0:
        return None
    if isinstance(declared, str):
        kind = _named_type(declared)
        return _SAMPLES[kind] if kind else declared
    if isinstance(declared, list):
        return [_sample(item, depth - 1) for item in declared]
    if not isinstance(declared, dict):
        return declared
    for keyword in ("oneOf", "anyOf"):
        if (first := dig(declared, keyword, 0)) is not None:
            return _sample(first, depth - 1)
    kind = _named_type(declared.get("type"))
    if isinstance(declared.get("properties"), dict):
        return {key: _sample(part, depth - 1) for key, part in declared["properties"].items()}
    if kind is None:
        return {key: _sample(part, depth - 1) for key, part in declared.items()}
    return _typed_sample(declared, kind, depth)


def _typed_sample(schema: Json, kind: str, depth: int) -> Any:
    if "const" in schema:
        return schema["const"]
    if isinstance(schema.get("enum"), list) and schema["enum"]:
        return schema["enum"][0]
    if kind == "string":
        return _FORMAT_SAMPLES.get(str(schema.get("format")), _SAMPLES[kind])
    if kind == "array" and "items" in schema:
        least = schema.get("minItems")
        count = min(least, _MAX_ITEMS) if isinstance(least, int) and least > 0 else 1
        return [_sample(schema["items"], depth - 1)] * count
    return schema.get("minimum", _SAMPLES[kind])
