"""Keys for anyone who asks, bounded by address and in all."""

import hashlib
import re

from api.accounts.keys import NewKey, add_account
from api.accounts.store import Accounts
from api.errors import ApiError, invalid_request
from ledger.days import DAY_MS, SECOND_MS
from ledger.text import clean, is_clean

MAX_NAME_CHARS = 100
MAX_EMAIL_CHARS = 254
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")


async def sign_up(
    accounts: Accounts, client: str, *, name: str | None = None, email: str | None = None
) -> NewKey:
    """`client` is `scope[CLIENT]`. Raises ApiError."""
    settings, now = accounts.settings, accounts.clock()
    if not settings.signup:
        raise ApiError(403, "signup_closed", "Signup is closed. Ask the operator for a key.")
    name, email = (name or "").strip(), (email or "").strip()
    if len(name) > MAX_NAME_CHARS:
        raise invalid_request(f"name: it may be at most {MAX_NAME_CHARS} characters long.")
    if email and not (
        len(email) <= MAX_EMAIL_CHARS and is_clean(email) and _EMAIL.fullmatch(email)
    ):
        raise invalid_request("email: give an address such as you@example.com, or none.")
    today = now - now % DAY_MS
    address = hashlib.sha256(f"{today} {client}".encode()).digest()
    async with accounts.database.write() as tx:
        await tx.execute("DELETE FROM signups WHERE at < ?", (today,))
        [(in_all, from_here)] = await tx.fetch(
            "SELECT COUNT(*), COUNT(CASE WHEN client = ? THEN 1 END) FROM signups", (address,)
        )
        if in_all >= settings.signups_per_day or from_here >= settings.signups_per_address_per_day:
            whose = "The service's" if in_all >= settings.signups_per_day else "This address's"
            reason = f"{whose} signups for today are used up. Try after midnight UTC."
            wait_s = (today + DAY_MS - now) // SECOND_MS + 1
            raise ApiError(429, "rate_limited", reason, headers={"retry-after": str(wait_s)})
        await tx.execute("INSERT INTO signups VALUES (?, ?)", (now, address))
        name = clean(name, MAX_NAME_CHARS)
        return await add_account(tx, now, settings.default_plan, name or None, email or None)
