"""The public keys that sign checkpoints and scorecards."""

from typing import Annotated

from litestar import Router, get
from litestar.params import QueryParameter

from api.caching import BRIEFLY
from api.context import Context, Injected
from ledger.key_history import KeyHistory
from ledger.scorecards import public_key_pem

Newest = Annotated[
    bool, QueryParameter(description="During a rotation, give the new key, which cosigns.")
]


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


ROUTER = Router("/", route_handlers=[get_scorecard_key, get_signing_keys], tags=["Ledger"])
