"""The public keys that sign checkpoints and scorecards."""

from litestar import Router, get

from api.caching import BRIEFLY
from api.context import Context, Injected
from ledger.key_history import KeyHistory
from ledger.scorecards import public_key_of, public_key_pem


@get(
    ["/.well-known/probelog-pubkey", "/.well-known/trustbench-pubkey"],
    media_type="text/plain",
    cache_control=BRIEFLY,
)
async def get_scorecard_key(context: Injected[Context]) -> str:
    """The Ed25519 key that makes each scorecard's `signature`, as SPKI PEM."""
    await context.notary.keys.refresh()
    return public_key_pem(public_key_of(context.notary.keys.scorecard))


@get("/.well-known/probelog-keys", cache_control=BRIEFLY)
async def get_signing_keys(context: Injected[Context]) -> KeyHistory:
    """Every log and scorecard key, with the entries that added and retired it."""
    await context.notary.keys.refresh()
    return context.notary.keys.history


ROUTER = Router("/", route_handlers=[get_scorecard_key, get_signing_keys], tags=["Ledger"])
