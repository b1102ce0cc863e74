"""What the operator must hear about: trouble with buying that is no single seller's."""

from collections.abc import Sequence

from ledger.days import DAY_MS, HOUR_MS, SECOND_MS, to_iso
from projections.folds.spending import Resolved, Spending

OUTAGE_SPAN_MS = 2 * HOUR_MS
OUTAGE_SELLERS = 5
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
    """The cohort is bought daily, so two days with no settlement mean that something is broken."""
    since = max(created_at, spending.started_at or 0, spending.settled_at or 0)
    if spending.paused_at is not None or now - since <= SETTLE_WITHIN_MS:
        return None
    return (
        f"Buying is on, and no purchase has settled since {to_iso(since)}. "
        "See the log, and `probelog buy --dry-run`."
    )


def settlement_outage(spending: Spending, now: int) -> str | None:
    """Many unrelated sellers, and at least half of those tried, left payments unsettled."""
    recent = sorted((r for r in spending.resolved if r.at > now - DAY_MS), key=lambda r: r.seq)
    unsettled = [r for r in recent if not r.settled]
    in_outage: set[Resolved] = set()
    for first in unsettled:
        failed = [r for r in unsettled if first.seq <= r.seq and r.at - first.at < OUTAGE_SPAN_MS]
        tried = [r for r in recent if first.seq <= r.seq <= failed[-1].seq]
        if _sellers(failed) >= max(OUTAGE_SELLERS, _sellers(tried) / 2):
            in_outage.update(failed)
    if not (span := [r for r in unsettled if r in in_outage]):
        return None
    first_at, last_at = to_iso(span[0].at), to_iso(span[-1].at)
    return (
        f"Payments to {_sellers(span)} unrelated sellers went unsettled from {first_at} "
        f"to {last_at} (entries {span[0].seq} to {span[-1].seq}). If a facilitator "
        "was down, retract that span with `probelog correct --retract --outcome unsettled "
        f"--from {first_at} --to {last_at} --reason WHY`."
    )


def unresolved_payments(spending: Spending, now: int) -> str | None:
    expiries = [p.authorized.valid_before * SECOND_MS for p in spending.open if not p.resolved]
    if not (late := [expiry for expiry in expiries if now - expiry > RESOLVE_WITHIN_MS]):
        return None
    return (
        f"Payments past their expiry and not resolved on chain: {len(late):,}, the oldest since "
        f"{to_iso(min(late))}. Check [chain] rpc_url, then run `probelog reconcile`."
    )


def _sellers(purchases: Sequence[Resolved]) -> int:
    """Endpoints that share a host or a payee are related."""
    return min(len({r.host for r in purchases}), len({r.pay_to for r in purchases}))
