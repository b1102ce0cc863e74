"""What the oracle is told of a URL, and which listings that URL can mean."""

import re

import httpx

from probelog_client.errors import ProbelogError

_PLACEHOLDER = re.compile(r"^(:|%3a|\*$)|[{\[<]|%7b|%5b|%3c")


def public_part(url: str) -> str:
    """What the oracle may see of a URL: no query, fragment or user info."""
    try:
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host:
            path = parsed.raw_path.partition(b"?")[0].decode()
            port = {"http": ":80", "https": ":443"}[parsed.scheme]
            return f"{parsed.scheme}://{parsed.netloc.decode().lower().removesuffix(port)}{path}"
    except (httpx.InvalidURL, ValueError):
        pass
    raise ProbelogError("The URL must begin with http:// or https:// and name a host.")


def may_mean(url: str, listed: str) -> bool:
    """The same origin, and the same path in any letter case or a route template that it fits."""
    given, wanted = (public_part(each).lower().split("/") for each in (url, listed))
    return (
        given[:3] == wanted[:3]
        and len(given) == len(wanted)
        and all(g == w or _PLACEHOLDER.search(w) for g, w in zip(given, wanted, strict=True))
    )
