"""Amounts of USDC, and a count of those signed for in the last 24 hours."""

import time
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from threading import Lock
from typing import TypeAlias

from probelog_client.errors import PaymentDenied, ProbelogError

Usdc: TypeAlias = str | int | float | Decimal

DAY_S = 24 * 3600
MAX_USDC = 10**9
USDC_ASSETS = frozenset(
    {
        "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913",  # Base
        "0x036cbd53842c5426634e7929541ec2318f3dcf7e",  # Base Sepolia
        "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48",  # Ethereum
        "0xaf88d065e77c8cc2239327c5edb3a432268e5831",  # Arbitrum
        "0xb97ef9ef8734c71904d8002f8b6bc66dd9c48a6e",  # Avalanche
        "0x3c499c542cef5e3811e1192ce70d8cc03d5c3359",  # Polygon
        "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v",  # Solana
        "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU",  # Solana devnet
    }
)


def atomic(usdc: Usdc, name: str = "The amount") -> int:
    """In the units of an offer, where 0.01 USDC is 10000."""
    with suppress(ArithmeticError):
        if 0 <= (amount := Decimal(str(usdc))) <= MAX_USDC:
            return int(amount * 10**6)
    raise ProbelogError(f"{name} must be an amount of USDC, such as 0.01, not {usdc!r:.40}.")


def in_usdc(amount: int) -> str:
    return f"{Decimal(amount).scaleb(-6).normalize():f}"


@dataclass
class Hold:
    """An amount that counts against the caps until it is released, or a day old."""

    host: str
    amount: int
    at: float


class Spending:
    """Threads and tasks may share one: an amount is checked and counted in a single step."""

    def __init__(self, per_host: Usdc | None, per_day: Usdc | None) -> None:
        caps = {"host_cap": per_host, "day_cap": per_day}
        self._caps = {code: atomic(cap) for code, cap in caps.items() if cap is not None}
        self._holds: deque[Hold] = deque()  # the oldest first
        self._by_host: Counter[str] = Counter()
        self._in_all = 0
        self._lock = Lock()

    def hold(self, host: str, amounts: Collection[int]) -> Hold:
        """Counts the largest of these amounts that fits under the caps. Raises PaymentDenied."""
        with self._lock:
            now = time.time()
            while self._holds and self._holds[0].at <= now - DAY_S:
                self._uncount(self._holds.popleft())
            for code, cap in self._caps.items():
                spent = self._by_host[host] if code == "host_cap" else self._in_all
                if not (amounts := [amount for amount in amounts if spent + amount <= cap]):
                    raise _over(code, host, spent, cap)
            hold = Hold(host, max(amounts), now)
            if self._caps:
                self._holds.append(hold)
                self._by_host[host] += hold.amount
                self._in_all += hold.amount
            return hold

    def release(self, hold: Hold) -> None:
        """For an amount that nobody was given a signature for."""
        with self._lock:
            if self._caps:
                self._uncount(hold)

    def _uncount(self, hold: Hold) -> None:
        self._in_all -= hold.amount
        self._by_host[hold.host] -= hold.amount
        if not self._by_host[hold.host]:
            del self._by_host[hold.host]
        hold.amount = 0


def _over(code: str, host: str, spent: int, cap: int) -> PaymentDenied:
    where = f"at {host}" if code == "host_cap" else "in all"
    why = f"{in_usdc(spent)} USDC is spent {where} in 24 hours, and this would pass the cap of"
    return PaymentDenied(code, f"{why} {in_usdc(cap)}.")
