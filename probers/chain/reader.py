"""A read-only client for Base. Every read gives an answer in time, or raises ChainUnreadable."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httpx
import msgspec
from eth_abi import abi
from eth_abi.exceptions import DecodingError
from eth_abi.grammar import parse as parse_abi_type
from web3 import AsyncWeb3
from web3.exceptions import Web3Exception, Web3RPCError
from web3.providers.async_base import AsyncJSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from ledger.errors import UsageError
from ledger.text import clean
from probers.chain.errors import CallRefused, ChainUnreadable, Reverted, WrongChain
from probers.chain.settings import ChainSettings
from probers.chain.shapes import Block, Bytes, Log, Quantity, Receipt
from projections.rules.networks import BASE, BASE_USDC, network_name

MAX_IN_FLIGHT = 8
MAX_REASON_CHARS = 160
RATE_LIMIT_WAITS_S = (0.25, 0.5, 1, 2)

Topic = str | Sequence[str] | None
"""One value, any of several, or anything."""


class _Provider(AsyncJSONBaseProvider):
    """web3's own provider retries without a deadline and cannot be given a transport."""

    def __init__(self, client: httpx.AsyncClient, url: str) -> None:
        super().__init__()
        self._client, self._url = client, url

    async def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        request = self.encode_rpc_request(method, params)
        response = await self._client.post(self._url, content=request)
        for wait_s in RATE_LIMIT_WAITS_S:
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
            await asyncio.sleep(wait_s)
            response = await self._client.post(self._url, content=request)
        if not response.is_success:
            # Some providers refuse a wide log range with one of these, not with an RPC error.
            kind = CallRefused if response.status_code in (400, 413) else ChainUnreadable
            raise kind(f"The RPC answered {method} with HTTP {response.status_code}.")
        return self.decode_rpc_response(response.content)


class ChainReader:
    def __init__(
        self, client: httpx.AsyncClient, url: str, settings: ChainSettings, network: str = BASE
    ) -> None:
        self.settings = settings
        self._network = network
        self._web3 = AsyncWeb3(_Provider(client, url), middleware=[], modules={})
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._chain_checked = False

    async def head(self) -> Block:
        return await self._block("latest")

    async def block(self, number: int) -> Block:
        return await self._block(hex(number))

    async def confirmed(self) -> Block:
        """The newest block that has the configured number of blocks on top of it."""
        head = await self.head()
        depth = self.settings.confirmations
        return await self.block(max(0, head.number - depth)) if depth else head

    async def block_before(self, time: int, low: int = 0) -> Block:
        """The last block older than these Unix seconds, or block `low` if there is none."""
        older, newer = await self.block(low), await self.head()
        if newer.time < time:
            return newer
        bisect = False
        while older.time < time and newer.number - older.number > 1:
            # Blocks are evenly spaced, so interpolating lands at once. Bisecting bounds the worst.
            share = 0.5 if bisect else (time - older.time) / (newer.time - older.time)
            guess = older.number + int(share * (newer.number - older.number))
            found = await self.block(min(max(guess, older.number + 1), newer.number - 1))
            older, newer = (found, newer) if found.time < time else (older, found)
            bisect = not bisect
        return older

    async def receipt(self, tx_hash: str) -> Receipt | None:
        found: Receipt | None = await self.read(
            "eth_getTransactionReceipt", [tx_hash], Receipt | None
        )
        return found

    async def logs(
        self, address: str, topics: Sequence[Topic], first: int, last: int
    ) -> AsyncIterator[Log]:
        """Both ends included. The range is read in chunks, which shrink until they are accepted."""
        width = self.settings.max_log_blocks
        while first <= last:
            end = min(last, first + width - 1)
            query = {"address": address, "topics": topics}
            span = {"fromBlock": hex(first), "toBlock": hex(end)}
            try:
                found = await self.read("eth_getLogs", [query | span], list[Log])
            except CallRefused:
                if end == first:
                    raise
                width = (end - first + 1) // 2
                continue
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
        inputs = signature[signature.index("(") :]
        types = [] if inputs == "()" else parse_abi_type(inputs).components
        data = AsyncWeb3.keccak(text=signature)[:4] + abi.encode(
            [kind.to_type_str() for kind in types], arguments
        )
        call = {"to": contract, "data": "0x" + bytes(data).hex()}
        tag = "latest" if block is None else hex(block)
        output: str = await self.read("eth_call", [call, tag], Bytes)
        try:
            return abi.decode(returns, bytes.fromhex(output[2:]))
        except (DecodingError, ValueError, OverflowError):
            raise ChainUnreadable(f"The RPC's answer to {signature} is malformed.") from None

    async def usdc_balance(self, holder: str, block: int | None = None) -> int:
        [balance] = await self.call(
            BASE_USDC, "balanceOf(address)", holder, returns=["uint256"], block=block
        )
        return int(balance)

    async def nonce_is_spent(self, payer: str, nonce: str, block: int | None = None) -> bool:
        """Used, or canceled by the payer."""
        [spent] = await self.call(
            BASE_USDC,
            "authorizationState(address,bytes32)",
            payer,
            bytes.fromhex(nonce[2:]),
            returns=["bool"],
            block=block,
        )
        return bool(spent)

    async def read(self, method: str, params: Sequence[object], shape: Any) -> Any:
        """Any JSON-RPC read, checked against a msgspec type. None is trusted off its chain."""
        if not self._chain_checked:
            chain_id = int(await self._request("eth_chainId", [], Quantity), 16)
            if f"eip155:{chain_id}" != self._network:
                name = network_name(self._network).capitalize()
                wanted = f"{name} ({self._network.removeprefix('eip155:')})"
                raise WrongChain(f"The RPC serves chain {chain_id}, not {wanted}. Give {name}'s.")
            self._chain_checked = True
        return await self._request(method, params, shape)

    async def _block(self, tag: str) -> Block:
        found: Block | None = await self.read("eth_getBlockByNumber", [tag, False], Block | None)
        if found is None:
            raise ChainUnreadable(f"The RPC does not have block {tag} yet.")
        return found

    async def _request(self, method: str, params: Sequence[object], shape: Any) -> Any:
        try:
            async with self._slots, asyncio.timeout(self.settings.timeout_seconds):
                result = await self._web3.manager.coro_request(RPCEndpoint(method), params)
            return msgspec.convert(result, shape)
        except TimeoutError:
            raise ChainUnreadable(f"The RPC did not answer {method} in time.") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            name = type(error).__name__
            raise ChainUnreadable(f"The RPC could not be reached ({name}).") from None
        except Web3RPCError as error:
            reason = clean(error.message, MAX_REASON_CHARS)
            kind = Reverted if "revert" in reason.lower() else CallRefused
            raise kind(f"The RPC refused {method}: {reason}") from None
        except (Web3Exception, ValueError, TypeError, AttributeError):
            raise ChainUnreadable(f"The RPC's answer to {method} is malformed.") from None


@asynccontextmanager
async def open_chain(
    settings: ChainSettings, transport: httpx.AsyncBaseTransport | None = None, network: str = BASE
) -> AsyncIterator[ChainReader]:
    """Contacts nobody until the first read."""
    if settings.rpc_url is None:
        raise UsageError("Reading the chain needs [chain] rpc_url in probelog.toml.")
    headers = {"content-type": "application/json"}
    client = httpx.AsyncClient(transport=transport, headers=headers, timeout=None)
    try:
        yield ChainReader(client, settings.rpc_url, settings, network)
    finally:
        if transport is None:  # one that was supplied is shared
            await client.aclose()
