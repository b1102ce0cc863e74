"""A template's request, with its secrets read from the environment at the last moment."""

import html
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from ledger.errors import UsageError
from ledger.events.templates import TemplateSpec

SECRET = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")
OWN_PREFIX = "PROBELOG_"  # the wallet's key and its kin are never sent to anyone
MIN_SECRET_CHARS = 8  # masking a shorter value would hit bought content by chance


class SecretUnavailable(UsageError):
    """A template names a variable that is unset or unfit to send."""


@dataclass(frozen=True)
class TemplateRequest:
    """It holds secret values: never log or store it, or send its headers to another origin."""

    method: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes | None = field(repr=False)


def make_request(spec: TemplateSpec, environ: Mapping[str, str] = os.environ) -> TemplateRequest:
    """Raises SecretUnavailable."""
    headers = {name: _fill(value, str, environ) for name, value in spec.headers}
    content_type = next((v for name, v in spec.headers if name.lower() == "content-type"), "")
    escape = _in_json if "json" in content_type else _in_url if "form" in content_type else str
    body = None if spec.body is None else _fill(spec.body, escape, environ).encode()
    return TemplateRequest(spec.method, fill_url(spec.url, environ), headers, body)


def fill_url(url: str, environ: Mapping[str, str] = os.environ) -> str:
    return _fill(url, _in_url, environ)


def secret_names(spec: TemplateSpec) -> list[str]:
    texts = [spec.url, spec.body or "", *(value for _, value in spec.headers)]
    texts += [spec.ground_truth.url] if spec.ground_truth else []
    return sorted({name for text in texts for name in SECRET.findall(text)})


def mask_secrets(
    content: bytes, spec: TemplateSpec, environ: Mapping[str, str] = os.environ
) -> bytes:
    """Sellers echo requests. Call this on whatever one sent, before it is stored."""
    for name in secret_names(spec):
        value = environ.get(name, "").strip()
        if len(value) >= MIN_SECRET_CHARS:
            mask = (b"1" if value.isdigit() else b"x") * len(value)  # JSON keeps its types
            content = re.sub(b"".join(map(_spellings, value)), mask, content, flags=re.IGNORECASE)
    return content


def _spellings(character: str) -> bytes:
    """As it is, or as a URL, a form, JSON or HTML escapes it."""
    code = ord(character)
    escaped = [f"%25{code:02x}", f"%{code:02x}", f"\\u{code:04x}", html.escape(character)]
    escaped += {" ": ["+"], "/": ["\\/"]}.get(character, [])
    choices = dict.fromkeys([*escaped, _in_json(character), character])
    return f"(?:{'|'.join(map(re.escape, choices))})".encode(errors="replace")


def _fill(text: str, escape: Callable[[str], str], environ: Mapping[str, str]) -> str:
    return SECRET.sub(lambda named: escape(_secret(named[1], environ)), text)


def _secret(name: str, environ: Mapping[str, str]) -> str:
    if name.startswith(OWN_PREFIX):
        raise SecretUnavailable(f"A template may not send {name}, which is Probelog's own.")
    value = environ.get(name, "").strip()
    if not (len(value) >= MIN_SECRET_CHARS and value.isascii() and value.isprintable()):
        raise SecretUnavailable(
            f"The template needs {name}. Set it to one line of {MIN_SECRET_CHARS} or more ASCII "
            "characters."
        )
    return value


def _in_url(value: str) -> str:
    return quote(value, safe="", errors="replace")


def _in_json(value: str) -> str:
    return json.dumps(value)[1:-1]
