from ledger.errors import UsageError
from probelog.corrections.redacting import redact_blobs
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def redact(*digests: str, reason: str, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Erase blobs for good. The erasure is public, and no score changes.

    Parameters
    ----------
    digests
        Each as an event gives it: 64 hex digits.
    reason
        Published for ever. Do not repeat what is being erased.
    """
    if not digests:
        raise UsageError("Name the digest of at least one blob. `probelog events` shows them.")
    async with open_deployment(data) as deployment:
        erased = await redact_blobs(deployment.ledger, digests, reason)
    text = "\n".join(f"Erased {digest}." for digest in erased) or "Already erased."
    report({"redacted": erased}, text, json=json)
