"""A wallet's history, from version 2 of Blockscout's REST API. A failed read is ChainUnreadable."""

import asyncio
from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

import httpx
import msgspec
from msgspec import Meta, Struct, field

from ledger.events.wallets import Amount, Movement
from probers.chain.errors import ChainUnreadable
from probers.chain.shapes import Word
from probers.wallets.settings import Address

MAX_IN_FLIGHT = 8
MAX_PAGES = 20
MAX_ATTEMPTS = 5
DEFAULT_WAIT_S = 1
MAX_WAIT_S = 60

# Blockscout gives a method's name where it knows it, and else its selector.
AUTHORIZED_METHODS = {
    *("transferWithAuthorization", "0xe3ee160e", "0xcf092995"),
    *("receiveWithAuthorization", "0xef55bec6", "0x88b7ab63"),
}

Row = TypeVar("Row")
Query = dict[str, str | int | bool | None]
Moment = Annotated[datetime, Meta(tz=True)]


class Party(Struct):
    hash: Address


class Total(Struct):
    value: Amount


class TokenTransfer(Struct):
    transaction_hash: Word
    block_number: int
    timestamp: Moment
    sender: Party = field(name="from")
    to: Party
    total: Total
    method: str | None = None

    def seen_from(self, wallet: str) -> Movement:
        sender, to = self.sender.hash.lower(), self.to.hash.lower()
        return Movement(
            tx_hash=self.transaction_hash.lower(),
            time=unix_seconds(self.timestamp),
            incoming=to == wallet,
            other=sender if to == wallet else to,
            amount=self.total.value,
            authorized=self.method in AUTHORIZED_METHODS,
        )


class Transaction(Struct):
    hash: Word
    timestamp: Moment | None = None  # none while it is pending


class Page(Struct, Generic[Row]):
    items: list[Row]
    next_page_params: Query | None


def unix_seconds(moment: datetime) -> int:
    return max(0, int(moment.timestamp()))


class Blockscout:
    """It waits out rate limits, so the caller sets the deadline."""

    def __init__(self, client: httpx.AsyncClient, url: str, usdc: str, key: str | None) -> None:
        self._client, self._usdc = client, usdc
        self._root = url.rstrip("/").removesuffix("/api/v2")
        self._key: Query = {"apikey": key} if key else {}
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._resume_at = 0.0

    async def transfers(
        self,
        wallet: str,
        limit: int,
        *,
        side: Literal["to", "from"] | None = None,
        before_block: int | None = None,
    ) -> list[TokenTransfer]:
        """Of USDC, newest first: whole pages, until there are `limit` or no more."""
        query: Query = {"type": "ERC-20", "token": self._usdc}
        if side:
            query["filter"] = side
        if before_block is not None:
            query |= {"block_number": before_block, "index": 0}
        return await self._rows(f"{wallet}/token-transfers", query, limit, Page[TokenTransfer])

    async def transactions(
        self, wallet: str, limit: int, *, oldest_first: bool = False
    ) -> list[Transaction]:
        query: Query = {"sort": "block_number", "order": "asc"} if oldest_first else {}
        return await self._rows(f"{wallet}/transactions", query, limit, Page[Transaction])

    async def _rows(self, path: str, query: Query, limit: int, shape: type[Page[Row]]) -> list[Row]:
        rows: list[Row] = []
        cursor: Query = {}
        for _ in range(MAX_PAGES):
            # A cursor does not repeat the filters and the order.
            content = await self._get(path, query | cursor)
            try:
                page = msgspec.json.decode(content, type=shape)
            except (ValueError, RecursionError):
                raise ChainUnreadable("The explorer's answer is not a Blockscout page.") from None
            rows += page.items
            if page.next_page_params is None or len(rows) >= limit:
                return rows
            cursor = page.next_page_params
        raise ChainUnreadable(f"The explorer's list did not end within {MAX_PAGES} pages.")

    async def _get(self, path: str, query: Query) -> bytes:
        url, now = f"{self._root}/api/v2/addresses/{path}", asyncio.get_running_loop().time
        async with self._slots:
            for _ in range(MAX_ATTEMPTS):
                await asyncio.sleep(max(0, self._resume_at - now()))
                try:
                    response = await self._client.get(url, params=query | self._key)
                except (httpx.HTTPError, httpx.InvalidURL) as error:
                    name = type(error).__name__  # its message could hold the key
                    raise ChainUnreadable(f"The explorer could not be reached ({name}).") from None
                refused = response.status_code == httpx.codes.TOO_MANY_REQUESTS
                if refused or response.headers.get("x-ratelimit-remaining") == "0":
                    self._resume_at = now() + _wait_s(response.headers)
                if not refused:
                    break
        if not response.is_success:
            raise ChainUnreadable(f"The explorer answered with HTTP {response.status_code}.")
        return response.content


def _wait_s(headers: httpx.Headers) -> float:
    """Blockscout's reset is in milliseconds, or -1 where it does not know."""
    for name, per_second in (("x-ratelimit-reset", 1000), ("retry-after", 1)):
        if (value := headers.get(name, "")[:10]).isdecimal():
            return min(int(value) / per_second, MAX_WAIT_S)
    return DEFAULT_WAIT_S
