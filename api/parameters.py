"""Parameters that several routes take."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from litestar.params import PathParameter, QueryParameter

from api.errors import AnyRequest, invalid_request
from projections.answers.endpoints import MAX_PAGE_SIZE
from projections.rules.urls import MAX_URL_CHARS

MAX_SEQ = 2**53 - 1
NOT_COUNTED = "No purchase from this URL has counted yet. /api/v1/decision answers for any URL."

Seq = Annotated[int, PathParameter(ge=0, le=MAX_SEQ)]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_SIZE, description="Rows on a page.")]
Text = Annotated[str | None, QueryParameter(max_length=MAX_URL_CHARS)]
Url = Annotated[str, QueryParameter(max_length=MAX_URL_CHARS, description="An endpoint's URL.")]
UrlInPath = Annotated[str, PathParameter(description="An endpoint's URL, percent-encoded.")]
Cursor = Annotated[
    str | None,
    QueryParameter(pattern="^[0-9a-f]{32,64}$", description="The last page's `nextCursor`."),
]
SeqCursor = Annotated[
    str | None, QueryParameter(pattern="^[0-9]{1,15}$", description="The last page's `nextCursor`.")
]


def url_in_path(request: AnyRequest, prefix: str, suffix: str = "") -> str:
    """The `{url:path}` of a route such as `/tier/{url:path}`, decoded exactly once.

    Litestar's own value will not do, since it merges slashes and drops a final one.
    """
    encoded = request.scope["raw_path"].partition(prefix.encode())[2].removesuffix(suffix.encode())
    try:
        return unquote_to_bytes(encoded).decode()
    except UnicodeDecodeError:
        raise invalid_request("url: it is not percent-encoded UTF-8.") from None
