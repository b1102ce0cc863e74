"""One RPC URL: its requests, what its errors mean, and the limits that it turns out to have."""

import asyncio
import re
from asyncio import sleep
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
import msgspec

from ledger.days import DAY_MS, MINUTE_MS
from probers.chain.errors import (
    CallRefused,
    ChainUnreadable,
    NoHistory,
    NoLogs,
    NotReached,
    RateLimited,
    Reverted,
    WrongChain,
)
from probers.chain.memory import Memory
from probers.chain.settings import RpcSettings
from probers.chain.shapes import Block, Log, Quantity
from projections.rules.networks import network_title

MAX_IN_FLIGHT = 8
RATE_LIMIT_WAITS_S = (0.25, 0.5, 1, 2)
LAG_WAITS_S = (0, 0, 0, 0, 0, 0, 0, 0, 0.1, 0.2, 0.4, 0.8)
"""Nodes behind one URL stand at different heights, so the next request may find a higher one."""

TRIES = 3
"""Of a call that is refused with no reason, as a passing error of the node's is."""

LOG_RANGES = (10_000, 2_000, 1_000, 500, 100, 50, 10, 5, 1)  # the limits that providers set
BATCH_SIZES = (100, 10, 1)
RANGE_KEPT_MS, NO_LOGS_KEPT_MS = DAY_MS, 10 * MINUTE_MS
UNPROVEN_READS = 8
"""How often logs near the head are read where no batch can show that the node had the blocks."""

# Providers share no error codes, so their words decide. The first row that fits is taken.
_MEANINGS: tuple[tuple[type[ChainUnreadable], str, str], ...] = (
    (Reverted, "the contract reverted", r"revert"),
    (RateLimited, "too many requests", r"rate.?limit|request limit|too many requests|per second"),
    (
        NoHistory,
        "it does not keep history that old",
        r"prun|missing trie node|historical state|state.* not available|archive",
    ),
    (
        NotReached,
        "it does not have that block yet",
        r"(header|block)\b.* not found|unknown block|beyond .*head",
    ),
)


class Call(NamedTuple):
    method: str
    params: Sequence[object]
    shape: Any  # the msgspec type of the result


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Reply(msgspec.Struct):
    id: int | str | None = None
    result: Any = msgspec.UNSET
    error: _Error | str | None = None


def block_call(tag: str) -> Call:
    return Call("eth_getBlockByNumber", [tag, False], Block)


