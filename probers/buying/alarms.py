"""What the operator must hear about: trouble with buying that is no single seller's."""

from ledger.days import DAY_MS, HOUR_MS, SECOND_MS, to_iso
from projections.folds.outages import ALARMING_MS, Outages
from projections.folds.spending import Spending
from projections.rules.outages import is_wallet_refusal

REFUSING_HOSTS = 3
RESOLVE_WITHIN_MS = HOUR_MS
SETTLE_WITHIN_MS = 2 * DAY_MS


def empty_wallet(spending: Spending) -> str | None:
    if spending.unfunded_at is None or not spending.wallets:
        return None
    return (
        f"The wallet {spending.wallets[-1]} could not cover a purchase at "
        f"{to_iso(spending.unfunded_at)}. Send it USDC on Base. No score is affected."
    )


def nothing_settles(spending: Spending, created_at: int, now: int) -> str | None:
    """Something is bought daily, so two days with no settlement mean that something is broken."""
    since = max(created_at, spending.started_at or 0, spending.settled_at or 0)
    if spending.paused_at is not None or now - since <= SETTLE_WITHIN_MS:
        return None
    return (
        f"Buying is on, and no purchase has settled since {to_iso(since)}. "
        "See the log, and `probelog buy --dry-run`."
    )


def across_sellers(outages: Outages, now: int) -> list[str]:
    """The last day's shared outage, and refusals of our wallet that have spread."""
    recent = [p for p in outages.payments if p.purchase.recorded_at > now - ALARMING_MS]
    alarms = []
    if excused := [p for p in recent if p.excused]:
        first, last = excused[0].purchase, excused[-1].purchase
        alarms.append(
            f"Payments to {len({p.host for p in excused})} hosts went unsettled in a shared "
            f"outage, from {to_iso(first.recorded_at)} to {to_iso(last.recorded_at)} (entries "
            f"{first.seq} to {last.seq}). They count against nobody, and need no correction."
        )
    refused = [p for p in recent if is_wallet_refusal(p.purchase)]
    hosts, payees = {p.host for p in refused}, {p.purchase.pay_to for p in refused}
    if min(len(hosts), len(payees)) >= REFUSING_HOSTS:
        alarms.append(
            f"{len(hosts)} hosts have refused our wallet or its funds since "
            f"{to_iso(refused[0].purchase.recorded_at)} (from entry {refused[0].purchase.seq}). "
            "A facilitator may have flagged it: check its balance, or move to a new wallet. "
            "No seller is blamed."
        )
    return alarms


def unresolved_payments(spending: Spending, now: int) -> str | None:
    expiries = [p.authorized.valid_before * SECOND_MS for p in spending.open if not p.resolved]
    if not (late := [expiry for expiry in expiries if now - expiry > RESOLVE_WITHIN_MS]):
        return None
    return (
        f"Payments past their expiry and not resolved on chain: {len(late):,}, the oldest since "
        f"{to_iso(min(late))}. Check [chain] rpc_url, then run `probelog reconcile`."
    )
