"""The chain over Ethereum JSON-RPC."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import web
from eth_utils.exceptions import ValidationError

from sandbox.chain import rpc_shapes as shapes
from sandbox.chain.blocks import Block
from sandbox.chain.evm import CHAIN_ID, Log, Outcome, RejectedError, RevertedError
from sandbox.chain.faults import Faults
from sandbox.chain.node import NOBODY, Chain, Mined
from sandbox.chain.rpc_shapes import Json
from sandbox.chain.state import Accounts
from sandbox.chain.wallet import address_bytes

BLOCKS_BEHIND_HEAD = {"latest": 0, "pending": 0, "safe": 30, "finalized": 600}
MAX_MINED_AT_ONCE = 100_000
REVERTED, REJECTED, LIMIT_EXCEEDED = 3, -32000, -32005
INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, PARSE_ERROR = -32600, -32601, -32602, -32700


class RangeTooWideError(Exception):
    """A log query covers more blocks than the provider allows."""


class Rpc:
    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.faults = Faults()
        self.max_log_blocks: int | None = 10_000
        # Methods that answer with an error while the others work.
        self.failing_methods: set[str] = set()
        self._methods: dict[str, Callable[..., object]] = {
            "web3_clientVersion": lambda: "sandbox/py-evm",
            "net_version": lambda: str(CHAIN_ID),
            "eth_chainId": lambda: hex(CHAIN_ID),
            "eth_syncing": lambda: False,
            "eth_gasPrice": lambda: "0x0",
            "eth_maxPriorityFeePerGas": lambda: "0x0",
            "eth_blockNumber": lambda: hex(chain.head().number),
            "eth_getBalance": self._account_field(Accounts.get_balance, hex),
            "eth_getTransactionCount": self._account_field(Accounts.get_nonce, hex),
            "eth_getCode": self._account_field(Accounts.get_code, shapes.data),
            "eth_call": lambda *params: shapes.data(self._call(*params).output),
            # A quarter more covers the gas that nested calls must hold back (EIP-150).
            "eth_estimateGas": lambda *params: hex(self._call(*params).gas_before_refund * 5 // 4),
            "eth_sendRawTransaction": lambda raw: chain.send_raw(_bytes(raw)).hash,
            "eth_getTransactionByHash": self._transaction_as(shapes.transaction),
            "eth_getTransactionReceipt": self._transaction_as(shapes.receipt),
            "eth_getBlockByNumber": self._get_block,
            "eth_getBlockByHash": self._get_block,
            "eth_getLogs": self._get_logs,
            "evm_mine": self._mine,
        }

    def application(self) -> web.Application:
        app = self.faults.application()
        app.router.add_post("/{path:.*}", self._handle)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            body = await request.json()
        except ValueError:
            return web.json_response(
                {"jsonrpc": "2.0", "id": None} | _error(PARSE_ERROR, "not JSON")
            )
        if isinstance(body, list):
            return web.json_response(await asyncio.to_thread(lambda: [*map(self._answer, body)]))
        return web.json_response(await asyncio.to_thread(self._answer, body))

    def _answer(self, call: object) -> Json:
        if not isinstance(call, dict) or not isinstance(call.get("method"), str):
            return {"jsonrpc": "2.0", "id": None} | _error(INVALID_REQUEST, "invalid request")
        reply = self._dispatch(call["method"], call.get("params") or [])
        return {"jsonrpc": "2.0", "id": call.get("id")} | reply

    def _dispatch(self, method: str, params: list[Any]) -> Json:
        if method not in self._methods:
            return _error(NO_SUCH_METHOD, f"the method {method} does not exist")
        if method in self.failing_methods:
            return _error(REJECTED, "request timed out")
        try:
            with self.chain.lock:
                return {"result": self._methods[method](*params)}
        except RevertedError as error:
            return _error(REVERTED, str(error), data=shapes.data(error.data))
        except RangeTooWideError as error:
            return _error(LIMIT_EXCEEDED, str(error))
        except RejectedError as error:
            return _error(REJECTED, str(error))
        except (TypeError, ValueError, LookupError, AttributeError, ValidationError) as error:
            return _error(INVALID_PARAMS, f"invalid params: {error}")

    def _number(self, tag: str) -> int:
        if tag in BLOCKS_BEHIND_HEAD:
            return max(0, self.chain.head().number - BLOCKS_BEHIND_HEAD[tag])
        return 0 if tag == "earliest" else int(tag, 16)

    def _find(self, tag: str | Json) -> Block | None:
        name: str = tag if isinstance(tag, str) else tag.get("blockHash") or tag["blockNumber"]
        is_hash = len(name) == len(shapes.NO_HASH)
        return self.chain.block(_bytes(name) if is_hash else self._number(name))

    def _block(self, tag: str | Json | None) -> Block:
        block = self._find(tag or "latest")
        if block is None:
            raise RejectedError("header not found")
        return block

    def _account_field(
        self, read: Callable[[Accounts, bytes], Any], spell: Callable[[Any], str]
    ) -> Callable[..., str]:
        return lambda address, tag=None: spell(
            read(self.chain.accounts(self._block(tag)), address_bytes(address))
        )

    def _transaction_as(self, shape: Callable[[Mined], Json]) -> Callable[[str], Json | None]:
        def look_up(transaction_hash: str) -> Json | None:
            mined = self.chain.transaction(_bytes(transaction_hash))
            return shape(mined) if mined else None

        return look_up

    def _call(self, call: Json, tag: str | Json | None = None) -> Outcome:
        return self.chain.call(
            call.get("to"),
            _bytes(call.get("input") or call.get("data") or ""),
            sender=call.get("from") or NOBODY,
            wei=int(call.get("value") or "0", 16),
            block=self._block(tag),
        )

    def _get_block(self, tag: str, full: bool = False) -> Json | None:
        block = self._find(tag)
        if block is None:
            return None
        held = self.chain.transactions(block.number, block.number)
        return shapes.block(block, self.chain.block(block.number - 1), held, full)

    def _get_logs(self, query: Json) -> list[Json]:
        first, last = self._log_range(query)
        addresses = _any_of(query.get("address"))
        topics = [_any_of(topic) for topic in query.get("topics") or []]
        return [
            shapes.log(mined, index)
            for mined in self.chain.transactions(first, last)
            for index, log in enumerate(mined.outcome.logs)
            if _matches(log, addresses, topics)
        ]

    def _log_range(self, query: Json) -> tuple[int, int]:
        if query.get("blockHash"):
            number = self._block(query["blockHash"]).number
            return number, number
        first = self._number(query.get("fromBlock") or "latest")
        last = self._number(query.get("toBlock") or "latest")
        if first > last:
            raise RejectedError("invalid block range")
        if self.max_log_blocks is not None and last - first + 1 > self.max_log_blocks:
            raise RangeTooWideError(
                f"eth_getLogs is limited to a {self.max_log_blocks} block range"
            )
        return first, last

    def _mine(self, count: int = 1) -> str:
        if count > MAX_MINED_AT_ONCE:
            raise ValueError(f"at most {MAX_MINED_AT_ONCE} blocks at once")
        return hex(self.chain.mine(count).number)


def _error(code: int, message: str, **more: str) -> Json:
    return {"error": {"code": code, "message": message, **more}}


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))


def _any_of(wanted: str | list[str] | None) -> set[bytes]:
    """An empty set matches anything."""
    return {_bytes(one) for one in ([wanted] if isinstance(wanted, str) else wanted or [])}


def _matches(log: Log, addresses: set[bytes], topics: list[set[bytes]]) -> bool:
    if (addresses and log.address not in addresses) or len(topics) > len(log.topics):
        return False
    return all(not wanted or got in wanted for wanted, got in zip(topics, log.topics, strict=False))
