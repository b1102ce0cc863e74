"""For check 7: what entries say of Base, apart from the fates of our own payments.

That is the blocks that they name, other people's payments, what was read about wallets and agents,
and the signatures of contract wallets. An entry fails only on proof. One that the provider has too
little history for is counted as not checked.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec

from ledger.blobs import Blob
from ledger.days import SECOND_MS
from ledger.entries import Entry
from ledger.events.claims import ClaimAccepted, DisputeOpened, SignedEvent
from ledger.events.other_payments import PaymentAttested, PaymentRouted, ScoreSold
from ledger.events.wallets import History, Movement, WalletObserved, WalletObservedV2
from probelog.audit.report import Wrong
from probelog.audit.sources import Source
from probers.chain.balances import balances
from probers.chain.errors import CallRefused, ChainUnreadable, NoHistory
from probers.chain.nonces import MAX_SEARCH_QUERIES, known_receipt
from probers.chain.reader import ChainReader
from probers.chain.settlements import TRANSFER, settlements_in, topic_of, transfers_in
from probers.chain.shapes import Block, FullBlock, Receipt, is_word
from probers.wallets.contracts import Contracts
from probers.wallets.settings import ScoredChain
from projections.rules.counterparties.payments import wallet_of
from projections.rules.networks import BASE, BASE_USDC, is_evm_address, network_title

ORDINARY_LEAD_S = 10
MAX_LEAD_S = 600
"""How far the ledger's clock may run ahead of the chain's, and so shorten what it must cover."""

READING_SLACK_S = 3600
"""A reading names no block, so it stands if it was true at any moment this near to its time."""

MOVED_S = 60
"""A transaction that was read at once may land this much later, after a reorganisation."""

SIGNING_BLOCKS = range(-150, 10)
"""Around a statement's entry, the blocks in which a contract may have accepted its signature."""

MAX_CHANGES = 64  # of one agent, that are tried in turn

Stated = PaymentAttested | PaymentRouted | ScoreSold | WalletObserved | SignedEvent
Seen = MutableMapping[str, int]
"""What has been found on chain so far. Each reading of a wallet lists most of it again."""

_BASE = ScoredChain(BASE, None, BASE_USDC)


class Untrue(Exception):
    """The chain contradicts an entry. The message follows "Entry N: "."""


class ChainWrong(Wrong):
    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Entry {seq}: {problem}", seq=seq)


@dataclass
class Unchecked:
    """The entries with a part that the provider could not check."""

    entries: int = 0
    first: str = ""

    @contextmanager
    def checking(self, seq: int) -> Iterator[None]:
        """Turns what is found about this entry into a failure, or counts it here."""
        try:
            yield
        except Untrue as error:
            raise ChainWrong(seq, str(error)) from None
        except CallRefused as error:
            self.entries += 1
            self.first = self.first or f"The first is entry {seq}. {error}"


