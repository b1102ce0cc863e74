"""What each provider can do for us, found with a few harmless reads."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct

from ledger.events.tokens import Token
from probers.chain.errors import CallRefused, ChainUnreadable, Reverted, WrongToken
from probers.chain.nonces import state_of
from probers.chain.reader import ChainReader
from probers.chain.settlements import AUTHORIZATION_USED, topic_of
from probers.chain.shapes import Block, Bytes
from projections.rules.networks import network_title

AGES_S = {60: "a minute", 600: "10 minutes", 3600: "an hour", 86_400: "a day", 2_592_000: "30 days"}
_NOBODY, _NO_NONCE = "0x" + "00" * 20, "0x" + "00" * 32


class Survey(Struct, frozen=True):
    """One provider. None is a fact that could not be found."""

    name: str  # never its URL
    chain_id: int | None = None
    head: Block | None = None
    log_blocks: int | None = None  # the widest range of logs that it serves, or 0
    # The greatest of AGES_S at which it served each of these, or 0.
    blocks_s: int | None = None
    state_s: int | None = None
    logs_s: int | None = None
    problem: str | None = None  # why payments cannot be resolved through it

    @property
    def summary(self) -> str:
        if self.problem or self.head is None:
            return self.problem or ""
        ranges = {None: "log range unknown", 0: "no logs"}
        logs = ranges.get(self.log_blocks) or f"logs {self.log_blocks:,} blocks at a time"
        kept = [("blocks", self.blocks_s), ("state", self.state_s), ("logs", self.logs_s)]
        history = ", ".join(
            f"{what} {AGES_S.get(age_s, 'under a minute')}"
            for what, age_s in kept
            if age_s is not None
        )
        where = f"{self.name} is at block {self.head.number:,} of chain {self.chain_id}"
        return f"{where}; {logs}; history seen: {history or 'unknown'}."


async def check_resolvable(chain: ChainReader) -> None:
    """Raises ChainUnreadable unless a payment signed now could be resolved.

    That takes recent blocks and state only.
    """
    await state_of(chain, _NOBODY, _NO_NONCE, await chain.confirmed())


async def check_token(chain: ChainReader, token: Token) -> None:
    """Raises WrongToken unless the token has these decimals, and signs under this domain."""
    from eth_account.messages import encode_typed_data  # slow to import

    named = f"The token {token.asset} on {network_title(token.network)}"
    if await chain.read("eth_getCode", [token.asset, "latest"], Bytes) == "0x":
        raise WrongToken(f"{named} is no contract.")
    try:
        [decimals] = await chain.call(token.asset, "decimals()", returns=["uint8"])
        [separator] = await chain.call(token.asset, "DOMAIN_SEPARATOR()", returns=["bytes32"])
        await chain.nonce_is_spent(_NOBODY, _NO_NONCE)
    except Reverted:
        raise WrongToken(f"{named} is no EIP-3009 token.") from None
    if decimals != token.decimals:
        raise WrongToken(f"{named} has {decimals} decimals, not {token.decimals}.")
    domain = {
        "name": token.domain_name,
        "version": token.domain_version,
        "chainId": int(token.network.removeprefix("eip155:")),
        "verifyingContract": token.asset,
    }
    any_message = encode_typed_data(domain, {"Any": [{"name": "n", "type": "uint8"}]}, {"n": 0})
    if separator != any_message.header:
        raise WrongToken(
            f'{named} does not sign under the domain "{token.domain_name}", '
            f'version "{token.domain_version}".'
        )


async def survey(chain: ChainReader) -> list[Survey]:
    """One for each URL, in their order. It never raises ChainUnreadable."""
    return list(await asyncio.gather(*map(_survey_alone, chain.apart())))


async def _survey_alone(chain: ChainReader) -> Survey:
    [provider] = chain.providers
    try:
        await check_resolvable(chain)
        head = await chain.head()
    except ChainUnreadable as error:
        return Survey(provider.name, provider.chain_id, problem=str(error))
    past: dict[int, int] = {}  # a block for each age

    async def block(age_s: int) -> None:
        past[age_s] = (await chain.block_before(head.time - age_s, head, exact=False)).number

    async def state(age_s: int) -> None:
        await chain.nonce_is_spent(_NOBODY, _NO_NONCE, past[age_s])

    async def logs(age_s: int) -> None:
        await _read_logs(chain, past[age_s], past[age_s])

    blocks_s = await _oldest(block, list(AGES_S))
    state_s, logs_s = await _oldest(state, list(past)), await _oldest(logs, list(past))
    log_blocks = None
    with suppress(ChainUnreadable):
        log_blocks = await _log_range(chain, head)
    logs_s = logs_s if log_blocks else None
    return Survey(provider.name, provider.chain_id, head, log_blocks, blocks_s, state_s, logs_s)


async def _oldest(read: Callable[[int], Awaitable[None]], ages_s: list[int]) -> int | None:
    served_s = 0
    try:
        for age_s in ages_s:
            await read(age_s)
            served_s = age_s
    except CallRefused:
        pass
    except ChainUnreadable:
        return served_s or None
    return served_s


async def _log_range(chain: ChainReader, head: Block) -> int:
    """Reads ever fewer of the newest blocks, since a provider may serve only recent logs."""
    [provider] = chain.providers
    width = await provider.log_blocks()
    while width:
        try:
            await _read_logs(chain, head.number - width + 1, head.number)
        except CallRefused:
            width = min(width // 10, await provider.log_blocks())
        else:
            return min(width, await provider.log_blocks())
    return 0


async def _read_logs(chain: ChainReader, first: int, last: int) -> None:
    """One answered query, which nothing matches."""
    query: dict[str, object] = {
        "address": chain.token,
        "topics": [AUTHORIZATION_USED, topic_of(_NOBODY)],
    }
    await chain.providers[0].logs(query, max(first, 1), last, near_head=False, batch=False)
