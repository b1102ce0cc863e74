"""The request that a purchase sends: the operator's template, or else the listing's."""

import mimetypes
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from ledger.events.catalog import SAMPLE, Listing
from ledger.events.payments import RequestSource
from ledger.text import clean
from probers.buying.refusals import Refused
from probers.buying.side_effects import side_effect
from probers.catalog.listings import has_own_example
from probers.checking.requests import SecretUnavailable, make_request
from probers.liveness.requests import listed_request, methods_to_try
from probers.outbound.client import Fetched
from projections.folds.templates import Template
from projections.rules.urls import is_template, split_url

MAX_NAMES_CHARS = 120
JSON, EVENT_STREAM = "application/json", "text/event-stream"
_MEDIA_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+*-]{1,100}")
_ASKS_FOR_EVENTS = re.compile(rb'"jsonrpc"\s*:|"stream"\s*:\s*true')
_side_effect = lru_cache(2**18)(side_effect)  # each run of the buyer screens the whole catalog


@dataclass(frozen=True)
class Request:
    """A template's may hold secrets: never log or store it."""

    method: str
    url: str = field(repr=False)
    body: bytes | None = field(default=None, repr=False)
    content_type: str | None = None
    secret_headers: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": self.content_type} if self.content_type else {}

    def redirected(self, fetched: Fetched) -> "Request":
        """The hop that gave the answer. Payment goes there, since redirects drop its header."""
        if not fetched.redirects:
            return self
        last = replace(self, url=fetched.url)
        if urlsplit(fetched.url)[:2] != urlsplit(self.url)[:2]:
            last = replace(last, secret_headers={})
        if min(fetched.redirects) < 307:
            last = replace(last, method="GET", body=None, content_type=None)
        return last


def requests_for(url: str, listing: Listing, template: Template | None) -> list[Request]:
    """To try in order, until one meets a challenge. Raises Refused."""
    requests = [_of_template(template)] if template else _of_example(url, listing)
    check_harmless(requests[0].method, url, listing, template)
    if template is None and listing.example.missing and not listing.example.is_guess:
        names = clean(", ".join(listing.example.missing), MAX_NAMES_CHARS)
        raise Refused("input_unknown", f"It requires {names}, and gives no sample.")
    if is_template(split_url(requests[0].url)[1]):
        raise Refused("input_unknown", "Its path has a placeholder, and it gives no sample.")
    return requests


def source_of(request: Request, listed: Listing, raw: Any, templated: bool) -> RequestSource:
    """Where a request came from. `raw` is the listing as its catalog gave it, if we have that."""
    if templated:
        return "template"
    example = listed.example
    dropped = request.body is None and example.body not in (None, "{}")  # by a redirect
    if listed.fingerprint.startswith(SAMPLE) and not dropped:
        return "sample"
    sent = example.path or example.query or example.body not in (None, "{}")
    own = sent and not dropped and isinstance(raw, dict) and has_own_example(raw)
    return "example" if own and not example.is_guess else "guess"


def accept_for(request: Request, media_type: str) -> str:
    """What the listing promises comes first. MCP servers insist on JSON and events together."""
    promised = media_type.partition(";")[0].strip().lower()
    promised = mimetypes.types_map.get(f".{promised}", promised)
    wanted = [promised if _MEDIA_TYPE.fullmatch(promised) else JSON]
    if wanted == [EVENT_STREAM] or _ASKS_FOR_EVENTS.search(request.body or b""):
        wanted += [JSON, EVENT_STREAM]
    return ", ".join([*dict.fromkeys(wanted), "*/*;q=0.8"])


def check_harmless(method: str, url: str, listing: Listing, template: Template | None) -> None:
    opted_in = template is not None and template.spec.side_effects
    if not opted_in and (sign := _side_effect(method, split_url(url)[1], listing.description)):
        raise Refused("side_effects", f"Buying would act: {sign}. A template can opt in.")


def _of_template(template: Template) -> Request:
    try:
        made = make_request(template.spec)
    except SecretUnavailable as error:
        raise Refused("input_unknown", str(error)) from None
    content_type = next((v for k, v in made.headers.items() if k.lower() == "content-type"), None)
    others = {k: v for k, v in made.headers.items() if k.lower() != "content-type"}
    return Request(made.method, made.url, made.body, content_type, others)


def _of_example(url: str, listing: Listing) -> list[Request]:
    made = [listed_request(url, m, listing.example) for m in methods_to_try(listing.method)]
    return [Request(r.method, r.url, r.body, r.headers.get("Content-Type")) for r in made]
