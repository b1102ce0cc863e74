"""Customers with real keys."""

from typing import NamedTuple

from api.accounts.keys import create_key
from probelog.accounts import open_accounts


class Customer(NamedTuple):
    account_id: str
    key: str
    headers: dict


async def new_customer(deployment, plan="free"):
    """Pass `headers=customer.headers`. The plan "pro" is a paid one."""
    made = await create_key(await open_accounts(deployment), plan=plan)
    return Customer(made.account, made.key, {"Authorization": f"Bearer {made.key}"})
