"""What the operator must hear about: trouble with buying that is no single seller's."""

from collections import defaultdict

from ledger.days import DAY_MS, HOUR_MS, SECOND_MS, to_iso
from probers.chain.settings import rpc_setting
from projections.folds.outages import ALARMING_MS, Outages
from projections.folds.spending import Spending
from projections.rules.networks import BASE, network_title
from projections.rules.outages import is_wallet_refusal

REFUSING_HOSTS = 3
RESOLVE_WITHIN_MS = HOUR_MS
SETTLE_WITHIN_MS = 2 * DAY_MS


def empty_wallets(spending: Spending) -> list[str]:
    """On the networks that are still bought on."""
    bought_on = {token.network for token in spending.plan.tokens} if spending.plan else {BASE}
    return [
        f"The wallet {wallet} could not cover a purchase at {to_iso(at)}. "
        f"Send it USDC on {network_title(network)}. No score is affected."
        for network, at in spending.unfunded.items()
        if network in bought_on and (wallet := spending.wallet_on(network))
    ]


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


def unresolved_payments(spending: Spending, now: int) -> list[str]:
    late = defaultdict[str, list[int]](list)
    for purchase in spending.open:
        expiry = purchase.authorized.valid_before * SECOND_MS
        if not purchase.resolved and now - expiry > RESOLVE_WITHIN_MS:
            late[purchase.network].append(expiry)
    return [
        f"Payments past their expiry and not resolved on chain: {len(expiries):,}, the oldest "
        f"since {to_iso(min(expiries))}. Check {rpc_setting(network)}, then run "
        "`probelog reconcile`."
        for network, expiries in late.items()
    ]
