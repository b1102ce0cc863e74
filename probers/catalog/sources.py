"""What a catalog source is called in the public ledger."""

from hashlib import sha256
from pathlib import Path

from ledger.text import clean
from projections.rules.urls import normalise_url

MAX_FILE_NAME_CHARS = 200


def is_url(source: str) -> bool:
    return "://" in source


def source_name(source: str) -> str:
    """Without the operator's folders, or the credentials that user info and a query may hold."""
    if not is_url(source):
        return f"file:{clean(Path(source).name, MAX_FILE_NAME_CHARS)}"
    address, _, query = normalise_url(source).partition("?")
    return f"{address}#{sha256(query.encode()).hexdigest()[:8]}" if query else address
