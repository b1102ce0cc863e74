"""Pieces of responses that several routes share. A route with no `cache_control` is `no-store`."""

from html import escape
from typing import Any, cast
from unicodedata import east_asian_width

from litestar import Response
from litestar.datastructures import CacheControlHeader
from msgspec import Raw, Struct

from ledger.blobs import Blob
from ledger.days import to_iso
from projections.store.view import View

BRIEFLY = CacheControlHeader(public=True, max_age=10)
AN_HOUR = CacheControlHeader(public=True, max_age=3600)
FOR_EVER = CacheControlHeader(public=True, max_age=365 * 24 * 3600, immutable=True)

SVG = "image/svg+xml"
_CHAR_PX, _PADDING_PX = 7, 12


class StoredEntry(Struct):
    """Describes an entry to OpenAPI. What is sent is its stored bytes."""

    seq: int
    at: int
    prev: str
    event: dict[str, Any]


def verbatim(entry: bytes) -> StoredEntry:
    return cast(StoredEntry, Raw(entry))


def download(blob: Blob) -> Response[bytes]:
    """Inert: no browser renders or runs it."""
    headers = {
        "Content-Disposition": f'attachment; filename="{blob.digest}.bin"',
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(blob.content, headers=headers, media_type="application/octet-stream")


def stamp_headers(view: View) -> dict[str, str]:
    """For a bare array, which has no field to say what it was computed from."""
    return {
        "Probelog-Ledger-Size": str(view.size),
        "Probelog-As-Of": to_iso(view.as_of),
        "Probelog-Rules-Version": str(view.rules.version),
    }


def _width(text: str) -> int:
    return sum(_CHAR_PX * (2 if east_asian_width(char) in "WF" else 1) for char in text)


def badge(label: str, value: str, colour: str) -> Response[str]:
    left, right = (_width(text) + _PADDING_PX for text in (label, value))
    label, value = escape(label), escape(value)
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img">'
        f"<title>{label}: {value}</title>"
        f'<rect width="{left}" height="20" fill="#333"/>'
        f'<rect x="{left}" width="{right}" height="20" fill="{colour}"/>'
        '<g fill="#fff" font-family="Verdana,sans-serif" font-size="11" text-anchor="middle">'
        f'<text x="{left // 2}" y="14" textLength="{left - _PADDING_PX}">{label}</text>'
        f'<text x="{left + right // 2}" y="14">{value}</text></g></svg>'
    )
    headers = {"Content-Security-Policy": "default-src 'none'"}
    return Response(image, media_type=SVG, headers=headers)
