"""Accounts, signing up, and API keys. A key is shown once: only its hash is stored."""

import hashlib
import re
import secrets

from msgspec import Struct

from api.accounts.store import Accounts, new_id
from api.errors import ApiError, invalid_request
from ledger.days import DAY_MS, SECOND_MS, day_of, to_iso
from ledger.errors import UsageError
from ledger.storage.database import Transaction
from ledger.text import clean, is_clean
from projections.answers.stamp import Part

KEY_PREFIX = "plk_"

MAX_NAME_CHARS = 100
MAX_EMAIL_CHARS = 254
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")


class Account(Struct, frozen=True):
    id: str
    plan: str


class NewKey(Part, frozen=True):
    key: str
    id: str
    account: str
    plan: str


class StoredKey(Part, frozen=True):
    id: str
    account: str
    plan: str
    name: str | None
    email: str | None
    used: int  # by its account, this month
    created_at: str
    revoked_at: str | None


def month_of(at_ms: int) -> str:
    return day_of(at_ms)[:7]


def _digest(key: str) -> bytes:
    """A key is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


async def add_account(
    tx: Transaction, now: int, plan: str, name: str | None, email: str | None, key: str = ""
) -> NewKey:
    account = Account(new_id("acct"), plan)
    await tx.execute(
        "INSERT INTO accounts VALUES (?, ?, ?, ?, ?)", (account.id, plan, name, email, now)
    )
    return await _add_key(tx, now, account, key)


async def _add_key(tx: Transaction, now: int, account: Account, key: str = "") -> NewKey:
    key, key_id = key or KEY_PREFIX + secrets.token_hex(32), new_id("key")
    await tx.execute(
        "INSERT INTO api_keys VALUES (?, ?, ?, ?, NULL)", (key_id, account.id, _digest(key), now)
    )
    return NewKey(key, key_id, account.id, account.plan)


async def create_key(
    accounts: Accounts,
    *,
    plan: str | None = None,
    name: str | None = None,
    account_id: str | None = None,
) -> NewKey:
    """For a new account, or for `account_id`, which then moves to `plan` if one is given."""
    plans, now = accounts.settings.plans, accounts.clock()
    if plan is not None and plan not in plans:
        raise UsageError(f"There is no plan {plan!r}. The settings have: {', '.join(plans)}.")
    async with accounts.database.write() as tx:
        if account_id is None:
            return await add_account(tx, now, plan or accounts.settings.default_plan, name, None)
        rows = await tx.fetch(
            "UPDATE accounts SET plan = COALESCE(?, plan), name = COALESCE(?, name)"
            " WHERE id = ? RETURNING id, plan",
            (plan, name, account_id),
        )
        if not rows:
            raise UsageError("No account has this id. See `probelog keys list`.")
        return await _add_key(tx, now, Account(*rows[0]))


async def find_account(accounts: Accounts, key: str) -> Account | None:
    rows = await accounts.database.fetch(
        "SELECT a.id, a.plan FROM api_keys k JOIN accounts a ON a.id = k.account"
        " WHERE k.digest = ? AND k.revoked_at IS NULL",
        (_digest(key),),
    )
    return Account(*rows[0]) if rows else None


async def list_keys(accounts: Accounts, account_id: str | None = None) -> list[StoredKey]:
    rows = await accounts.database.fetch(
        "SELECT k.id, a.id, a.plan, a.name, a.email, COALESCE(u.used, 0), k.created_at,"
        " k.revoked_at FROM api_keys k JOIN accounts a ON a.id = k.account"
        " LEFT JOIN monthly_usage u ON u.account = a.id AND u.period = ?"
        f" {'WHERE a.id = ?' if account_id else ''} ORDER BY k.created_at, k.id",
        (month_of(accounts.clock()), *([account_id] if account_id else [])),
    )
    return [
        StoredKey(key, account, plan, name, email, used, to_iso(made), revoked and to_iso(revoked))
        for key, account, plan, name, email, used, made, revoked in rows
    ]


async def revoke_key(accounts: Accounts, key_or_id: str) -> str | None:
    """Gives the key's id, or None if there is no such key. Revoking twice changes nothing."""
    async with accounts.database.write() as tx:
        rows = await tx.fetch(
            "UPDATE api_keys SET revoked_at = COALESCE(revoked_at, ?)"
            " WHERE id = ? OR digest = ? RETURNING id",
            (accounts.clock(), key_or_id, _digest(key_or_id)),
        )
    return rows[0][0] if rows else None


ACTIVE_ACCOUNTS = "(SELECT account FROM api_keys WHERE revoked_at IS NULL)"
"""SQL. An account with no key left cannot stop its watches or webhooks, so they rest."""


async def sign_up(
    accounts: Accounts,
    client: str,
    *,
    name: str | None = None,
    email: str | None = None,
    secret: str = "",
) -> NewKey:
    """`client` is `scope[CLIENT]`. Raises ApiError.

    `secret` is the key's 64 hex digits, where the caller can make them again: for a day, a repeat
    then gives the same key, and counts for nothing.
    """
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
    key = secret and KEY_PREFIX + secret
    async with accounts.database.write() as tx:
        if key and (made := await _made_before(tx, key, now)):
            return made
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
        return await add_account(tx, now, settings.default_plan, name or None, email or None, key)


async def _made_before(tx: Transaction, key: str, now: int) -> NewKey | None:
    rows = await tx.fetch(
        "SELECT k.id, a.id, a.plan, k.created_at, k.revoked_at"
        " FROM api_keys k JOIN accounts a ON a.id = k.account WHERE k.digest = ?",
        (_digest(key),),
    )
    if not rows:
        return None
    [(key_id, account, plan, created_at, revoked_at)] = rows
    if revoked_at is not None or now > created_at + DAY_MS:
        reason = f"This form already made {key_id}, which can no longer be shown."
        raise ApiError(409, "already_signed_up", f"{reason} Send it again for a new account.")
    return NewKey(key, key_id, account, plan)
