"""One Solana RPC URL, and what can be learned from it. A block's number is its slot.

A node that lags, has pruned or has a gap answers with less and gives no error. So every read that
could be taken for "it never happened" first shows that the node would know.
"""

import asyncio
import hashlib
from collections import Counter
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct
from solders.clock import Clock
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.sysvar import CLOCK
from solders.token.associated import get_associated_token_address
from solders.token.state import Mint, TokenAccount, TokenAccountState

from ledger.events.tokens import Address, PaymentId
from probers.chain.errors import CallRefused, ChainUnreadable, NoHistory, NotReached, WrongChain
from probers.chain.nonces import Payment
from probers.chain.provider import MAX_IN_FLIGHT, Call, Provider
from probers.chain.shapes import Block
from projections.rules.networks import network_title

TOKEN_PROGRAM = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA"
LATE_BLOCKS = 1  # a blockhash is still taken this long after its "last valid" height
MAX_SLOTS_A_SECOND = 6  # only a first guess in a search

_CONFIRMED: dict[str, object] = {"commitment": "confirmed"}

Commitment = Literal["confirmed", "finalized"]
Value = TypeVar("Value")


class NewerVersion(CallRefused):
    """The transaction has a format that is newer than any x402 payment's."""


_CODES: dict[int, tuple[type[ChainUnreadable], str]] = {
    **dict.fromkeys((-32004, -32005, -32014, -32016), (NotReached, "it lags")),
    **dict.fromkeys((-32001, -32007, -32009, -32011), (NoHistory, "it lacks that history")),
    -32015: (NewerVersion, "the transaction's format is too new"),
    -32019: (ChainUnreadable, "its archive is unreachable"),
}


class _Shape(Struct, frozen=True, rename="camel"):
    pass


class _Context(_Shape, frozen=True):
    slot: int


class _Answer(_Shape, Generic[Value], frozen=True):
    context: _Context
    value: Value


class _Account(_Shape, frozen=True):
    data: tuple[bytes, str]
    owner: str


class Blockhash(_Shape, frozen=True):
    blockhash: Annotated[str, Meta(pattern="^[1-9A-HJ-NP-Za-km-z]{32,44}$")]
    last_valid_block_height: int


class _Header(_Shape, frozen=True):
    blockhash: str
    block_time: int
    block_height: int
    parent_slot: int


class _Mention(_Shape, frozen=True):
    signature: str
    slot: int
    err: Any


class _Amount(_Shape, frozen=True):
    amount: Annotated[str, Meta(pattern="^[0-9]{1,20}$")]


class _Holding(_Shape, frozen=True):
    mint: str
    ui_token_amount: _Amount
    owner: str = ""


class _Effects(_Shape, frozen=True):
    err: Any
    pre_token_balances: list[_Holding]
    post_token_balances: list[_Holding]


class _Message(_Shape, frozen=True):
    account_keys: list[str]
    recent_blockhash: str


class _Signed(_Shape, frozen=True):
    signatures: list[str]  # by the first account keys, in order; the first is the fee payer's
    message: _Message


class _Transaction(_Shape, frozen=True):
    slot: int
    block_time: int
    meta: _Effects
    transaction: _Signed


class Dated(NamedTuple):
    block: Block
    height: int  # slots with no block do not count
    blockhash: str


class Outflow(NamedTuple):
    """A transaction that the wallet signed, and that took tokens out of it."""

    paid: Payment
    left: int  # the balance after it
    sponsored: bool  # another paid the fee, as in every x402 payment; else it is a withdrawal
    blockhash: str


class _Listing(NamedTuple):
    first: int
    last: int
    slots: dict[str, int]  # by transaction, newest first


def payment_id(our_signature: str) -> PaymentId:
    """Anyone can work it out from the landed transaction, and nobody can get the signature back."""
    digest = hashlib.sha256(bytes(Signature.from_string(our_signature)))
    return PaymentId(f"0x{digest.hexdigest()}")


def token_account(wallet: str, mint: str) -> str:
    return str(get_associated_token_address(*map(Pubkey.from_string, (wallet, mint))))


