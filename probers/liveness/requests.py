"""The request that a listing describes. Probing and buying send the same one."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, urlencode

from ledger.events.catalog import ExampleInput
from projections.rules.urls import is_template, split_url

SAFE_METHODS = ("GET", "POST")
"""The others change things even unpaid, so only an operator's template sends them."""


@dataclass(frozen=True, slots=True)
class ListedRequest:
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None

    @property
    def has_placeholder(self) -> bool:
        """The seller gave no sample for part of the path. Never pay for such a request."""
        return is_template(split_url(self.url)[1])


def methods_to_try(declared: str | None) -> tuple[str, ...]:
    if declared is None:
        return SAFE_METHODS
    return ("GET",) if declared == "HEAD" else (declared,)  # v1 terms are in the body


def listed_request(url: str, method: str, example: ExampleInput) -> ListedRequest:
    """For a normalised URL. What the URL's own query says wins over the example."""
    origin, path = split_url(url)
    if example.path:
        path = "/" + example.path.removeprefix("/")
    query = url.partition("?")[2]
    if example.query:
        given = dict(parse_qsl(query, keep_blank_values=True))
        added = urlencode([pair for pair in example.query if pair[0] not in given], quote_via=quote)
        query = "&".join(filter(None, (query, added)))
    url = f"{origin}{path}{'?' if query else ''}{query}"
    if method in ("GET", "HEAD"):
        return ListedRequest(method, url)
    # Body parsers often run before the paywall, and refuse an empty body.
    body = "{}" if example.body is None and not example.content_type else example.body or ""
    headers = {"Content-Type": example.content_type or "application/json"}
    return ListedRequest(method, url, headers, body.encode())
