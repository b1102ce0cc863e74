from cyclopts import App

from api.accounts.keys import StoredKey, create_key, list_keys, revoke_key
from api.accounts.signup import MAX_NAME_CHARS
from ledger.errors import UsageError
from ledger.text import clean
from probelog.accounts import open_accounts
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Json, report

MAX_KEY_CHARS = 200

keys = App(name="keys", help="Manage customers' API keys.")


@keys.command
async def create(
    *,
    plan: str | None = None,
    name: str | None = None,
    account: str | None = None,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Make a key, and show it once.

    Parameters
    ----------
    plan
        One of the plans in probelog.toml. A new account otherwise gets the default plan.
    name
        Whose it is, for your own records.
    account
        Add the key to this account instead of a new one. With --plan, the account moves to it.
    """
    async with open_deployment(data) as deployment:
        made = await create_key(
            await open_accounts(deployment),
            plan=plan,
            name=name and clean(name, MAX_NAME_CHARS),
            account_id=account and clean(account, MAX_KEY_CHARS),
        )
    about = f"Key {made.id} of {made.account}, on the {made.plan} plan. It is not shown again."
    report(made, f"{made.key}\n{about}", json=json)


@keys.command(name="list")
async def list_(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """List keys by their ids, with each account's look-ups this month."""
    async with open_deployment(data) as deployment:
        found = await list_keys(await open_accounts(deployment))
    text = "\n".join(map(_line, found)) or "There is no key. Make one with `probelog keys create`."
    report({"keys": found}, text, json=json)


@keys.command
async def revoke(key: str, /, *, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Stop a key from working, at once and for good.

    Parameters
    ----------
    key
        Its id from `probelog keys list`, or the key itself.
    """
    async with open_deployment(data) as deployment:
        key_id = await revoke_key(await open_accounts(deployment), clean(key, MAX_KEY_CHARS))
    if key_id is None:
        raise UsageError("There is no such key. Find its id with `probelog keys list`.")
    report({"id": key_id, "revoked": True}, f"{key_id} is revoked.", json=json)


def _line(key: StoredKey) -> str:
    state = "revoked" if key.revoked_at else "active"
    parts = (key.id, key.account, state, key.plan, f"{key.used:,} used", key.name, key.email)
    return "  ".join(filter(None, parts))
