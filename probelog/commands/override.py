from ledger.errors import UsageError
from ledger.events.blocklists import OverrideAdded, OverrideRemoved
from ledger.text import clean
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report
from projections.answers.blocklist import listing_of, override_log
from projections.folds.blocklist import Blocked
from projections.rules.networks import is_evm_address

MAX_REASON_CHARS = 500


async def override(
    wallet: str | None = None,
    /,
    *,
    reason: str = "",
    undo: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Put a wallet on the network-wide blacklist: it scores 0, and we pay it nothing.

    Parameters
    ----------
    wallet
        An address, in any letter case. With none, print the public log.
    reason
        Required. Published with the change, for ever. Name no person.
    undo
        Take the wallet off the blacklist.
    """
    if wallet is None and not (reason or undo):
        async with open_deployment(data) as deployment, deployment.projections.current() as view:
            log = await override_log(view)
        lines = [
            f"{row.created_at}  {row.action}  {row.wallet}  {row.reason}" for row in log.overrides
        ]
        return report(log, "\n".join(lines) or "No wallet has been overridden.", json=json)
    if not is_evm_address(address := (wallet or "").strip().lower()):
        raise UsageError("Give the wallet as 0x and 40 hex digits.")
    if len(reason) > MAX_REASON_CHARS or not (reason := clean(reason, MAX_REASON_CHARS)):
        raise UsageError(f"Give a --reason of 1 to {MAX_REASON_CHARS} characters. It is public.")
    async with open_deployment(data) as deployment:
        async with deployment.projections.current() as view:
            listing = await listing_of(view, address) or Blocked()
        seq = None
        if changed := (listing.override is not None) == undo:
            kind = OverrideRemoved if undo else OverrideAdded
            seq = (await deployment.ledger.append(kind(address, reason))).seq
    sanctioned = [name for name, _ in listing.sanctions]
    document = {"wallet": address, "blacklisted": not undo, "changed": changed, "seq": seq}
    side = "off" if undo else "on"
    text = f"{address} {'is now' if changed else 'was already'} {side} the blacklist."
    if sanctioned:
        text += f" It scores 0 while a sanctions list holds it: {', '.join(sanctioned)}."
    return report({**document, "sanctions": sanctioned}, text, json=json)
