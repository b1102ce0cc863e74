"""Unpaid probes: reachability samples and the L0 challenge."""

from typing import Literal

from ledger.events.base import Digest, EndpointEvent, Fault, Int, Value
from ledger.events.catalog import Offer

L0Verdict = Literal["pass", "fail", "unverified"]
L0Note = Literal["price_drift", "payto_drift", "nonstandard", "terms_conflict"]
L0Reason = Literal[
    # fail
    "dns",
    "tls",
    "timeout",
    "network",
    "redirect_limit",
    "no_402",
    "challenge_invalid",
    # unverified
    "input_needed",
    "blocked",
    "rate_limited",
    "served_free",
    "method_unknown",
    "unsafe_method",
    "path_template",
    "other_protocol",
    "over_limit",
    "unsafe_target",
    "host_skipped",
    "vantage_offline",
    "unexpected_status",
    "prober_error",
]


class Sample(Value, frozen=True):
    """One reachability request: a status and latency, or an error. A failure names its fault."""

    status: Int | None = None
    latency_us: Int | None = None
    error: L0Reason | None = None
    fault: Fault | None = None


class L0Result(Value, frozen=True):
    verdict: L0Verdict
    reason: L0Reason | None = None
    fault: Fault | None = None
    notes: tuple[L0Note, ...] = ()
    method: str | None = None
    status: Int | None = None
    x402_version: Int | None = None
    offers: tuple[Offer, ...] = ()
    body_offers: tuple[Offer, ...] = ()  # only where the body disagrees with the header
    response: Digest | None = None


class EndpointProbed(EndpointEvent, frozen=True, tag="endpoint.probed"):
    observed_at: Int
    vantage: str
    l0: L0Result
    samples: tuple[Sample, ...] = ()  # none when only a failed challenge is retried
