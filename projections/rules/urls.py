"""What makes two spellings of a URL the same endpoint."""

import re
from hashlib import sha256
from urllib.parse import urlsplit

from ledger.errors import UsageError
from ledger.text import clean, is_clean

MAX_URL_CHARS = 2048
ANY_SEGMENT = "*"  # itself a placeholder, so no literal segment equals it
_DEFAULT_PORTS = {"http": 80, "https": 443}
_URL_IN_TEXT = re.compile(r"(?:[^:]*\s[\"']?|\[[^]]*]\()(https?://\S+)")  # a command, or a link
_OPENING, _CLOSING = " \"'`<(“‘„«", " \"'`>)”’“».,;"
_HOST = re.compile(r"[^\s/\\?#@%<>^|\"'`{}*,;]+")
_UP_TO_HOST = re.compile(r"(\w+:/+)?(?:[^/]*@)?([^/?#]*)")
# Only a segment's first opening brace is tried, which keeps the search linear.
_PLACEHOLDER = re.compile(
    r"^(?::|%3A)[a-z_]\w*\??$|(?:^|/)(?>[^/]*?(?:\{|%7B))[^/]+?(?:\}|%7D)"
    r"|^(?:\[|%5B).+(?:\]|%5D)$|^(?:<|%3C).+(?:>|%3E)$|^\*$",
    re.IGNORECASE,
)
_PLACEHOLDER_SIGN = re.compile(r"[:%{\[<*]")  # each holds one, and most paths have none


class BadUrl(UsageError):
    """It names no more than the host, since the rest of a typed URL may hold a key."""

    def __init__(self, url: str, reason: str) -> None:
        start = _UP_TO_HOST.match(url[:MAX_URL_CHARS])
        shown = f"{start[1] or ''}{start[2]}{'…' * (start.end() < len(url))}" if start else ""
        super().__init__(f"{clean(shown, 120)!r} is not an endpoint URL: {reason}.")
        self.reason = reason


def normalise_url(url: str) -> str:
    """Scheme and host in lower case, with no default port, user info or fragment."""
    url = url.strip()
    _require_short(url)
    if not is_clean(url):
        raise BadUrl(url, "it holds a control character")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        raise BadUrl(url, "its host or port is malformed") from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise BadUrl(url, "it does not begin with http:// or https://")
    if not host or not _HOST.fullmatch(host):
        raise BadUrl(url, "it names no valid host")
    authority = bracketed(host)
    if port not in (None, _DEFAULT_PORTS[parts.scheme]):
        authority += f":{port}"
    url = f"{parts.scheme}://{authority}{parts.path}{'?' if parts.query else ''}{parts.query}"
    _require_short(url)  # some letters are longer in lower case
    return url


def pasted_urls(typed: str) -> list[str]:
    """What pasted text may mean, the likeliest first: without its wrapping, under each scheme."""
    if inside := _URL_IN_TEXT.match(text := typed.strip()):
        text = f"'{inside[1]}"
    if text.startswith(tuple(_OPENING)):
        text = text.lstrip(_OPENING).rstrip(_CLOSING)
    scheme, rest = text.split("://", 1) if re.match(r"\w+://", text) else ("https", text)
    ends = dict.fromkeys([rest.lstrip("/"), rest.lstrip("/").rstrip(_CLOSING + "/")])
    return [f"{one}://{end}" for end in ends for one in dict.fromkeys([scheme, "https", "http"])]


def is_short(url: str) -> bool:
    """In bytes, since URLs are indexed and PostgreSQL indexes nothing over about 2,700."""
    return len(url.encode(errors="replace")) <= MAX_URL_CHARS


def _require_short(url: str) -> None:
    if not is_short(url):
        raise BadUrl(url, f"it is longer than {MAX_URL_CHARS:,} bytes")


def endpoint_id(url: str) -> str:
    """Of a normalised URL."""
    return sha256(url.encode()).hexdigest()[:32]


def split_url(url: str) -> tuple[str, str]:
    """The origin and path of a normalised URL."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    authority, _, path = rest.partition("/")
    return f"{scheme}://{authority}", f"/{path}"


def host_of(url: str) -> str:
    """Of a normalised URL. A final dot names the same host."""
    authority = split_url(url)[0].partition("://")[2]
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0].rstrip(".")


def bracketed(host: str) -> str:
    """A host as a URL spells it."""
    return f"[{host}]" if ":" in host else host


def is_placeholder(segment: str) -> bool:
    """True for `:id`, `{id}` and their kin, and false for a literal such as `qrn:agent:1`."""
    return _PLACEHOLDER.search(segment) is not None


def is_template(path: str) -> bool:
    return bool(_PLACEHOLDER_SIGN.search(path)) and any(map(is_placeholder, path.split("/")))


def template_shape(origin: str, template: str) -> str | None:
    """What is indexed of a route template: `/a/{id}` and `/a/:key` both give `ORIGIN/2/a/*/`."""
    if not is_short(origin + template):
        return None
    segments = [ANY_SEGMENT if is_placeholder(s) else s for s in template.split("/")[1:]]
    return f"{origin}/{len(segments)}/{'/'.join(segments)}/"
