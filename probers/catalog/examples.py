"""Turns a listing's declared input into a request: the seller's example, or else our guess."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import httpx
from msgspec.structs import replace

from ledger.events.catalog import GUESSED, ExampleInput
from ledger.text import clean, is_clean
from probers.catalog.guesses import harmless_choice, made_up
from probers.checking.dialects import is_schema
from probers.checking.documents import dig
from projections.rules.urls import MAX_URL_CHARS, is_placeholder, is_template

_TYPE_NAME = re.compile(
    r"(?:string|str|text|number|float|integer|int|boolean|bool|object|array|any)\b.*", re.IGNORECASE
)
_OPTIONAL = re.compile(r"\?$|\boptional\b|\|\s*(?:null|undefined)", re.IGNORECASE)

MAX_BODY_CHARS = 8192
MAX_MISSING = 20
MAX_NAME_CHARS = 60
_METHODS_WITHOUT_BODY = (None, "GET", "HEAD")
_HEADERS_WE_SEND = {"accept", "content-type", "payment-signature", "user-agent", "x-payment"}
_MULTIPART = "multipart/form-data; boundary=probelog-example"
_SLOT = re.compile(r"^:(\w+)\??$|(?<![{\[<])[{\[<]++\.*+([\w-]++)[}\]>]+")
_SPELLINGS = {
    "body": ("body", "bodyFields", "body_fields", "bodyParams"),
    "queryParams": ("queryParams", "query_params", "query"),
    "pathParams": ("pathParams", "path_params"),
    "headers": ("headers", "headerFields", "header_fields"),
}


class Samples(NamedTuple):
    values: dict[str, Any]
    missing: dict[str, Any]  # the fields that are required, and given no value
    guessed: bool = False  # a value is a schema's default or first choice, which is no example

    @property
    def empty(self) -> bool:
        return not (self.values or self.missing)


def given_samples(example: Any, schema: Any) -> Samples:
    """Version 2 keeps a sample apart from the schema that says what is required."""
    if is_schema(example) and "properties" in example:
        return described_samples(example)
    described = described_samples(schema) if "properties" in _mapping(schema) else Samples({}, {})
    if not (values := _mapping(example)):
        return described
    lacking = (name for name in _required_names(schema) if name not in values)
    added = {name: described.values[name] for name in lacking if name in described.values}
    missing = {name: field for name, field in described.missing.items() if name not in values}
    return Samples(values | added, missing, bool(added) and described.guessed)


def described_samples(fields: Any, *, bare_values: bool = False) -> Samples:
    """Of a JSON Schema or a field map. `bare_values`: a plain value may be a sample itself."""
    required = dict.fromkeys(_required_names(fields), True)
    if is_schema(fields) or isinstance(dig(fields, "fields"), dict):
        fields = required | _mapping(fields.get("properties") or fields.get("fields"))
        bare_values = False
    samples, guessed = Samples({}, {}), False
    for name, field in _mapping(fields).items():
        if bare_values and not _describes(field):
            samples.values[name] = field
            continue
        needed = name in required or _is_required(field)
        value, is_guess = _sample_of(name, field, needed)
        if value is not None:
            samples.values[name] = value
            guessed = guessed or is_guess
        elif needed:
            samples.missing[name] = field
    return samples._replace(guessed=guessed)


def _describes(field: Any) -> bool:
    if isinstance(field, str):
        return _TYPE_NAME.fullmatch(field) is not None or len(field.split()) > 3
    return field is None or is_schema(field)


def _is_required(field: Any) -> bool:
    """A field that is only named is taken as required: a guess the other way spends money."""
    if isinstance(field, str):
        return _OPTIONAL.search(field) is None
    return dig(field, "required") in (True, "true")


def _sample_of(name: str, field: Any, needed: bool) -> tuple[Any, bool]:
    """A field's value, and whether it is a guess. An optional one is sent only with an example."""
    shown = (dig(field, "example"), dig(field, "examples", "0"))
    if (found := next((v for v in shown if v not in (None, "")), None)) is not None or not needed:
        return found, False
    found = harmless_choice(name, field)
    if found is None and isinstance(dig(field, "properties"), dict):
        inner = described_samples(field)
        return (inner.values if inner.values and not inner.missing else None), inner.guessed
    return found, True


def _required_names(schema: Any) -> list[str]:
    names = dig(schema, "required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def example_input(
    url: str, method: str | None, declared: Any, schema: Any, v2: bool
) -> ExampleInput:
    """`schema` describes `declared`, where the listing has one.

    Values are made up only if that completes the request, and never for its path or headers.
    """
    body, query, path, headers = _parts(method, declared, schema, v2)
    filled = _filled_path(urlsplit(url).path, body.values | query.values | path.values)
    given = _request(url, method, declared, body, query, headers)
    if given.missing:
        guess = _request(url, method, declared, _completed(body), _completed(query), headers)
        if not guess.missing:
            given = replace(guess, missing=tuple(GUESSED + name for name in given.missing))
    return replace(given, path=filled)


def _completed(samples: Samples) -> Samples:
    made = {name: made_up(name, field) for name, field in samples.missing.items()}
    values = {name: value for name, value in made.items() if value is not None}
    return Samples(samples.values | values, {name: None for name in made if name not in values})


