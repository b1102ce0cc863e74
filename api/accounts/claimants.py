"""Which account speaks for a wallet, so that a seller hears when its endpoint is delisted."""

from litestar.types import Scope

from api.accounts.access import authenticate
from api.accounts.store import Accounts


async def claiming_account(accounts: Accounts, scope: Scope) -> str | None:
    """The account whose key came with a claim, if one did. Ask first: a bad key is a 401."""
    if not any(name == b"authorization" for name, _ in scope["headers"]):
        return None
    return (await authenticate(accounts, scope)).id


async def tie_wallet(accounts: Accounts, account_id: str, wallet: str) -> None:
    """Only after the wallet's signature has been accepted. The newest tie wins."""
    async with accounts.database.write() as tx:
        await tx.execute(
            "INSERT INTO claimed_wallets VALUES (?, ?)"
            " ON CONFLICT (wallet) DO UPDATE SET account = excluded.account",
            (wallet.lower(), account_id),
        )
