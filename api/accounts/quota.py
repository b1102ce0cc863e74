"""An account's monthly quota and burst limit, counted in the database that all workers share."""

from dataclasses import dataclass

from api.accounts.settings import Plan
from api.accounts.store import Accounts
from api.errors import ApiError
from ledger.days import DAY_MS, MINUTE_MS, SECOND_MS, day_of, day_start
from ledger.storage.database import Transaction


def month_of(at_ms: int) -> str:
    return day_of(at_ms)[:7]


@dataclass
class Meter:
    """One request's share of the quota. It is taken before the work, and given back on failure."""

    accounts: Accounts
    account_id: str
    plan: Plan
    at: int
    counted: int = 0
    used: int = 0  # by the account in this month

    async def admit(self, count: int) -> None:
        async with self.accounts.database.write() as tx:
            await self._read_usage(tx)
            await self._spend_burst(tx)
            await self._store(tx, count)
        self._keep(count)

    async def count(self, count: int) -> None:
        """Makes the request count as this many look-ups in all. A 429 if they do not fit."""
        if count != self.counted:
            async with self.accounts.database.write() as tx:
                await self._read_usage(tx)
                await self._store(tx, count)
            self._keep(count)

    def headers(self) -> dict[str, str]:
        return {
            "x-ratelimit-limit": str(self.plan.monthly_quota),
            "x-ratelimit-used": str(self.used),
            "x-ratelimit-remaining": str(self.remaining),
        }

    @property
    def remaining(self) -> int:
        return max(0, self.plan.monthly_quota - self.used)

    def _keep(self, count: int) -> None:
        self.used, self.counted = self.used + count - self.counted, count

    async def _read_usage(self, tx: Transaction) -> None:
        rows = await tx.fetch(
            "SELECT used FROM monthly_usage WHERE account = ? AND period = ?",
            (self.account_id, month_of(self.at)),
        )
        self.used = rows[0][0] if rows else 0

    async def _store(self, tx: Transaction, count: int) -> None:
        more = count - self.counted
        if more > self.remaining:
            next_month = month_of(day_start(f"{month_of(self.at)}-01") + 31 * DAY_MS)
            raise self._exceeded(
                f"This needs {count:,} of the month's {self.plan.monthly_quota:,} look-ups, and "
                f"{self.remaining + self.counted:,} are left. The quota renews on {next_month}-01.",
                day_start(f"{next_month}-01"),
            )
        if more:
            await tx.execute(
                "INSERT INTO monthly_usage VALUES (?, ?, ?)"
                " ON CONFLICT (account, period) DO UPDATE SET used = excluded.used",
                (self.account_id, month_of(self.at), self.used + more),
            )

    async def _spend_burst(self, tx: Transaction) -> None:
        rows = await tx.fetch(
            "SELECT ends_at, used FROM bursts WHERE account = ? AND ends_at > ?",
            (self.account_id, self.at),
        )
        ends_at, used = rows[0] if rows else (self.at + MINUTE_MS, 0)
        if used >= (limit := self.plan.burst_per_minute):
            raise self._exceeded(f"This plan allows {limit:,} requests a minute.", ends_at)
        await tx.execute(
            "INSERT INTO bursts VALUES (?, ?, ?) ON CONFLICT (account)"
            " DO UPDATE SET ends_at = excluded.ends_at, used = excluded.used",
            (self.account_id, ends_at, used + 1),
        )

    def _exceeded(self, reason: str, until: int) -> ApiError:
        wait_s = -((self.at - until) // SECOND_MS)
        return ApiError(429, "rate_limit_exceeded", reason, headers={"retry-after": str(wait_s)})