def _request(
    url: str, method: str | None, declared: Any, body: Samples, query: Samples, headers: Samples
) -> ExampleInput:
    in_url = dict(parse_qsl(urlsplit(url).query))
    added = {name: value for name, value in query.values.items() if name not in in_url}
    pairs = _pairs(added, MAX_URL_CHARS)
    missing = [*body.missing, *(name for name in query.missing if name not in in_url)]
    missing += [name for name, value in in_url.items() if is_template(value) and value != "*"]
    missing += [name for name in headers.missing if name.lower() not in _HEADERS_WE_SEND]
    if pairs is None or not all(is_clean(n + v) for n, v in pairs) or _too_long(pairs):
        pairs, missing = [], [*missing, "query"]
    content = content_type = None
    if method not in _METHODS_WITHOUT_BODY:
        with suppress(UnicodeEncodeError):  # half of a surrogate pair cannot be sent
            content, content_type = _encoded(declared, body.values)
        if content is None:
            missing.append("body")
    names = dict.fromkeys(clean(name, MAX_NAME_CHARS).replace(GUESSED, "?") for name in missing)
    return ExampleInput(None, tuple(pairs), content, content_type, tuple(names)[:MAX_MISSING])


def shows_example(method: str | None, declared: Any, schema: Any, v2: bool) -> bool:
    """Whether the request is the seller's own: it has input, and none of it is our guess."""
    sent = _parts(method, declared, schema, v2)[:3]
    whole = dig(declared, "body") if method not in _METHODS_WITHOUT_BODY else None
    is_text = isinstance(whole, str) and dig(declared, "bodyType") == "text"
    given = any(part.values for part in sent) or (whole and (is_text or isinstance(whole, list)))
    return bool(given) and not any(part.guessed for part in sent)


def _parts(method: str | None, declared: Any, schema: Any, v2: bool) -> tuple[Samples, ...]:
    """The samples for the body, the query, the path and the headers."""
    body, query, path, headers = (_samples(declared, schema, part, v2) for part in _SPELLINGS)
    if isinstance(dig(declared, "properties"), dict) and body.empty and query.empty:
        body = described_samples({"type": "object"} | _only(declared, "properties", "required"))
    if method in _METHODS_WITHOUT_BODY:  # some sellers describe a GET's query as a body
        query, body = (body if query.empty else query), Samples({}, {})
    return body, query, path, headers


def _samples(declared: Any, schema: Any, part: str, v2: bool) -> Samples:
    key = next((key for key in _SPELLINGS[part] if dig(declared, key)), part)
    if v2 and key == part:
        return given_samples(dig(declared, key), dig(schema, "properties", part))
    return described_samples(dig(declared, key), bare_values="fields" not in key.lower())


def _only(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: mapping[key] for key in keys if key in mapping}


def _filled_path(path: str, values: dict[str, Any]) -> str | None:
    """None where there is no placeholder, or one that no sample fills."""
    room = MAX_URL_CHARS

    def fill(slot: re.Match[str]) -> str:
        nonlocal room
        if (room := room - len(text := _as_text(values[slot[1] or slot[2]]))) < 0:
            raise OverflowError
        return text

    segments = path.split("/")
    for index, segment in enumerate(segments):
        if is_placeholder(segment):
            try:
                text = _SLOT.sub(fill, unquote(segment))
            except (KeyError, OverflowError):
                return None
            if text in ("", ".", "..") or is_placeholder(text) or not is_clean(text):
                return None
            segments[index] = quote(text, safe="@")
    filled = "/".join(segments)
    return filled if filled != path and len(filled) <= MAX_URL_CHARS else None


def _pairs(values: dict[str, Any], max_chars: int) -> list[tuple[str, str]] | None:
    """None if they pass `max_chars`. A list repeats its name, so they can outgrow the listing."""
    pairs = [
        (name, _as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return pairs if sum(len(name) + len(text) + 1 for name, text in pairs) <= max_chars else None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _too_long(pairs: list[tuple[str, str]]) -> bool:
    return len(urlencode(pairs)) > MAX_URL_CHARS


def _encoded(declared: Any, values: dict[str, Any]) -> tuple[str | None, str | None]:
    """The body and its type; neither where it cannot go into an event."""
    whole = dig(declared, "body")
    kind = str(dig(declared, "bodyType") or dig(declared, "body_type") or dig(whole, "contentType"))
    fields = _pairs(values, MAX_BODY_CHARS) if "multipart" in kind or "form" in kind else []
    if fields is None or not all(is_clean(name) for name in values):
        return None, None
    if "multipart" in kind:
        files = [(name, (None, value.encode())) for name, value in fields]
        request = httpx.Request("POST", "/", files=files, headers={"Content-Type": _MULTIPART})
        content, content_type = request.read().decode(), _MULTIPART
    elif "form" in kind:
        content, content_type = urlencode(fields), "application/x-www-form-urlencoded"
    elif kind == "text" and isinstance(whole, str):
        content, content_type = whole.encode().decode(), "text/plain"
    else:
        document = whole if isinstance(whole, list) else values
        content, content_type = json.dumps(document, separators=(",", ":")), "application/json"
    fits = len(json.dumps(content)) <= MAX_BODY_CHARS and "\x00" not in content
    return (content, content_type) if fits else (None, None)
