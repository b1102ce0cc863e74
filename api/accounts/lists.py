"""A customer's private allow and block lists. They change only that customer's responses."""

from typing import Literal

from api.accounts.store import Accounts, new_id
from api.errors import ApiError
from api.webhooks.outbox import enqueue
from ledger.days import to_iso
from ledger.storage.database import Row
from projections.answers.stamp import Part

MAX_ENTRIES = 1000

ListName = Literal["allow", "block"]
_COLUMNS = "id, wallet, list, note, created_at"


class ListEntry(Part, frozen=True):
    id: str
    wallet: str
    list: ListName
    note: str | None
    created_at: str


def _entry(row: Row) -> ListEntry:
    entry_id, wallet, name, note, created_at = row
    return ListEntry(entry_id, wallet, name, note, to_iso(created_at))


async def listed_as(accounts: Accounts, account_id: str, wallet: str) -> ListName | None:
    rows = await accounts.database.fetch(
        "SELECT list FROM list_entries WHERE account = ? AND wallet = ?",
        (account_id, wallet.lower()),
    )
    return rows[0][0] if rows else None


async def list_entries(accounts: Accounts, account_id: str) -> list[ListEntry]:
    rows = await accounts.database.fetch(
        f"SELECT {_COLUMNS} FROM list_entries WHERE account = ? ORDER BY created_at, id",
        (account_id,),
    )
    return [_entry(row) for row in rows]


async def put_entry(
    accounts: Accounts, account_id: str, wallet: str, name: ListName, note: str | None = None
) -> ListEntry:
    """A wallet is on one list at a time: adding it to the other moves it."""
    now, wallet = accounts.clock(), wallet.lower()
    async with accounts.database.write() as tx:
        rows = await tx.fetch(
            "SELECT wallet, list FROM list_entries WHERE account = ?", (account_id,)
        )
        held = {row[0]: row[1] for row in rows}
        if wallet not in held and len(held) >= MAX_ENTRIES:
            reason = f"The lists hold at most {MAX_ENTRIES:,} wallets. Delete one first."
            raise ApiError(409, "limit_reached", reason)
        [row] = await tx.fetch(
            "INSERT INTO list_entries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (account, wallet)"
            f" DO UPDATE SET list = excluded.list, note = excluded.note RETURNING {_COLUMNS}",
            (new_id("list"), account_id, wallet, name, note, now),
        )
        if held.get(wallet) != name:
            data = {"action": "added", "wallet": wallet, "list": name}
            await enqueue(tx, now, account_id, "list.changed", data)
    return _entry(row)


async def delete_entry(accounts: Accounts, account_id: str, entry_id: str) -> bool:
    async with accounts.database.write() as tx:
        rows = await tx.fetch(
            "DELETE FROM list_entries WHERE account = ? AND id = ? RETURNING wallet, list",
            (account_id, entry_id),
        )
        for wallet, name in rows:
            data = {"action": "removed", "wallet": wallet, "list": name}
            await enqueue(tx, accounts.clock(), account_id, "list.changed", data)
    return bool(rows)