class Past:
    """The chain as it was at the times that entries name. Times are Unix seconds."""

    def __init__(self, chain: ChainReader, head: Block, network: str = BASE) -> None:
        self.chain, self.head, self.title = chain, head, network_title(network)

    async def reach(self, time: int) -> None:
        """Makes sure that the head is past this time, since only then does absence prove a lie."""
        if self.head.time <= time:
            self.head = await self.chain.head(highest=True)
        if 0 <= (short_s := time - self.head.time) <= ORDINARY_LEAD_S:
            await asyncio.sleep(short_s + 1)
            self.head = await self.chain.head(highest=True)
        if self.head.time <= time:
            raise ChainUnreadable("The RPC has not reached the time of every entry. Try again.")

    async def number_at(self, time: int) -> int:
        return (await self.chain.block_before(time + 1, self.head)).number

    async def check_block(self, number: int | None, time: int | None, at_s: int) -> None:
        """Raises Untrue unless the chain has this block, with this time."""
        if number is None or time is None:
            return
        if number > self.head.number:
            await self.reach(min(time, at_s + MAX_LEAD_S))
        if not 0 <= number <= self.head.number or (await self.chain.block(number)).time != time:
            raise Untrue(f"{self.title} has no block {number} with the time that it records.")

    async def balances(self, wallet: str, first: int, last: int) -> set[int]:
        """All that it held in these blocks. Where old state is gone, more logs make up for it."""
        with suppress(NoHistory):
            return await balances(self.chain, wallet, first, last, last)
        return await balances(self.chain, wallet, first, last, (await self.chain.head()).number)

    async def receipt(self, tx_hash: str, time: int, at_s: int) -> Receipt:
        """Raises Untrue unless the transaction is of about this time."""
        if is_word(tx_hash) and (receipt := await known_receipt(self.chain, tx_hash)):
            block = await self.chain.block(receipt.block_number)
            if not 0 <= block.time - time <= (MOVED_S if at_s - time <= MAX_LEAD_S else 0):
                raise Untrue(f"transaction {tx_hash} is not of the time that it records.")
            return receipt
        # Nodes forget where old transactions are, so only the blocks of that second can tell.
        for block in await self.blocks_of(time, at_s):
            if any(sent.hash.lower() == tx_hash.lower() for sent in block.transactions):
                raise NoHistory(f"The RPC no longer has the receipt of {tx_hash}.")
        raise Untrue(f"transaction {tx_hash} never happened on Base at the time that it records.")

    async def blocks_of(self, time: int, at_s: int) -> list[FullBlock]:
        """Those of exactly this second."""
        await self.reach(min(time, at_s + MAX_LEAD_S))
        first, last = await self.number_at(time - 1), await self.number_at(time)
        blocks = [await self.chain.full_block(number) for number in range(first, last + 1)]
        return [block for block in blocks if block.time == time]

    async def around(self, time: int) -> tuple[int, int]:
        """The first and last block that a reading of this time can be of."""
        await self.reach(time)
        first = await self.number_at(time - READING_SLACK_S)
        return first, await self.number_at(time + READING_SLACK_S)

    def contracts(self, block: int | None = None) -> Contracts:
        return Contracts(self.chain, _BASE, block)


async def check_stated(past: Past, entry: Entry, source: Source, seen: Seen) -> None:
    """Raises Untrue, or CallRefused where the provider cannot tell."""
    at_s = entry.at // SECOND_MS
    match event := entry.event:
        case PaymentAttested() | PaymentRouted():
            await _check_payment(past, event, at_s)
        case ScoreSold():
            await _check_sale(past, event, at_s)
        case WalletObserved():
            await _check_observation(past, event, at_s, seen)
        case SignedEvent():
            await _check_signature(past, event, at_s, await source.blob(event.statement))
            if isinstance(event, ClaimAccepted | DisputeOpened) and event.agent:
                await _check_holder(past, event.agent, event.wallet, at_s)


def _require_base(network: str, asset: str = BASE_USDC) -> None:
    if network != BASE:
        raise CallRefused("It is about another chain than Base.")
    if asset.lower() != BASE_USDC:
        raise Untrue("the asset that it names is not USDC.")


async def _check_payment(past: Past, event: PaymentAttested | PaymentRouted, at_s: int) -> None:
    terms = event.offer if isinstance(event, PaymentRouted) else event
    _require_base(
        terms.network, event.offer.asset if isinstance(event, PaymentRouted) else BASE_USDC
    )
    receipt = await past.receipt(event.tx_hash, event.block_time, at_s)
    await past.check_block(event.block_number, event.block_time, at_s)
    nonce = event.nonce.lower() if isinstance(event, PaymentRouted) else None
    if not any(
        (paid.payer, paid.pay_to, str(paid.amount))
        == (event.payer.lower(), terms.pay_to.lower(), terms.amount)
        and nonce in (None, paid.nonce)
        for paid in settlements_in(receipt)
    ):
        raise Untrue(f"the payment that it records never happened in transaction {event.tx_hash}.")


async def _check_sale(past: Past, sold: ScoreSold, at_s: int) -> None:
    """It is a facilitator's word, which may name a transaction that was replaced or dropped."""
    _require_base(sold.network, sold.asset)
    payer, nonce = sold.payer.lower(), sold.nonce.lower()
    receipt = await known_receipt(past.chain, sold.tx_hash) if is_word(sold.tx_hash) else None
    for paid in settlements_in(receipt) if receipt else ():
        if (paid.payer, paid.nonce) == (payer, nonce):
            if (paid.pay_to, str(paid.amount)) != (sold.pay_to.lower(), sold.amount):
                raise Untrue(f"transaction {sold.tx_hash} paid another payee or amount.")
            return
    await past.reach(at_s)
    if not (is_evm_address(payer) and is_word(nonce)):
        raise Untrue("its payer or nonce is malformed.")
    if await past.chain.nonce_is_spent(payer, nonce, past.head.number):
        raise NoHistory("Its nonce is spent, but not by a transaction that the RPC can show.")
    raise CallRefused("Its sale was never paid on Base, though a facilitator may have said so.")


