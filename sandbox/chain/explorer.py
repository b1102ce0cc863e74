"""Wallet history from the chain, in the shapes of Blockscout's APIs.

The root is an instance of one's own, which needs no key. `HOSTED_PATH` is Blockscout's hosted API,
which needs `HOSTED_KEY`. `RETIRED_PATH` is Base's old host, which answers with a web page.
"""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from eth_hash.auto import keccak
from eth_utils.address import to_checksum_address

from sandbox.chain import usdc
from sandbox.chain.contracts import USDC
from sandbox.chain.faults import Faults
from sandbox.chain.networks import BASE
from sandbox.chain.node import Chain, Mined
from sandbox.chain.rpc_shapes import Json, data, gas_price
from sandbox.chain.usdc import Transfer
from sandbox.chain.wallet import address_bytes

HOSTED_PATH, RETIRED_PATH = f"/{BASE.chain_id}", "/retired"
HOSTED_KEY, FREE_PLAN_KEY = "proapi_sandbox_paid", "proapi_sandbox_free"
_KEY_REFUSALS = {
    "": (402, "Proceed with API key or make a X402 payment to continue"),
    FREE_PLAN_KEY: (402, f"Featured chain {BASE.chain_id} requires one of the following plans"),
}
_ANY_LIST_TAKES = {"apikey", "key", "filter", "block_number", "index", "items_count"}

Query = Mapping[str, str]
Row = TypeVar("Row")
TOKEN = {
    "address_hash": USDC,
    "name": "USD Coin",
    "symbol": "USDC",
    "decimals": "6",
    "type": "ERC-20",
}
# Blockscout names the methods of verified contracts, and gives the selector of others.
METHOD_NAMES = {
    keccak(signature.encode())[:4]: signature.partition("(")[0]
    for signature in (
        usdc.AUTHORIZED_TRANSFER,
        "transfer(address,uint256)",
        "mint(address,uint256)",
    )
}
_checksummed = lru_cache(maxsize=4096)(to_checksum_address)


