"""What a verifier fetches: the files that `probelog export` writes, the sealed days, the keys."""

from typing import Annotated

from litestar import Response, Router, get
from litestar.params import PathParameter, QueryParameter

from anchoring.exporting import BLOBS, read_log_file
from api.context import Context, Injected
from api.errors import not_found
from api.rendering import BRIEFLY, FOR_EVER, download, stamp_headers
from ledger.blobs import Blob
from ledger.key_history import KeyHistory
from ledger.scorecards import public_key_pem
from projections.answers.digests import DigestAnswer, digest_list

BINARY = "application/octet-stream"

LogPath = Annotated[
    str,
    PathParameter(
        description="`checkpoint`, `vkey`, `tile/…`, `cosigned/…`, `digests/…` or `blobs/…`."
    ),
]

Newest = Annotated[
    bool, QueryParameter(description="During a rotation, give the new key, which cosigns.")
]


@get("/log/{file:path}", media_type=BINARY, opt={"also_sends": ["text/plain"]})
async def get_log_file(context: Injected[Context], file: LogPath) -> Response[bytes]:
    """A file of the C2SP tiled log, a day's checkpoint or its `.ots` proof, or a public blob."""
    path = file.lstrip("/")
    content = await read_log_file(
        path, context.ledger, context.notary, context.projections, context.private
    )
    if content is None:
        raise not_found("The log has no such file. Begin with /log/checkpoint.")
    if path.startswith(BLOBS):
        return download(Blob.of(content))
    headers = {}
    # An auditor compares the checkpoint with answers that were just served.
    if path != "checkpoint":
        final = path.startswith("tile/") or path.endswith(".checkpoint")
        headers["Cache-Control"] = (FOR_EVER if final else BRIEFLY).to_header()
    is_text = path.endswith(("checkpoint", "vkey")) or path.startswith("cosigned/")
    return Response(content, media_type="text/plain" if is_text else BINARY, headers=headers)


@get("/api/digests", cache_control=BRIEFLY)
async def list_digests(context: Injected[Context]) -> Response[list[DigestAnswer]]:
    """Every sealed day with the state of its anchors, newest first."""
    async with context.projections.view() as view:
        return Response(await digest_list(view), headers=stamp_headers(view))


@get(
    ["/.well-known/probelog-pubkey", "/.well-known/trustbench-pubkey"],
    media_type="text/plain",
    cache_control=BRIEFLY,
)
async def get_scorecard_key(context: Injected[Context], newest: Newest = False) -> str:
    """The Ed25519 key that makes each scorecard's `signature`, as SPKI PEM."""
    await context.notary.keys.refresh()
    return public_key_pem(context.notary.keys.history.active("scorecard")[-1 if newest else 0])


@get("/.well-known/probelog-keys", cache_control=BRIEFLY)
async def get_signing_keys(context: Injected[Context]) -> KeyHistory:
    """Every log and scorecard key, with the entries that added and retired it."""
    await context.notary.keys.refresh()
    return context.notary.keys.history


ROUTER = Router(
    "/",
    route_handlers=[list_digests, get_log_file, get_scorecard_key, get_signing_keys],
    tags=["Ledger"],
)
