"""What a verifier fetches: the files that `probelog export` writes, the sealed days, the keys."""

from hashlib import sha256
from http import HTTPStatus
from typing import Annotated, Any

from litestar import Response, Router, get
from litestar.params import HeaderParameter, PathParameter, QueryParameter
from msgspec import field, json

from anchoring.exporting import BLOBS, read_log_file
from api.context import Context, Injected
from api.errors import invalid_request, not_found
from api.parameters import MAX_SEQ
from api.rendering import BRIEFLY, FOR_EVER, download, stamp_headers
from ledger.blobs import Blob
from ledger.days import typed_day
from ledger.key_history import KeyHistory
from ledger.scorecards import public_key_pem
from projections.answers.digests import DigestAnswer, digest_list
from projections.answers.stamp import Part

BINARY = "application/octet-stream"
JSON = "application/json"

LogPath = Annotated[
    str,
    PathParameter(
        description="`checkpoint`, `vkey`, `tile/…`, `cosigned/…`, `digests/…` or `blobs/…`."
    ),
]

Newest = Annotated[
    bool, QueryParameter(description="During a rotation, give the new key, which cosigns.")
]
Since = Annotated[
    str | None, QueryParameter(max_length=64, description="The earliest UTC day, as 2026-03-25.")
]
Days = Annotated[int | None, QueryParameter(ge=1, le=MAX_SEQ, description="So many of the newest.")]
Older = Annotated[int, QueryParameter(name="from", ge=1, le=MAX_SEQ, description="A tree's size.")]
Newer = Annotated[
    int | None, QueryParameter(ge=1, le=MAX_SEQ, description="A later size. By default, today's.")
]
Known = Annotated[str | None, HeaderParameter(name="If-None-Match")]


class Consistency(Part, frozen=True):
    """Hashes are in hex."""

    older: int = field(name="from")
    to: int
    from_root: str
    to_root: str
    proof: list[str]


@get("/log/{file:path}", media_type=BINARY, opt={"also_sends": ["text/plain", JSON]})
async def get_log_file(
    context: Injected[Context], file: LogPath, known: Known = None
) -> Response[bytes]:
    """A file of the C2SP tiled log, a day's digest, checkpoint or `.ots`, or a public blob."""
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
    if path.endswith(".json"):
        return _tagged(content, known, headers)
    is_text = path.endswith(("checkpoint", "vkey")) or path.startswith("cosigned/")
    return Response(content, media_type="text/plain" if is_text else BINARY, headers=headers)


@get("/api/digests", cache_control=BRIEFLY)
async def list_digests(
    context: Injected[Context], since: Since = None, limit: Days = None, known: Known = None
) -> Response[list[DigestAnswer]]:
    """Every sealed day with the state of its anchors, newest first. It has an ETag."""
    try:
        first = typed_day(since, context.ledger.clock()) if since else ""
    except ValueError as error:
        raise invalid_request(f"since: it {error}.") from None
    async with context.projections.view() as view:
        days = await digest_list(view, first, limit)
    return _tagged(json.encode(days), known, stamp_headers(view))


def _tagged(content: bytes, known: str | None, headers: dict[str, str]) -> Response[Any]:
    """JSON with its ETag, or 304 for a caller that has it."""
    headers["ETag"] = f'"{sha256(content).hexdigest()[:32]}"'
    if known and (headers["ETag"] in known or known == "*"):
        return Response(b"", status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return Response(content, media_type=JSON, headers=headers)


@get("/api/v1/consistency")
async def get_consistency(
    context: Injected[Context], from_: Older, to: Newer = None
) -> Consistency:
    """The RFC 6962 proof that the tree of one size extends the tree of an earlier one."""
    size = await context.ledger.size()
    if (to := to or size) > size:
        raise invalid_request(f"to: the ledger has only {size} entries.")
    if from_ > to:
        raise invalid_request(f"from: it must be at most {to}, the later size.")
    tree = context.ledger.tree(to)
    roots = (await tree.root(from_)).hex(), (await tree.root()).hex()
    return Consistency(from_, to, *roots, [h.hex() for h in await tree.prove_consistency(from_)])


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
    route_handlers=[
        list_digests,
        get_consistency,
        get_log_file,
        get_scorecard_key,
        get_signing_keys,
    ],
    tags=["Ledger"],
)
