"""When buying must stop, because a payment made now might not be screened, resolved or recorded.

A stop is stored nowhere. It is worked out again before each signature, so buying resumes as soon
as the cause is gone. Nothing that a seller says or does is among its inputs.
"""

import asyncio
import shutil
from pathlib import Path
from typing import ClassVar, Literal

from ledger.days import HOUR_MS, SECOND_MS, day_of, to_iso
from ledger.errors import ProbelogError, StorageError
from ledger.events.blocklists import SanctionsChanged
from ledger.events.tokens import Network
from ledger.storage.log import Ledger
from probers.buying.chains import Chain
from probers.buying.settings import BuyingSettings
from probers.chain.errors import ChainUnreadable, WrongToken
from probers.chain.settings import rpc_setting
from probers.chain.shapes import Block
from probers.outbound.client import MAX_PAID_BODY_BYTES
from projections.folds.spending import Spending
from projections.rules.networks import is_test_network, network_title

MIB = 2**20
MAX_CLOCK_BEHIND_S = 30  # a signature loses this much of its validity
MAX_CLOCK_AHEAD_S = 600  # it gains this much, which harms less; and a provider's head may lag
UNREADABLE_FOR_S = 600
RECHECK_PROVIDERS_S = 60
SPARE_BYTES = 128 * MIB
LARGE_BODY_BYTES = 64 * 1024
LARGE_BODIES_LEAVE_BYTES = 2048 * MIB

Cause = Literal["chain", "clock", "disk", "ledger", "sanctions"]


class Stopped(ProbelogError):
    """Health publishes the message, so it holds no path, URL or provider's words."""

    cause: ClassVar[Cause]


class Unresolvable(Stopped, ChainUnreadable):
    cause = "chain"


class Unconfigured(Stopped):
    cause = "chain"


class ClockSkewed(Stopped):
    cause = "clock"


class DiskShort(Stopped):
    cause = "disk"


class LedgerIncomplete(Stopped):
    cause = "ledger"


class SanctionsUnread(Stopped):
    cause = "sanctions"


def check_clock(now: int, head: Block, network: Network) -> None:
    ahead_s, title = now // SECOND_MS - head.time, network_title(network)
    if -ahead_s > MAX_CLOCK_BEHIND_S:
        raise ClockSkewed(
            f"This machine's clock is {-ahead_s:,} seconds behind {title}'s. Set the clock right."
        )
    if ahead_s > MAX_CLOCK_AHEAD_S:
        raise ClockSkewed(
            f"This machine's clock is {ahead_s:,} seconds ahead of {title}'s newest block. Set the "
            f"clock right or, if it is, name a provider that keeps up in {rpc_setting(network)}."
        )


def check_budget_day(at: int, head: Block) -> None:
    """`at` is the time of the next entry, which stays ahead after a fast clock is put right."""
    if day_of(at) > day_of((head.time + MAX_CLOCK_AHEAD_S) * SECOND_MS):
        raise ClockSkewed(
            f"A fast clock has dated the ledger {to_iso(at)}, so a payment would be charged to "
            f"another day's budget. Buying resumes on {day_of(at)}."
        )


def check_disk(folder: Path, settings: BuyingSettings) -> None:
    """There must be room for the largest answer to every purchase that may be under way."""
    free, needed = shutil.disk_usage(folder).free, _needed_bytes(settings)
    if free < needed:
        raise DiskShort(
            f"The data folder's disk has {free // MIB:,} MiB free, and recording purchases needs "
            f"{needed // MIB:,}. Make room."
        )


def _needed_bytes(settings: BuyingSettings) -> int:
    # Twice, since a body is written to the write-ahead log and then to the database.
    return SPARE_BYTES + 2 * settings.concurrency * MAX_PAID_BODY_BYTES


def check_admitted(spending: Spending, network: Network, now: int) -> None:
    """What was lost on another chain matters only while it could be part of today's budget."""
    if network in spending.admitting or any(
        is_test_network(other) == is_test_network(network)
        and day_of(now) <= day_of(opened.restored_at + HOUR_MS)
        for other, opened in spending.admitting.items()
    ):
        raise LedgerIncomplete(
            "The ledger was restored, and may lack payments. Buying resumes once the chain has "
            "been read past the expiry of every signature from before the restore."
        )


class Preconditions:
    """All that must hold for a signature on one chain."""

    def __init__(
        self,
        ledger: Ledger,
        chain: Chain,
        folder: Path,
        settings: BuyingSettings,
        *,
        needs_sanctions: bool,
    ) -> None:
        self._ledger, self._chain, self._needs_sanctions = ledger, chain, needs_sanctions
        self._folder, self._settings = folder, settings
        self._providers_due_s = 0.0

    async def check(self, spending: Spending, head: Block) -> None:
        """Raises Stopped. It appends nothing."""
        self.check_at_once(head)
        await self._check_copies()
        check_budget_day((await self._ledger.last()).at, head)
        check_admitted(spending, self._chain.network, self._ledger.clock())
        if (now_s := asyncio.get_running_loop().time()) >= self._providers_due_s:
            await self._check_providers(spending, head)
            self._providers_due_s = now_s + RECHECK_PROVIDERS_S
        await self._check_sanctions()

    def check_at_once(self, head: Block) -> None:
        """The checks that read neither the ledger nor the chain."""
        check_disk(self._folder, self._settings)
        check_clock(self._ledger.clock(), head, self._chain.network)

    def may_keep(self, body: bytes) -> bool:
        """Large bodies are dropped long before the disk is short, or a seller could fill it."""
        spare = shutil.disk_usage(self._folder).free - _needed_bytes(self._settings)
        return len(body) <= LARGE_BODY_BYTES or spare > LARGE_BODIES_LEAVE_BYTES

    async def _check_copies(self) -> None:
        try:
            await self._ledger.check_mirror()
        except StorageError as error:
            if not await self._ledger.halted():
                raise DiskShort("The folder for copies cannot be used. Check its disk.") from error
        if halted := await self._ledger.halted():
            raise LedgerIncomplete(halted)

    async def _check_sanctions(self) -> None:
        loads = [SanctionsChanged.type_name()]
        if self._needs_sanctions and not await self._ledger.read_raw(types=loads, limit=1):
            raise SanctionsUnread(
                "No sanctions list is loaded yet. `probelog serve` loads the one in "
                "[counterparties] sanctions_url, as does `probelog sanctions URL --name ofac`."
            )

    async def _check_providers(self, spending: Spending, head: Block) -> None:
        """A payment that merely stays open stops nothing: only a provider's failure does."""
        network, setting = self._chain.network, rpc_setting(self._chain.network)
        unresolved = [
            p.authorized for p in spending.open if not p.resolved and p.network == network
        ]
        overdue = [one for one in unresolved if head.time - one.valid_before > UNREADABLE_FOR_S]
        oldest = min(overdue, key=lambda signed: signed.valid_before, default=None)
        try:
            await self._chain.check(oldest)
        except WrongToken as error:
            raise Unresolvable(f"{error} Correct its table in [[chains]].") from None
        except ChainUnreadable as error:
            if oldest is None:
                problem = f"No provider in {setting} could resolve a payment. {error}"
                raise Unresolvable(problem) from None
            raise Unresolvable(
                f"A payment expired at {to_iso(oldest.valid_before * SECOND_MS)}, and the chain "
                f"cannot be read to resolve it. Check {setting}."
            ) from error
