"""The chain over Ethereum JSON-RPC, as one provider serves it."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from aiohttp import web
from eth_utils.exceptions import ValidationError

from sandbox.chain import providers
from sandbox.chain import rpc_shapes as shapes
from sandbox.chain.blocks import Block
from sandbox.chain.evm import Accounts, Log, Outcome, RejectedError, RevertedError
from sandbox.chain.faults import Faults
from sandbox.chain.node import NOBODY, Chain, Mined
from sandbox.chain.providers import DEFAULT_PROVIDER, PROVIDERS, Provider, Refusal
from sandbox.chain.rpc_shapes import Json
from sandbox.chain.wallet import address_bytes

SECONDS_BEHIND_HEAD = {"latest": 0, "pending": 0, "safe": 60, "finalized": 1200}
MAX_MINED_AT_ONCE = 100_000
REVERTED, REJECTED = 3, -32000
INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, PARSE_ERROR = -32600, -32601, -32602, -32700
_NO_CALL = {"jsonrpc": "2.0", "id": None}


class RefusedError(Exception):
    """The provider will not serve this call. The facts fill in its message."""

    def __init__(self, refusal: Refusal, **facts: int) -> None:
        self.status = refusal.status
        self.reply = _error(refusal.code, refusal.message.format(**facts))


class Rpc:
    def __init__(self, chain: Chain, provider: str | Provider = DEFAULT_PROVIDER) -> None:
        self.chain = chain
        self.faults = Faults()
        self.act_as(provider)
        # Methods that answer with an error while the others work.
        self.failing_methods: set[str] = set()
        # By method, refused ones too. `faults.requests` counts HTTP requests.
        self.calls: Counter[str] = Counter()
        self._balancer = random.Random(0)
        self._behind_s = self._head = 0  # of the node that answers the present request
        self._second, self._calls_in_second = 0, 0
        self._methods: dict[str, Callable[..., object]] = {
            "web3_clientVersion": lambda: "sandbox/py-evm",
            "net_version": lambda: str(chain.network.chain_id),
            "eth_chainId": lambda: hex(chain.network.chain_id),
            "eth_syncing": lambda: False,
            "eth_gasPrice": lambda: "0x0",
            "eth_maxPriorityFeePerGas": lambda: "0x0",
            "eth_blockNumber": lambda: hex(self._height()),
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

    def act_as(self, provider: str | Provider) -> None:
        """Take on a provider's limits from now on. A name is one of `PROVIDERS`."""
        self.provider = PROVIDERS[provider] if isinstance(provider, str) else provider
        self.max_log_blocks = self.provider.max_log_blocks

    def application(self) -> web.Application:
        app = self.faults.application()
        app.router.add_post("/{path:.*}", self._handle)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            body = await request.json()
        except ValueError:
            return web.json_response(_NO_CALL | _error(PARSE_ERROR, "not JSON"))
        status, reply = await asyncio.to_thread(self._respond, body)
        return web.json_response(reply, status=status)

    def _respond(self, body: object) -> tuple[int, Json | list[Json]]:
        """The HTTP status and the reply. One node answers a whole batch."""
        with self.chain.lock:
            self._behind_s = self._balancer.choice(self.provider.nodes_behind_s)
            self._head = self.chain.block_ago(self._behind_s).number
            if not isinstance(body, list):
                return self._answer(body)
            if not self.provider.batches:
                refused = RefusedError(providers.NO_BATCHES)
                return refused.status, _NO_CALL | refused.reply
            return 200, [self._answer(call)[1] for call in body]

    def _answer(self, call: object) -> tuple[int, Json]:
        if not isinstance(call, dict) or not isinstance(call.get("method"), str):
            return 200, _NO_CALL | _error(INVALID_REQUEST, "invalid request")
        self.calls[call["method"]] += 1
        try:
            self._throttle()
            status, reply = 200, self._dispatch(call["method"], call.get("params") or [])
        except RefusedError as refused:
            status, reply = refused.status, refused.reply
        return status, {"jsonrpc": "2.0", "id": call.get("id")} | reply

    def _throttle(self) -> None:
        second, limit = int(time.time()), self.provider.calls_per_second
        self._calls_in_second = self._calls_in_second + 1 if second == self._second else 1
        self._second = second
        if limit is not None and self._calls_in_second > limit:
            raise RefusedError(self.provider.throttled)

    def _dispatch(self, method: str, params: list[Any]) -> Json:
        if method not in self._methods:
            return _error(NO_SUCH_METHOD, f"the method {method} does not exist")
        if method in self.failing_methods:
            return _error(REJECTED, "request timed out")
        try:
            return {"result": self._methods[method](*params)}
        except RevertedError as error:
            return _error(REVERTED, str(error), data=shapes.data(error.data))
        except RejectedError as error:
            return _error(REJECTED, str(error))
        except (TypeError, ValueError, LookupError, AttributeError, ValidationError) as error:
            return _error(INVALID_PARAMS, f"invalid params: {error}")

    def _height(self, ago_s: int = 0) -> int:
        """The height that the answering node has, or had so long ago."""
        return self.chain.block_ago(self._behind_s + ago_s).number if ago_s else self._head

    def _is_older(self, number: int, kept_s: int | None) -> bool:
        return kept_s is not None and number < self._height(kept_s)

    def _number(self, tag: str) -> int:
        if tag in SECONDS_BEHIND_HEAD:
            return self._height(SECONDS_BEHIND_HEAD[tag])
        return 0 if tag == "earliest" else int(tag, 16)

    def _find(self, tag: str | Json) -> Block | None:
        name: str = tag if isinstance(tag, str) else tag.get("blockHash") or tag["blockNumber"]
        is_hash = len(name) == len(shapes.NO_HASH)
        block = self.chain.block(_bytes(name) if is_hash else self._number(name))
        if block is None or block.number > self._height():
            return None
        if self._is_older(block.number, self.provider.blocks_kept_s):
            raise RefusedError(providers.PRUNED)
        return block

    def _block(self, tag: str | Json | None) -> Block:
        block = self._find(tag or "latest")
        if block is None:
            raise RejectedError("header not found")
        return block

    def _block_with_state(self, tag: str | Json | None) -> Block:
        block, kept = self._block(tag), self.provider.state_kept_blocks
        if kept is not None and block.number <= self._height() - kept:
            raise RefusedError(self.provider.state_gone, number=block.number)
        return block

    def _account_field(
        self, read: Callable[[Accounts, bytes], Any], spell: Callable[[Any], str]
    ) -> Callable[..., str]:
        return lambda address, tag=None: spell(
            read(self.chain.accounts(self._block_with_state(tag)), address_bytes(address))
        )

    def _transaction_as(self, shape: Callable[[Mined], Json]) -> Callable[[str], Json | None]:
        def look_up(transaction_hash: str) -> Json | None:
            mined = self.chain.transaction(_bytes(transaction_hash))
            if mined is None or mined.block.number > self._height():
                return None
            pruned = self._is_older(mined.block.number, self.provider.blocks_kept_s)
            return None if pruned else shape(mined)

        return look_up

    def _call(self, call: Json, tag: str | Json | None = None) -> Outcome:
        return self.chain.call(
            call.get("to"),
            _bytes(call.get("input") or call.get("data") or ""),
            sender=call.get("from") or NOBODY,
            wei=int(call.get("value") or "0", 16),
            block=self._block_with_state(tag),
        )

    def _get_block(self, tag: str, full: bool = False) -> Json | None:
        block = self._find(tag)
        if block is None:
            return None
        held = self.chain.transactions(block.number, block.number)
        return shapes.block(block, self.chain.block(block.number - 1), held, full)

    def _get_logs(self, query: Json) -> list[Json]:
        first, last = self._log_range(query)
        self._check_log_range(first, last)
        addresses = _any_of(query.get("address"))
        topics = [_any_of(topic) for topic in query.get("topics") or []]
        return [
            shapes.log(mined, index)
            for mined in self.chain.transactions(first, min(last, self._height()))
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
        return first, last

    def _check_log_range(self, first: int, last: int) -> None:
        provider, limit, width = self.provider, self.max_log_blocks, last - first + 1
        if limit is not None and width > limit:
            facts = {"width": width, "limit": limit, "first": first, "allowed": first + limit - 1}
            raise RefusedError(provider.too_wide, **facts)
        if self._is_older(first, provider.logs_kept_s):
            raise RefusedError(providers.NEEDS_TOKEN)
        if self._is_older(first, provider.blocks_kept_s):
            raise RefusedError(providers.PRUNED)
        if provider.refuses_future_logs and last > self._height():
            raise RefusedError(providers.BEYOND_HEAD)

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
