"""What one answer means, as a reachability sample or as an L0 result."""

import httpx
from msgspec.structs import replace

from ledger.events.base import Fault
from ledger.events.catalog import ExampleInput, Offer
from ledger.events.probes import L0NoteV2, L0ReasonV2, L0ResultV2, Sample
from probers.challenge import Challenge, parse_challenge
from probers.outbound.client import Fetched
from probers.outbound.failures import fault_of
from projections.rules.liveness import ALIVE_STATUSES

SELLER_REASONS = frozenset(
    {"dns", "tls", "timeout", "network", "redirect_limit", "no_402", "challenge_invalid"}
)
INPUT_STATUSES = (400, 415, 422)
_STATUS_REASONS: dict[int, L0ReasonV2] = {
    **dict.fromkeys(INPUT_STATUSES, "input_needed"),
    401: "blocked",
    403: "blocked",
    404: "no_402",
    405: "method_unknown",
    410: "no_402",
    429: "rate_limited",
}


def not_passed(
    reason: L0ReasonV2, method: str | None = None, status: int | None = None
) -> L0ResultV2:
    if reason in SELLER_REASONS:
        return L0ResultV2("fail", reason, "seller", method=method, status=status)
    fault: Fault | None = None if reason in ("served_free", "sign_in") else "prober"
    return L0ResultV2("unverified", reason, fault, method=method, status=status)


def sample_of(fetched: Fetched, example: ExampleInput, *, placeholder: bool) -> Sample:
    """A sample sends no body, and sends a placeholder as it stands: what that earns is ours."""
    if fetched.error:
        return Sample(error=fetched.error, fault=fault_of(fetched.error))
    if fetched.status in ALIVE_STATUSES:
        return Sample(fetched.status, fetched.latency_us)
    if fetched.status in INPUT_STATUSES:
        ours = placeholder or bool(example.missing) or example.body not in (None, "", "{}")
    else:
        ours = placeholder and fetched.status == 500
    return Sample(fetched.status, fetched.latency_us, fault="prober" if ours else "seller")


def l0_of(
    fetched: Fetched, method: str, listed: tuple[Offer, ...], *, input_known: bool
) -> L0ResultV2:
    """Only a 402 needs its body: any other status speaks for itself."""
    status = fetched.status
    lost_redirect = fetched.error and httpx.codes.is_redirect(status or 0)
    if status is not None and status != 402 and not lost_redirect:
        reason = status_reason(status)
        if reason == "no_402" and not input_known:  # the input that we left out may be the cause
            reason = "input_needed"
        return not_passed(reason, method, status)
    if fetched.error:
        return not_passed(fetched.error, method, status)
    return l0_of_challenge(parse_challenge(fetched.headers, fetched.body), method, listed)


def l0_of_challenge(
    challenge: Challenge, method: str | None, listed: tuple[Offer, ...]
) -> L0ResultV2:
    """What a whole 402 means."""
    status = 402
    if challenge.problem:
        return replace(not_passed(challenge.problem, method, status), notes=challenge.notes)
    offers = challenge.offers
    return L0ResultV2(
        "pass",
        notes=(*drift(listed, offers), *challenge.notes),
        method=method,
        status=status,
        x402_version=challenge.version,
        offers=offers,
        body_offers=challenge.body_offers,
    )


def doubt(result: L0ResultV2) -> tuple[bool, ...]:
    """Of the results of guessed methods, the least in this order stands."""
    return (
        result.verdict != "pass",
        result.status != 402,
        result.verdict == "fail",
        result.reason == "method_unknown",
    )


def status_reason(status: int) -> L0ReasonV2:
    if 200 <= status < 300:
        return "served_free"
    return "no_402" if 500 <= status < 600 else _STATUS_REASONS.get(status, "unexpected_status")


def drift(listed: tuple[Offer, ...], live: tuple[Offer, ...]) -> list[L0NoteV2]:
    """A listed offer has drifted if its token is still taken, but not on its terms."""
    price = payee = False
    for offer in listed:
        way = (offer.scheme, offer.network, offer.asset)
        if alike := [o for o in live if (o.scheme, o.network, o.asset) == way]:
            price |= all(o.amount != offer.amount for o in alike)
            payee |= all(o.pay_to != offer.pay_to for o in alike)
    flags: dict[L0NoteV2, bool] = {"price_drift": price, "payto_drift": payee}
    return [note for note, raised in flags.items() if raised]