class Explorer:
    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.faults = Faults()
        self.page_size = 50
        # By address in lower case: more fields of its page, such as tags, and transfers to count
        # that are older than this chain.
        self.profiles: dict[str, Json] = {}
        self.earlier_transfers: dict[str, int] = {}

    def application(self) -> web.Application:
        app = self.faults.application()
        wallet = "/api/v2/addresses/{address}"
        views = {
            wallet: self._address,
            f"{wallet}/counters": self._counters,
            f"{wallet}/transactions": self._transactions,
            f"{wallet}/token-transfers": self._token_transfers,
            "/api": self._sorted_transfers,
        }
        for path, view in views.items():
            app.router.add_get(path, self._handler(view))
            app.router.add_get(HOSTED_PATH + path, _needing_key(self._handler(view)))
        app.router.add_get("/{chain:[0-9]+}/{path:.*}", _other_network)
        app.router.add_get(RETIRED_PATH + "/{path:.*}", _challenge_page)
        return app

    def _handler(self, view: Callable[[bytes, Query], Json]) -> Handler:
        def read(address: str, query: Query) -> Json:
            with self.chain.lock:
                return view(address_bytes(address), query)

        async def handle(request: web.Request) -> web.Response:
            address = request.match_info.get("address") or request.query.get("address", "")
            try:
                body = await asyncio.to_thread(read, address, request.query)
            except ValueError:
                return web.json_response({"message": "Invalid parameter(s)"}, status=422)
            return web.json_response(body)

        return handle

    def _sorted_transfers(self, address: bytes, query: Query) -> Json:
        """The Etherscan-style list of transfers, which fails with HTTP 200 and a status of 0."""
        if (query.get("module"), query.get("action")) != ("account", "tokentx"):
            return {"status": "0", "message": "Unknown action", "result": None}
        wanted = address_bytes(query.get("contractaddress", USDC)) == address_bytes(USDC)
        found = self._transfers_of(address, {}) if wanted else []
        size, page = int(query.get("offset", "10000")), int(query.get("page", "1"))
        ordered = found if query.get("sort") == "asc" else found[::-1]
        if not (shown := ordered[(page - 1) * size : page * size]):
            return {"status": "0", "message": "No token transfers found", "result": []}
        return {"status": "1", "message": "OK", "result": [*map(_flat_transfer, shown)]}

    def _address(self, address: bytes, query: Query) -> Json:
        return self._party(address) | {
            "is_scam": False,
            "ens_domain_name": None,
            "metadata": None,
            "public_tags": [],
            "coin_balance": str(self.chain.accounts().get_balance(address)),
            "has_token_transfers": bool(self._transfers_of(address, {})),
            **self.profiles.get(data(address), {}),
        }

    def _counters(self, address: bytes, query: Query) -> Json:
        sent = self._transactions_of(address, {"filter": "from"})
        earlier = self.earlier_transfers.get(data(address), 0)
        return {
            "transactions_count": str(len(self._transactions_of(address, {}))),
            "token_transfers_count": str(earlier + len(self._transfers_of(address, {}))),
            "gas_usage_count": str(sum(mined.outcome.gas_used for mined in sent)),
            "validations_count": "0",
        }

    def _transactions(self, address: bytes, query: Query) -> Json:
        _refuse_unknown(query, "sort", "order", "inserted_at", "hash", "value", "fee")
        rows = {(mined.block.number, 0): mined for mined in self._transactions_of(address, query)}
        oldest_first = (query.get("sort"), query.get("order")) == ("block_number", "asc")
        page = self._page(rows, query, self._transaction, oldest_first)
        if cursor := page["next_page_params"]:
            last = page["items"][-1]
            cursor |= {"hash": last["hash"], "value": last["value"], "fee": last["fee"]["value"]}
            cursor |= {"inserted_at": last["timestamp"]}
        return page

    def _token_transfers(self, address: bytes, query: Query) -> Json:
        _refuse_unknown(query, "type", "token")
        wanted = "ERC-20" in (query.get("type") or "ERC-20").upper().split(",")
        wanted &= address_bytes(query.get("token", USDC)) == address_bytes(USDC)
        found = self._transfers_of(address, query) if wanted else []
        rows = {(moved.mined.block.number, moved.log_index): moved for moved in found}
        return self._page(rows, query, self._transfer, oldest_first=False)

    def _transactions_of(self, address: bytes, query: Query) -> list[Mined]:
        return [
            mined
            for mined in self.chain.transactions()
            if _involves(address, mined.transaction.sender, mined.transaction.to, query)
        ]

    def _transfers_of(self, address: bytes, query: Query) -> list[Transfer]:
        moves = usdc.transfers(self.chain)
        return [moved for moved in moves if _involves(address, moved.sender, moved.receiver, query)]

    def _page(
        self,
        rows: dict[tuple[int, int], Row],
        query: Query,
        shape: Callable[[Row], Json],
        oldest_first: bool,
    ) -> Json:
        """The rows after the cursor. As on Blockscout, the caller repeats its own filters."""
        places = sorted(rows, reverse=not oldest_first)
        if "block_number" in query:
            cursor = (int(query["block_number"]), int(query.get("index", "0")))
            places = [at for at in places if (at > cursor if oldest_first else at < cursor)]
        shown = places[: self.page_size]
        following = None
        if len(places) > len(shown):
            following = {"block_number": shown[-1][0], "index": shown[-1][1]}
        return {"items": [shape(rows[at]) for at in shown], "next_page_params": following}

    def _party(self, address: bytes) -> Json:
        is_contract = bool(self.chain.accounts().get_code(address))
        return {"hash": _checksummed(address), "is_contract": is_contract, "name": None}

    def _transaction(self, mined: Mined) -> Json:
        sent, outcome = mined.transaction, mined.outcome
        return _context(mined) | {
            "hash": mined.hash,
            "from": self._party(sent.sender),
            "to": self._party(sent.to) if sent.to else None,
            "created_contract": self._party(outcome.created) if outcome.created else None,
            "value": str(sent.value),
            "nonce": sent.nonce,
            "position": 0,
            "status": "ok" if outcome.succeeded else "error",
            "result": "success" if outcome.succeeded else "Reverted",
            "gas_used": str(outcome.gas_used),
            "fee": {"type": "actual", "value": str(outcome.gas_used * gas_price(mined))},
            "raw_input": data(sent.data),
            "confirmations": self.chain.head().number - mined.block.number + 1,
        }

    def _transfer(self, moved: Transfer) -> Json:
        return _context(moved.mined) | {
            "transaction_hash": moved.mined.hash,
            "block_hash": data(moved.mined.block.hash),
            "log_index": moved.log_index,
            "from": self._party(moved.sender),
            "to": self._party(moved.receiver),
            "token": TOKEN,
            "token_type": TOKEN["type"],
            "total": {"decimals": TOKEN["decimals"], "value": str(moved.amount)},
            "type": "token_transfer" if any(moved.sender) else "token_minting",
        }


def _needing_key(handler: Handler) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if (key := bearer or request.query.get("apikey", "")) != HOSTED_KEY:
            status, error = _KEY_REFUSALS.get(key, (401, "Unauthorized"))
            return web.json_response({"error": error}, status=status)
        return await handler(request)

    return handle


async def _other_network(request: web.Request) -> web.Response:
    return web.json_response({"error": "Network not supported", "source": "internal"}, status=404)


async def _challenge_page(request: web.Request) -> web.Response:
    page = "<!DOCTYPE html><html><head><title>Just a moment...</title></head></html>"
    headers = {"cf-mitigated": "challenge"}
    return web.Response(status=403, text=page, content_type="text/html", headers=headers)


def _refuse_unknown(query: Query, *known: str) -> None:
    if set(query) - _ANY_LIST_TAKES - set(known):
        raise ValueError("Unexpected field")


def _flat_transfer(moved: Transfer) -> Json:
    return {
        "blockNumber": str(moved.mined.block.number),
        "timeStamp": str(moved.mined.block.timestamp),
        "hash": moved.mined.hash,
        "from": data(moved.sender),
        "to": data(moved.receiver),
        "contractAddress": USDC.lower(),
        "value": str(moved.amount),
        "tokenSymbol": TOKEN["symbol"],
        "tokenDecimal": TOKEN["decimals"],
    }


def _involves(address: bytes, sender: bytes, receiver: bytes, query: Query) -> bool:
    sides = {"from": [sender], "to": [receiver]}
    return address in sides.get(query.get("filter", ""), [sender, receiver])


def _context(mined: Mined) -> Json:
    selector = mined.transaction.data[:4] if mined.transaction.to else b""
    moment = datetime.fromtimestamp(mined.block.timestamp, UTC)
    return {
        "block_number": mined.block.number,
        "timestamp": moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "method": METHOD_NAMES.get(selector, data(selector)) if selector else None,
    }
