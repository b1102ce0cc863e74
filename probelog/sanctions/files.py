"""Finds the EVM addresses in a list, whatever its layout: lines, CSV, JSON or OFAC's XML."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import httpx

from ledger.errors import ProbelogError, UsageError

MAX_BYTES = 256 * 2**20  # OFAC's advanced XML is the largest that we know of
MAX_ADDRESSES = 100_000

_ADDRESS_CHARS = 42
# A transaction hash has 64 digits, and is no mistake.
_CANDIDATE = re.compile(
    rb"(?<![0-9a-f])0x[0-9a-f]{20,62}(?![0-9a-f])|\b[0-9a-f]{40}\b", re.IGNORECASE
)
_COMMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:#(?![,;\t|])|//)")


class Found(NamedTuple):
    addresses: set[str]
    malformed: list[str]  # each with its line


def addresses_in(content: bytes) -> Found:
    found = Found(set(), [])
    for number, text in _candidates(content):
        if len(text) == _ADDRESS_CHARS:
            found.addresses.add(text.lower())
        else:
            found.malformed.append(f"line {number}: {text}")
        if len(found.addresses) + len(found.malformed) > MAX_ADDRESSES:
            raise UsageError(f"A list may hold at most {MAX_ADDRESSES:,} addresses. Split it.")
    if not found.addresses and not found.malformed:
        raise UsageError(
            "The list holds no address of 0x and 40 hex digits. Give UTF-8 text, CSV, JSON or XML: "
            "a workbook, an archive or UTF-16 must be saved as one of those first."
        )
    return found


def _candidates(content: bytes) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(content.splitlines(), 1):
        if not _COMMENT.match(line):
            for match in _CANDIDATE.finditer(line):
                yield number, match[0].decode()


def read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return _bounded(file.read(MAX_BYTES + 1))


async def download(client: httpx.AsyncClient, url: str) -> bytes:
    """No message holds the URL, which may contain a key."""
    content = bytearray()
    try:
        async with client.stream("GET", url, follow_redirects=True) as response:
            if response.status_code != httpx.codes.OK:
                raise ProbelogError(f"The list's URL answered with HTTP {response.status_code}.")
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ProbelogError(f"The list could not be fetched ({type(error).__name__}).") from None
    return _bounded(bytes(content))


def _bounded(content: bytes) -> bytes:
    if len(content) > MAX_BYTES:
        raise UsageError(
            f"A list may be at most {MAX_BYTES // 2**20} MiB. Keep only its addresses."
        )
    return content