async def _check_observation(past: Past, observed: WalletObserved, at_s: int, seen: Seen) -> None:
    """Every part is tried, since one that the provider refuses must not hide a lie in another."""
    _require_base(observed.subject.network)
    time, wallet = min(observed.observed_at // SECOND_MS, at_s), wallet_of(observed)
    parts = []
    if observed.subject.kind == "agent" and "registry" not in observed.unread:
        parts.append(_check_agent(past, observed, time))
    if wallet and not is_evm_address(wallet):
        raise Untrue("its subject is not an address.")
    if wallet and observed.history:
        parts.append(_check_movements(past, wallet, observed.history.movements, at_s, seen))
        parts.append(_check_age(past, wallet, observed.history, at_s, seen))
    if wallet and observed.balance is not None:
        parts.append(_check_balance(past, wallet, int(observed.balance), time))
    if wallet and isinstance(observed, WalletObservedV2) and observed.sent is not None:
        parts.append(_check_sent(past, wallet, observed.sent, time))
    await all_of(parts)


async def all_of(checks: Iterable[Awaitable[None]]) -> None:
    """Runs them together. A proof of a lie is raised first, and a provider's refusal last."""
    failures = [one for one in await asyncio.gather(*checks, return_exceptions=True) if one]
    if failures:
        raise min(
            failures, key=lambda e: (not isinstance(e, Wrong | Untrue), isinstance(e, CallRefused))
        )


async def _check_movements(
    past: Past, wallet: str, movements: Sequence[Movement], at_s: int, seen: Seen
) -> None:
    def transfer(moved: Movement) -> tuple[object, ...]:
        return moved.tx_hash, moved.incoming, moved.other, int(moved.amount)

    refusal, listed = None, Counter(map(transfer, movements))
    for movement in movements:
        times = listed[transfer(movement)]
        if seen.get(key := f"{wallet} {msgspec.json.encode(movement).decode()}", 0) < times:
            try:
                await _check_movement(past, wallet, movement, times, at_s)
                seen[key] = times
            except CallRefused as error:
                refusal = error
    if refusal:
        raise refusal


async def _check_movement(past: Past, wallet: str, moved: Movement, times: int, at_s: int) -> None:
    if moved.tx_hash != moved.tx_hash.lower():  # the rules would take it for another payment
        raise Untrue(f"it does not give {moved.tx_hash} in lower case.")
    receipt = await past.receipt(moved.tx_hash, moved.time, at_s)
    ends = (moved.other, wallet) if moved.incoming else (wallet, moved.other)
    if transfers_in(receipt).count((*ends, int(moved.amount))) < times:
        raise Untrue(f"a transfer that it lists never happened in transaction {moved.tx_hash}.")
    # The explorer goes by the name of the function called, which another contract may borrow.
    if moved.authorized and (receipt.to or "").lower() == BASE_USDC and not settlements_in(receipt):
        raise Untrue(f"it lists {moved.tx_hash}, a plain transfer, as a payment.")


async def _check_age(past: Past, wallet: str, history: History, at_s: int, seen: Seen) -> None:
    """`first_seen` is the time of a transaction or a transfer of the wallet's."""
    time, moved = history.first_seen, [movement.time for movement in history.movements]
    if time is None or time > min(moved, default=time):
        if moved or history.other_transactions:
            raise Untrue("it lists activity from before the wallet was first seen.")
    elif time not in moved and (key := f"{wallet} {time}") not in seen:
        if await _was_active(past, wallet, time, at_s):
            seen[key] = 1
        elif abs(at_s - time) > MAX_LEAD_S:  # or else a reorganisation may have moved it
            raise Untrue("the wallet did nothing on Base at the time that it was first seen.")


async def _was_active(past: Past, wallet: str, time: int, at_s: int) -> bool:
    for block in await past.blocks_of(time, at_s):
        for sent in block.transactions:
            if wallet in (sent.sender.lower(), (sent.to or "").lower()):
                return True
            if sent.to is None and await past.contracts().has_code(wallet):  # it may have made it
                return True
        for topics in ([TRANSFER, topic_of(wallet)], [TRANSFER, None, topic_of(wallet)]):
            logs = past.chain.logs(BASE_USDC, topics, block.number, block.number, whole=True)
            if [log async for log in logs]:
                return True
    return False


async def _check_balance(past: Past, wallet: str, stated: int, time: int) -> None:
    with suppress(NoHistory):
        if await past.chain.usdc_balance(wallet, await past.number_at(time)) == stated:
            return
    if stated not in await past.balances(wallet, *await past.around(time)):
        raise Untrue(f"the wallet did not hold {stated} atomic units at about that time.")


async def _check_sent(past: Past, wallet: str, stated: int, time: int) -> None:
    if await past.contracts(await past.number_at(time)).transactions_sent(wallet) != stated:
        least, most = [
            await past.contracts(n).transactions_sent(wallet) for n in await past.around(time)
        ]
        if not least <= stated <= most:
            raise Untrue(f"the wallet had not sent {stated} transactions at about that time.")


async def _check_agent(past: Past, observed: WalletObserved, time: int) -> None:
    agent = _agent_number(observed.subject.id)

    async def registered(then: Contracts) -> bool:
        return await then.registration(agent) == observed.registration

    async def reviewed(then: Contracts) -> bool:
        return await then.feedback(agent) == observed.feedback

    if not await _once_held(past, registered, _BASE.identity_registry, agent, time):
        raise Untrue("the registry did not say that of the agent at about that time.")
    if observed.feedback and not await _once_held(
        past, reviewed, _BASE.reputation_registry, agent, time
    ):
        raise Untrue("the agent did not have that feedback at about that time.")


async def _check_holder(past: Past, agent_key: str, wallet: str, time: int) -> None:
    network, _, typed = agent_key.partition(" ")
    _require_base(network)
    agent = _agent_number(typed)

    async def held(then: Contracts) -> bool:
        registration = await then.registration(agent)
        return registration is not None and registration.wallet == wallet

    if not await _once_held(past, held, _BASE.identity_registry, agent, time):
        raise Untrue("its signer was not the agent's registered wallet at about that time.")


def _agent_number(typed: str) -> int:
    if not (typed.isascii() and typed.isdecimal() and int(typed[:100]) < 2**256):
        raise Untrue("it names no agent.")
    return int(typed)


async def _once_held(
    past: Past, holds: Callable[[Contracts], Awaitable[bool]], registry: str, agent: int, time: int
) -> bool:
    """Whether it held at this time or, failing that, after any change to the agent near it."""
    if await holds(past.contracts(await past.number_at(time))):
        return True
    first, last = await past.around(time)
    changes, topic = {first, last}, f"{agent:#066x}"
    for topics in ([None, topic], [None, None, None, topic]):  # the second is a change of owner
        logs = past.chain.logs(
            registry, topics, first, last, whole=True, max_queries=MAX_SEARCH_QUERIES
        )
        changes |= {log.block_number async for log in logs}
    if len(changes) > MAX_CHANGES:
        raise CallRefused("Its agent changed too often to follow.")
    return any([await holds(past.contracts(number)) for number in changes])


async def _check_signature(
    past: Past, event: SignedEvent, at_s: int, content: bytes | None
) -> None:
    """A signature that is not by the wallet's own key must have been accepted by its code."""
    from api.accountability.signatures import accepted_by_contract, signer  # slow to load
    from api.accountability.statements import Statement

    if content is None:
        raise CallRefused("Its statement is redacted, or not in this source.")
    try:
        said = msgspec.json.decode(Blob.of(content).text, type=Statement)
        signature, wallet = bytes.fromhex(said.signature.removeprefix("0x")), event.wallet
    except ValueError:
        raise Untrue("its statement holds no signature.") from None
    if signer(said.message, signature) == wallet:
        return
    # Code is never taken off an address without a rise in its count of transactions.
    await past.reach(at_s)
    now = past.contracts(past.head.number)
    if is_evm_address(wallet) and (
        await now.has_code(wallet) or await now.transactions_sent(wallet)
    ):
        then = await past.number_at(at_s)
        near = [then + step for step in sorted(SIGNING_BLOCKS, key=abs)]
        for number in (past.head.number, *await past.around(at_s), *near):
            contracts = past.contracts(min(number, past.head.number))
            if await accepted_by_contract(contracts, wallet, signature, [said.message]):
                return
    raise Untrue(f"{wallet} did not sign its statement, by a key or as a contract.")
