"""A read-only client for an EVM chain. Every read answers in time, or raises ChainUnreadable.

What one provider cannot answer is asked of the next. Times come from blocks' own timestamps,
since Base has changed the pace of its blocks.
"""

from asyncio import sleep
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import httpx

from ledger.days import SECOND_MS
from ledger.errors import UsageError
from probers.chain.errors import CallRefused, ChainUnreadable, NoHistory, NoLogs, Reverted
from probers.chain.memory import Memory
from probers.chain.provider import Call, Provider, block_call
from probers.chain.settings import PayingChain, RpcSettings, rpc_setting
from probers.chain.shapes import Block, Bytes, FullBlock, Log, Receipt
from probers.outbound.transport import operator_client
from projections.rules.networks import BASE, BASE_USDC, network_title

FRESH_S = 10  # a head that is older may come from a node that lags
HEAD_READS = 8
MAX_LAG_S = 120  # every node in service is taken to have the blocks that are older
FIRST_STEP_BLOCKS = 64
MAX_LOG_QUERIES = 1_000_000
PATIENT_WAITS_S = (1, 2, 4, 8, 16, 32)  # long enough for a limit that is counted by the minute

Topic = str | Sequence[str] | None
"""One value, any of several, or anything."""

Answer = TypeVar("Answer")


