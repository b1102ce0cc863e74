"""The log's static layout: the same files that `probelog export` writes."""

from typing import Annotated

from litestar import Response, Router, get
from litestar.params import PathParameter

from anchoring.layout import read_log_file
from api.caching import BRIEFLY, FOR_EVER
from api.context import Context, Injected
from api.errors import not_found

BINARY = "application/octet-stream"

LogPath = Annotated[
    str, PathParameter(description="`checkpoint`, `vkey`, `tile/…`, `cosigned/…` or `digests/…`.")
]


@get("/log/{file:path}", media_type=BINARY, opt={"also_sends": ["text/plain"]})
async def get_log_file(context: Injected[Context], file: LogPath) -> Response[bytes]:
    """A file of the C2SP tiled log, or a day's checkpoint or its `.ots` proof."""
    path = file.lstrip("/")
    content = await read_log_file(
        path, context.ledger, context.notary, context.projections, context.private
    )
    if content is None:
        raise not_found("The log has no such file. Begin with /log/checkpoint.")
    headers = {}
    # An auditor compares the checkpoint with answers that were just served.
    if path != "checkpoint":
        final = path.startswith("tile/") or path.endswith(".checkpoint")
        headers["Cache-Control"] = (FOR_EVER if final else BRIEFLY).to_header()
    is_text = path.endswith(("checkpoint", "vkey")) or path.startswith("cosigned/")
    return Response(content, media_type="text/plain" if is_text else BINARY, headers=headers)


ROUTER = Router("/", route_handlers=[get_log_file], tags=["Ledger"])