class Node(Provider):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._served: str | None = None
        self._listings: dict[tuple[str, Commitment], _Listing] = {}
        self._transactions: dict[tuple[str, Commitment], _Transaction | None] = {}

    async def newest(self, commitment: Commitment) -> Block:
        """From the cluster's own clock, which is also what dates a block."""
        clock = await self._account(str(CLOCK), commitment)
        try:
            state = Clock.from_bytes(clock.data[0] if clock else b"")
        except ValueError:
            raise ChainUnreadable(f"{self.name} does not have the cluster's clock.") from None
        return Block.at(state.slot, state.unix_timestamp)

    async def blockhash(self, since: Block) -> tuple[int, Blockhash]:
        """The newest, and its slot."""
        config = {"commitment": "confirmed", "minContextSlot": since.number}
        found: _Answer[Blockhash] = await self._get(
            "getLatestBlockhash", _Answer[Blockhash], config
        )
        return found.context.slot, found.value

    async def decimals(self, mint: str) -> int | None:
        """None unless it is a mint of the plain token program, which has no fees or hooks."""
        state = await self._token_state(mint, Mint, 0)
        return state.decimals if state else None

    async def balance(self, wallet: str, mint: str, since: int = 0) -> int | None:
        """None unless its token account is open, its own and not frozen."""
        state = await self._token_state(token_account(wallet, mint), TokenAccount, since)
        usable = state and state.state == TokenAccountState.Initialized
        return state.amount if usable and str(state.owner) == wallet else None

    async def block_from(self, slot: int) -> Dated:
        """The first block at or after this slot."""
        slots = await self._get("getBlocksWithLimit", list[int], slot, 1, _CONFIRMED)
        if not slots:
            raise NotReached(f"{self.name} does not have slot {slot} yet.")
        config = _CONFIRMED | {"transactionDetails": "none", "rewards": False}
        header: _Header = await self._get("getBlock", _Header, slots[0], config)
        if header.parent_slot >= slot:
            raise self._lacks(slot)
        return Dated(Block.at(slots[0], header.block_time), header.block_height, header.blockhash)

    async def block_before(self, time: int) -> Block:
        """The last block older than these Unix seconds."""
        older = newer = await self.newest("confirmed")
        step, low = MAX_SLOTS_A_SECOND * (newer.time - time + 1), newer.number
        while older.time >= time and low > 1:
            oldest = max(1, await self._get("getFirstAvailableBlock", int))
            if low <= oldest:
                raise self._lacks(low - 1)
            low, step = max(oldest, low - step), 2 * step
            older = (await self.block_from(low)).block
        high = newer.number
        while high - older.number > 1:
            found = (await self.block_from(middle := (older.number + high) // 2)).block
            older, high = (found, high) if found.time < time else (older, middle)
        return older

    async def last_chance(self, signed_in: int, last_valid_height: int) -> int | None:
        """The last slot in which a transaction could land, once that is finalized.

        Raises NoHistory unless the node has every block from the signing up to it.
        """
        start = await self.block_from(signed_in)
        count = max(1, last_valid_height + LATE_BLOCKS - start.height + 1)
        config = {"commitment": "finalized"}
        slots = await self._get("getBlocksWithLimit", list[int], start.block.number, count, config)
        if len(slots) < count:
            return None
        if (await self.block_from(slots[-1])).height != start.height + count - 1:
            raise self._lacks(signed_in)
        return int(slots[-1])

    async def outflows(
        self, wallet: Address, mint: str, first: int, last: int, commitment: Commitment
    ) -> list[Outflow]:
        """Every one in these slots, oldest first.

        Each names both the wallet and its token account. Strangers' dust seldom does, so most of
        it is never fetched.
        """
        if first > last:
            return []
        signed = await self._mentions(wallet, first, last, commitment)
        moved = await self._mentions(token_account(wallet, mint), first, last, commitment)
        ids = [one for one in reversed(signed) if one in moved and first <= moved[one] <= last]
        found = []
        for start in range(0, len(ids), MAX_IN_FLIGHT):
            reads = (
                self.outflow(one, wallet, mint, commitment, listed=True)
                for one in ids[start : start + MAX_IN_FLIGHT]
            )
            for result in await asyncio.gather(*reads, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
                found += [result] if result else []
        return found

    async def outflow(
        self, tx_id: str, wallet: Address, mint: str, commitment: Commitment, listed: bool = False
    ) -> Outflow | None:
        """None if this transaction is not one, or if the node does not have it."""
        found = await self._transaction(tx_id, commitment, listed)
        return _outflow(found, wallet, mint) if found else None

    async def balance_at(self, wallet: Address, mint: str, slot: int) -> int:
        """As the last transaction up to this finalized slot left it."""
        slots = await self._mentions(token_account(wallet, mint), slot, slot, "finalized")
        last = next((tx_id for tx_id, at in slots.items() if at <= slot), None)
        if not (found := last and await self._transaction(last, "finalized", listed=True)):
            raise NoHistory(f"{self.name} shows no funds reaching the wallet by slot {slot}.")
        return _held(found.meta.post_token_balances, mint)[wallet]

    async def _transaction(
        self, tx_id: str, commitment: Commitment, listed: bool
    ) -> _Transaction | None:
        if not self._transactions.get(key := (tx_id, commitment)):
            config = {"commitment": commitment, "maxSupportedTransactionVersion": 1}
            try:
                Signature.from_string(tx_id)  # it may be a seller's word
                found = await self._get("getTransaction", _Transaction | None, tx_id, config)
            except (ValueError, NewerVersion):
                return None
            if listed and not found:
                raise NotReached(f"{self.name} lists a transaction that it does not serve.")
            self._transactions[key] = found
        return self._transactions[key]

    async def _mentions(
        self, address: str, first: int, last: int, commitment: Commitment
    ) -> dict[str, int]:
        """The slots of the transactions that name it and succeeded: at least those in the range."""
        known = self._listings.get((address, commitment))
        if known and known.first <= first and last <= known.last:
            return known.slots
        last = max(last, (await self.newest(commitment)).number)  # for the searches that follow
        config: dict[str, object] = {"commitment": commitment, "minContextSlot": last}
        slots: dict[str, int] = {}
        while page := await self._get("getSignaturesForAddress", list[_Mention], address, config):
            slots |= {one.signature: one.slot for one in page if one.err is None}
            if page[-1].slot < first:
                break
            if config.get("before") == page[-1].signature:
                raise CallRefused(f"{self.name} does not page through an address's history.")
            config["before"] = page[-1].signature
        else:
            if await self._get("getFirstAvailableBlock", int) > first:
                raise self._lacks(first)
        self._listings[address, commitment] = _Listing(first, last, slots)
        return slots

    async def _token_state(self, address: str, kind: Any, since: int) -> Any:
        account = await self._account(address, "confirmed", since)
        try:
            is_token = account and account.owner == TOKEN_PROGRAM
            return kind.from_bytes(account.data[0]) if account and is_token else None
        except ValueError:
            return None

    async def _account(
        self, address: str, commitment: Commitment, since: int = 0
    ) -> _Account | None:
        config = {"commitment": commitment, "encoding": "base64", "minContextSlot": since}
        found: _Answer[_Account | None] = await self._get(
            "getAccountInfo", _Answer[_Account | None], address, config
        )
        return found.value

    async def _get(self, method: str, shape: Any, *params: object) -> Any:
        return await self.ask(Call(method, params, shape))

    def _lacks(self, slot: int) -> NoHistory:
        return NoHistory(f"{self.name} lacks blocks at or after slot {slot}. Give one with them.")

    @property
    def identified(self) -> bool:
        return self._served is not None

    async def served(self) -> str:
        """A cluster's id is the start of its first block's hash."""
        if self._served is None:
            shape = Annotated[str, Meta(pattern="^[1-9A-Za-z]{32,44}$")]
            genesis = await self._ask_politely(Call("getGenesisHash", [], shape))
            self._served = f"solana:{genesis[:32]}"
        return self._served

    async def _check_chain(self) -> None:
        if (served := await self.served()) != self._network:
            wanted = network_title(self._network)
            raise WrongChain(
                f"{self.name} serves {network_title(served)}, not {wanted}. Give {wanted}'s."
            )

    def _failure(self, method: str, error: Any, status: int) -> ChainUnreadable:
        if known := _CODES.get(code := getattr(error, "code", 0)):
            return known[0](f"{self.name} refused {method}: {known[1]} (code {code}).")
        return super()._failure(method, error, status)


def _outflow(found: _Transaction, wallet: Address, mint: str) -> Outflow | None:
    signed, effects = found.transaction, found.meta
    signatures = dict(zip(signed.message.account_keys, signed.signatures, strict=False))
    before, after = (
        _held(effects.pre_token_balances, mint),
        _held(effects.post_token_balances, mint),
    )
    if effects.err is not None or wallet not in signatures or after[wallet] >= before[wallet]:
        return None
    payee = max([*after, wallet], key=lambda owner: after[owner] - before[owner])
    paid = Payment(
        payer=wallet,
        pay_to=Address(payee),
        amount=before[wallet] - after[wallet],
        tx_hash=signed.signatures[0],
        block_number=found.slot,
        nonce=payment_id(signatures[wallet]),
        block_time=found.block_time,
    )
    sponsored = signed.message.account_keys[0] != wallet
    return Outflow(paid, after[wallet], sponsored, signed.message.recent_blockhash)


def _held(holdings: list[_Holding], mint: str) -> Counter[str]:
    held = Counter[str]()
    for holding in holdings:
        if holding.mint == mint:
            held[holding.owner] += int(holding.ui_token_amount.amount)
    return held