class ChainReader:
    def __init__(
        self, providers: Sequence[Provider], settings: RpcSettings, memory: Memory
    ) -> None:
        self.token = settings.token if isinstance(settings, PayingChain) else BASE_USDC
        self.providers, self.settings, self.memory = tuple(providers), settings, memory
        self._in_turn = list(providers)
        self._waits_s: Sequence[int] = ()

    def patient(self) -> "ChainReader":
        """A reader for long work, which waits out a rate limit or a short outage, and goes on."""
        if self._waits_s:
            return self
        reader = ChainReader(self._in_turn, self.settings, self.memory)
        reader._waits_s = PATIENT_WAITS_S
        return reader

    def apart(self) -> list["ChainReader"]:
        """A reader for each provider alone."""
        return [ChainReader([one], self.settings, self.memory) for one in self.providers]

    async def head(self, *, highest: bool = False) -> Block:
        """The newest block. An old one is asked for again, and with `highest` any is."""
        return await self._waiting(partial(self._head, highest))

    async def _head(self, highest: bool) -> Block:
        best: Block | None = None
        failures = []
        for provider in list(self._in_turn):
            try:
                for _ in range(HEAD_READS):
                    found: Block = await provider.ask(block_call("latest"))
                    best = found if best is None or found.number > best.number else best
                    if not highest and best.time >= self.memory.clock() // SECOND_MS - FRESH_S:
                        return best
            except ChainUnreadable as failure:
                failures.append(failure)
            self._demote(provider)
        if best is None:
            raise _joined(failures)
        return best

    async def block(self, number: int) -> Block:
        found: Block = await self.read(*block_call(hex(number)))
        return found

    async def full_block(self, number: int) -> FullBlock:
        found: FullBlock = await self.read("eth_getBlockByNumber", [hex(number), True], FullBlock)
        return found

    async def confirmed(self) -> Block:
        """A block that is the configured depth older than the head, to the second."""
        head, depth_s = await self.head(), self.settings.depth_s
        if not depth_s:
            return head
        return await self.block_before(head.time - depth_s + 1, head, exact=False)

    async def block_before(
        self, time: int, later: Block | None = None, *, exact: bool = True
    ) -> Block:
        """The last block older than these Unix seconds, or block 1 if there is none.

        The search goes back from `later` or the head. Unless `exact`, any block of the second
        before will do.
        """
        older, newer = await self._around(time, later or await self.head())
        bisect = False
        while newer.number - older.number > 1 and (exact or older.time < time - 1):
            # Blocks are evenly spaced, so interpolating lands at once. Bisecting bounds the worst.
            share = 0.5 if bisect else (time - 0.5 - older.time) / (newer.time - older.time)
            guess = older.number + round(share * (newer.number - older.number))
            found = await self.block(min(max(guess, older.number + 1), newer.number - 1))
            older, newer = (found, newer) if found.time < time else (older, found)
            bisect = not bisect
        return older

    async def _around(self, time: int, start: Block) -> tuple[Block, Block]:
        """A block on each side of the time, by steps back at the pace seen so far."""
        found = newer = start
        gone = 0  # the highest block known to be pruned; block 0 is never read
        while found.time >= time:
            newer = found
            if newer.number - gone <= 1:
                if gone:
                    raise NoHistory("No RPC keeps blocks that old. Give one with full history.")
                break
            blocks, seconds = start.number - newer.number, start.time - newer.time
            if seconds:
                step = max(1, blocks * (newer.time - time + 1) // seconds)
            else:
                step = max(FIRST_STEP_BLOCKS, 2 * blocks)
            guess = newer.number - step
            guess = guess if guess > gone else (gone + newer.number) // 2
            try:
                found = await self.block(guess)
            except NoHistory:
                gone = guess
        return found, newer

    async def receipt(self, tx_hash: str) -> Receipt | None:
        """None where no provider has it. A node may lag, or have dropped old transactions."""
        return await self._waiting(partial(self._receipt, tx_hash))

    async def _receipt(self, tx_hash: str) -> Receipt | None:
        failures = []
        for provider in list(self._in_turn):
            try:
                call = Call("eth_getTransactionReceipt", [tx_hash], Receipt | None)
                found: Receipt | None = await provider.ask(call)
            except ChainUnreadable as failure:
                failures.append(failure)
                continue
            if found:
                return found
        if failures:
            raise _joined(failures)
        return None

    async def log_blocks(self) -> int:
        """The widest range of logs that any provider may serve."""
        return max([await provider.log_blocks() for provider in self.providers])

    async def logs(
        self,
        address: str,
        topics: Sequence[Topic],
        first: int,
        last: int,
        *,
        whole: bool = False,
        max_queries: int = MAX_LOG_QUERIES,
    ) -> AsyncIterator[Log]:
        """Oldest first, both ends included. Only with `whole` does a missing log mean anything.

        Raises NoLogs where the rest would take more than `max_queries`.
        """
        query: dict[str, object] = {"address": address, "topics": topics}
        first, held = max(first, 1), last  # every node holds the blocks up to `held`
        if whole and first <= last:
            head = await self.head()
            held = (await self.block_before(head.time - MAX_LAG_S, head, exact=False)).number

        async def next_logs(provider: Provider) -> tuple[list[Log], int]:
            if 0 < (width := await provider.log_blocks()) * max_queries <= last - first:
                raise NoLogs(
                    f"{provider.name} serves logs {width:,} blocks at a time, which is too few "
                    f"to search {last - first + 1:,}."
                )
            end = last if first > held else min(last, held)
            return await provider.logs(query, first, end, near_head=first > held, batch=whole)

        while first <= last:
            widths = {provider: await provider.log_blocks() for provider in self._in_turn}
            widest_first = sorted(self._in_turn, key=lambda provider: -widths[provider])
            found, end = await self._waiting(partial(self._first_answer, next_logs, widest_first))
            for log in found:
                if not log.removed:
                    yield log
            first = end + 1

    async def call(
        self,
        contract: str,
        signature: str,
        *arguments: object,
        returns: Sequence[str],
        block: int | None = None,
    ) -> tuple[Any, ...]:
        """Calls a view such as `balanceOf(address)`. Raises Reverted if the contract refuses."""
        from eth_abi import abi, exceptions, grammar  # slow to load, until a provider has done so
        from web3 import AsyncWeb3

        inputs = signature[signature.index("(") :]
        types = [] if inputs == "()" else grammar.parse(inputs).components
        data = AsyncWeb3.keccak(text=signature)[:4] + abi.encode(
            [kind.to_type_str() for kind in types], arguments
        )
        call = {"to": contract, "data": "0x" + bytes(data).hex()}
        tag = "latest" if block is None else hex(block)
        output: str = await self.read("eth_call", [call, tag], Bytes)
        try:
            return abi.decode(returns, bytes.fromhex(output[2:]))
        except (exceptions.DecodingError, ValueError, OverflowError):
            raise ChainUnreadable(f"The RPC's answer to {signature} is malformed.") from None

    async def usdc_balance(self, holder: str, block: int | None = None) -> int:
        [balance] = await self.call(
            self.token, "balanceOf(address)", holder, returns=["uint256"], block=block
        )
        return int(balance)

    async def nonce_is_spent(self, payer: str, nonce: str, block: int | None = None) -> bool:
        """Used, or canceled by the payer. With no block, a node that lags may answer."""
        [spent] = await self.call(
            self.token,
            "authorizationState(address,bytes32)",
            payer,
            bytes.fromhex(nonce[2:]),
            returns=["bool"],
            block=block,
        )
        return bool(spent)

    async def read(self, method: str, params: Sequence[object], shape: Any) -> Any:
        """Any JSON-RPC read, checked against a msgspec type."""
        call = Call(method, params, shape)
        return await self.ask(lambda provider: provider.ask(call))

    async def ask(self, read: Callable[[Provider], Awaitable[Answer]]) -> Answer:
        """The answer of the first provider that can give the whole of it."""
        return await self._waiting(partial(self._first_answer, read, self._in_turn))

    async def _waiting(self, read: Callable[[], Awaitable[Answer]]) -> Answer:
        """It waits only once some provider has answered, and never again after waiting in vain."""
        for wait_s in self._waits_s:
            try:
                return await read()
            except ChainUnreadable as failure:
                if not (failure.may_pass and any(one.identified for one in self.providers)):
                    raise
            await sleep(wait_s)
        try:
            return await read()
        except ChainUnreadable:
            self._waits_s = ()
            raise

    async def _first_answer(
        self, ask: Callable[[Provider], Awaitable[Answer]], providers: Sequence[Provider]
    ) -> Answer:
        failures = []
        for provider in list(providers):
            try:
                return await ask(provider)
            except Reverted:
                raise  # the contract's answer, which any provider would give
            except ChainUnreadable as failure:
                failures.append(failure)
                if not isinstance(failure, CallRefused):
                    self._demote(provider)
        raise _joined(failures)

    def _demote(self, provider: Provider) -> None:
        self._in_turn.remove(provider)
        self._in_turn.append(provider)


def _joined(failures: Sequence[ChainUnreadable]) -> ChainUnreadable:
    """It counts as a refusal if any provider refused, so that callers try their other ways."""
    refusals = [failure for failure in failures if isinstance(failure, CallRefused)]
    joined = type((refusals or failures)[0])(" ".join(map(str, failures)))
    joined.may_pass = any(failure.may_pass for failure in failures)
    return joined


@asynccontextmanager
async def open_chain(
    settings: RpcSettings,
    transport: httpx.AsyncBaseTransport | None = None,
    network: str = BASE,
    memory: Memory | None = None,
    kind: type[Provider] = Provider,
) -> AsyncIterator[ChainReader]:
    """Contacts nobody until the first read."""
    if not (urls := settings.urls):
        raise UsageError(f"Reading the chain needs {rpc_setting(network)} in probelog.toml.")
    memory = memory or Memory()
    names = [f"RPC {n + 1}" for n in range(len(urls))] if urls[1:] else ["The RPC"]
    names = names if network == BASE else [f"{n} for {network_title(network)}" for n in names]
    async with operator_client(transport, timeout_s=None) as client:
        providers = [
            kind(client, url, name, settings, network, memory)
            for url, name in zip(urls, names, strict=True)
        ]
        yield ChainReader(providers, settings, memory)