class Provider:
    """web3 writes the requests. Its own provider has no deadline, and drops an error's body."""

    def __init__(
        self,
        client: httpx.AsyncClient,
        url: str,
        name: str,
        settings: RpcSettings,
        network: str,
        memory: Memory,
    ) -> None:
        from web3.providers.async_base import AsyncJSONBaseProvider  # web3 takes seconds to import

        self.name = name  # says nothing of the URL
        self.chain_id: int | None = None
        self._client, self._url, self._settings = client, url, settings
        self._network, self._memory = network, memory
        self._encode: Callable[..., bytes] = AsyncJSONBaseProvider().encode_rpc_request
        self._slots, self._backing_off = asyncio.Semaphore(MAX_IN_FLIGHT), asyncio.Lock()
        self._batch_size = BATCH_SIZES[0]
        self._widest_served = 0  # of its log ranges; no later error says that it allows less

    @property
    def identified(self) -> bool:
        """Whether it has ever said which chain it serves."""
        return self.chain_id is not None

    async def ask(self, call: Call, tries: int = TRIES) -> Any:
        """The checked result. Nothing is trusted from a provider of another chain."""
        await self._check_chain()
        lag_waits_s = list(LAG_WAITS_S)
        while True:
            try:
                return await self._ask_politely(call)
            except NotReached:
                if not lag_waits_s:
                    raise
                await sleep(lag_waits_s.pop(0))
            except CallRefused as refusal:
                if type(refusal) is not CallRefused or not (tries := tries - 1):
                    raise

    async def log_blocks(self) -> int:
        """The widest range of logs not known to be refused. It is 0 where none are served."""
        known, widest = await self._memory.recall(self._url), self._settings.max_log_blocks
        return widest if known is None else min(known, widest)

    async def logs(
        self, query: dict[str, object], first: int, last: int, *, near_head: bool, batch: bool
    ) -> tuple[list[Log], int]:
        """The logs from block `first` on, as far toward `last` as one request goes, and that end.

        A node cuts a range short at its own head and says nothing, so `near_head` makes sure.
        """
        await self._check_chain()
        if not (width := await self.log_blocks()):
            raise NoLogs(f"{self.name} serves no logs.")
        if near_head:
            return await self._logs_near_head(query, first, min(last, first + width - 1))
        while batch and self._batch_size > 1 and self._widest_served >= width:
            starts = range(first, last + 1, width)[: self._batch_size]
            ranges = [(start, min(start + width - 1, last)) for start in starts]
            if results := await self._ask_together([_logs_call(query, *ends) for ends in ranges]):
                return await self._mended(query, ranges, results)
        return await self._logs_narrowing(query, first, min(last, first + width - 1))

    async def _mended(
        self, query: dict[str, object], ranges: Sequence[tuple[int, int]], results: Sequence[Any]
    ) -> tuple[list[Log], int]:
        """A batch's logs, with each range that failed asked for again alone."""
        found: list[Log] = []
        for (first, last), result in zip(ranges, results, strict=True):
            failed = isinstance(result, ChainUnreadable)
            logs, end = await self._logs_narrowing(query, first, last) if failed else (result, last)
            found += logs
            if end < last:
                break
        return found, end

    async def _logs_near_head(
        self, query: dict[str, object], first: int, last: int
    ) -> tuple[list[Log], int]:
        """One node answers a whole batch, so a call in it can show that it has the blocks."""
        found = None
        if self._widest_served <= last - first:
            found, last = await self._logs_narrowing(query, first, last)
        calls = [block_call(hex(last)), _logs_call(query, first, last)]
        for wait_s in LAG_WAITS_S:
            results = await self._ask_together(calls) if self._batch_size > 1 else []
            failures = [result for result in results if isinstance(result, ChainUnreadable)]
            if results and not failures:
                return results[1], last
            if not any(isinstance(failure, NotReached) for failure in failures):
                break
            await sleep(wait_s)
        else:
            raise NotReached(f"{self.name} does not have block {last} yet.")
        reads = [await self.ask(calls[1]) for _ in range(UNPROVEN_READS)]
        return max([found or [], *reads], key=len), last

    async def _logs_narrowing(
        self, query: dict[str, object], first: int, last: int
    ) -> tuple[list[Log], int]:
        """Tries ever narrower ranges, and remembers the one that works."""
        asked = last - first + 1
        widths = [asked, asked, *(width for width in LOG_RANGES if width < asked)]
        while True:  # the first is tried twice, so that a passing error teaches nothing
            width = widths.pop(0)
            try:
                found = await self.ask(_logs_call(query, first, first + width - 1), tries=1)
            except RateLimited:
                if self._widest_served:
                    raise
                await self.ask(block_call("latest"))  # raises if other calls are limited too
                await self._memory.note(self._url, 0, NO_LOGS_KEPT_MS)
                raise NoLogs(f"{self.name} serves no logs.") from None
            except CallRefused as refusal:
                if isinstance(refusal, NoHistory) or not widths:
                    raise
                continue
            self._widest_served = max(self._widest_served, width)
            if self._widest_served < asked:
                await self._memory.note(self._url, self._widest_served, RANGE_KEPT_MS)
            return found, first + width - 1

    async def _ask_together(self, calls: Sequence[Call]) -> list[Any]:
        """Each call's result or failure. It is empty where only smaller batches will do."""
        sent = [self._request(call) for call in calls]
        response = await self._post(b"[%b]" % b",".join(sent), calls[-1].method)
        try:
            by_id = {r.id: r for r in msgspec.json.decode(response.content, type=list[_Reply])}
            replies = [by_id[msgspec.json.decode(one, type=_Reply).id] for one in sent]
        except (msgspec.DecodeError, KeyError, UnicodeError, RecursionError):
            self._batch_size = next((n for n in BATCH_SIZES if n < len(calls)), 1)
            return []
        results = []
        for call, reply in zip(calls, replies, strict=True):
            try:
                results.append(self._result(call, reply, response.status_code))
            except RateLimited:
                self._batch_size = 1
                return []
            except ChainUnreadable as failure:
                results.append(failure)
        return results

    async def _check_chain(self) -> None:
        if self.chain_id is None:
            self.chain_id = int(await self._ask_politely(Call("eth_chainId", [], Quantity)), 16)
        if f"eip155:{self.chain_id}" != self._network:
            name = network_title(self._network)
            wanted = f"{name} ({self._network.removeprefix('eip155:')})"
            raise WrongChain(
                f"{self.name} serves chain {self.chain_id}, not {wanted}. Give {name}'s."
            )

    async def _ask_politely(self, call: Call) -> Any:
        """While one request waits out a rate limit, the others wait behind it."""
        async with self._backing_off:
            pass
        with suppress(RateLimited):
            return await self._ask_once(call)
        async with self._backing_off:
            for wait_s in RATE_LIMIT_WAITS_S:
                with suppress(RateLimited):
                    return await self._ask_once(call)
                await sleep(wait_s)
            return await self._ask_once(call)

    async def _ask_once(self, call: Call) -> Any:
        response = await self._post(self._request(call), call.method)
        try:
            reply = msgspec.json.decode(response.content, type=_Reply)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            reply = _Reply()
        return self._result(call, reply, response.status_code)

    def _request(self, call: Call) -> bytes:
        return self._encode(call.method, call.params)

    async def _post(self, body: bytes, method: str) -> httpx.Response:
        headers = {"content-type": "application/json"}
        try:
            async with self._slots, asyncio.timeout(self._settings.timeout_seconds):
                return await self._client.post(self._url, content=body, headers=headers)
        except TimeoutError:
            raise ChainUnreadable(f"{self.name} did not answer {method} in time.") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
            raise ChainUnreadable(f"{self.name} could not be reached ({cause}).") from None

    def _result(self, call: Call, reply: _Reply, status: int) -> Any:
        if reply.error is not None or status != httpx.codes.OK:
            raise self._failure(call.method, reply.error, status)
        if reply.result is None and call.method == "eth_getBlockByNumber":
            raise NotReached(f"{self.name} does not have block {call.params[0]} yet.")
        try:
            return msgspec.convert(reply.result, call.shape)
        except msgspec.ValidationError:
            raise ChainUnreadable(f"{self.name}'s answer to {call.method} is malformed.") from None

    def _failure(self, method: str, error: _Error | str | None, status: int) -> ChainUnreadable:
        stated = error if isinstance(error, _Error) else _Error(message=error or "")
        facts = f"HTTP {status}" + (f", code {stated.code}" if 0 < abs(stated.code) < 1e6 else "")
        words = "rate limit" if status == httpx.codes.TOO_MANY_REQUESTS else stated.message[:300]
        for kind, meaning, pattern in _MEANINGS:
            if re.search(pattern, words, re.IGNORECASE):
                return kind(f"{self.name} refused {method}: {meaning} ({facts}).")
        # Some providers refuse a wide log range with a bare status.
        if status in (400, 413) or (error is not None and not httpx.codes.is_server_error(status)):
            return CallRefused(f"{self.name} refused {method} ({facts}).")
        return ChainUnreadable(f"{self.name} answered {method} with {facts}.")


def _logs_call(query: dict[str, object], first: int, last: int) -> Call:
    return Call("eth_getLogs", [query | {"fromBlock": hex(first), "toBlock": hex(last)}], list[Log])
