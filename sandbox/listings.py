"""Finds and moves the URL of a catalog listing, in any dialect and however broken."""

from collections.abc import Callable
from typing import Any

_URL_KEYS = ("resource", "url")


def dig(value: Any, *keys: str | int) -> Any:
    """The value at this path, or None wherever the shape is not as expected."""
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def url_of(listing: Any) -> str | None:
    paths = (("resource",), ("url",), ("resource", "url"), ("accepts", 0, "resource"))
    found = (dig(listing, *path) for path in paths)
    return next((url for url in found if url and isinstance(url, str)), None)


def relocate(listing: Any, move: Callable[[str], str]) -> Any:
    """A copy with `move` applied to each URL that names the resource, in its offers too."""
    if isinstance(listing, str):
        return move(listing)
    if isinstance(listing, list):
        return [relocate(item, move) for item in listing]
    if isinstance(listing, dict):
        keys = (*_URL_KEYS, "accepts")
        return listing | {key: relocate(listing[key], move) for key in keys if key in listing}
    return listing
