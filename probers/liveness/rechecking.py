"""Whether a recorded probe is one that our prober gives. Vantages and ledgers are held to it."""

from typing import get_args

from msgspec.structs import asdict, replace

from ledger.events.probes import EndpointProbed, L0Note, L0Result, Sample
from probers.liveness.prober import SAMPLES, kept_challenge
from probers.liveness.verdicts import (
    INPUT_STATUSES,
    SELLER_REASONS,
    l0_of_challenge,
    not_passed,
    status_reason,
)
from probers.outbound.failures import Failure
from projections.rules.liveness import ALIVE_STATUSES

DRIFT_NOTES = frozenset({"price_drift", "payto_drift"})  # these depend on the listing
CHALLENGE_REASONS = (None, "challenge_invalid", "other_protocol", "sign_in")  # of a whole 402
_SHALLOW_BYTES = 512  # too few to be nested beyond the parser


def flaw_in_probe(probe: EndpointProbed) -> str | None:
    """What the probe says against itself, as a sentence."""
    l0 = probe.l0
    if len(probe.samples) > SAMPLES or not all(map(is_sample, probe.samples)):
        return "No prober takes such samples."
    due = not_passed(l0.reason) if l0.reason else L0Result("pass")
    if (l0.verdict, l0.fault) != (due.verdict, due.fault):
        return f"The reason {l0.reason} gives `{due.verdict}`, with the fault {due.fault}."
    if bool(l0.offers) == bool(l0.reason):
        return "A probe has offers exactly if it passed."
    if l0.response and l0.status != 402:
        return "It kept a response, which is done only with a 402."
    if l0.status is not None and l0.reason not in _reasons_for(l0.status):
        return f"The status {l0.status} does not give `{l0.reason or l0.verdict}`."
    return None


def is_sample(sample: Sample) -> bool:
    if sample.error:
        fault = "seller" if sample.error in SELLER_REASONS else "prober"
        return (sample.status, sample.fault) == (None, fault)
    if sample.status in ALIVE_STATUSES:
        return sample.fault is None and sample.latency_us is not None
    may_be_ours = sample.status in (*INPUT_STATUSES, 500)
    return sample.fault == "seller" or (may_be_ours and sample.fault == "prober")


def _reasons_for(status: int) -> set[str | None]:
    if status == 402:
        return {*CHALLENGE_REASONS, *get_args(Failure)}
    reasons: set[str | None] = {status_reason(status)}
    if "no_402" in reasons:
        reasons |= {"input_needed", "method_unknown"} if status == 404 else {"input_needed"}
    return reasons | set(get_args(Failure)) if 300 <= status < 400 else reasons


def flaw_beside(l0: L0Result, response: bytes, *, first_release: bool) -> str | None:
    """How a result differs from what the 402 that it kept gives, drift aside.

    With `first_release` it may be what that release made of it: it knew no sign-in, and few notes.
    """
    due = l0_of_challenge(kept_challenge(response), l0.method, ())
    if "over_limit" in (l0.reason, due.reason) and len(response) > _SHALLOW_BYTES:
        return None  # how deep a parser gets depends on the stack that it is called from
    stated = asdict(l0) | {"notes": tuple(n for n in l0.notes if n not in DRIFT_NOTES)}
    readings = [due]
    if first_release and due.reason in ("sign_in", "challenge_invalid"):
        readings.append(not_passed("challenge_invalid", l0.method, due.status))
    elif first_release:
        readings.append(replace(due, notes=tuple(n for n in due.notes if n in get_args(L0Note))))
    if any(asdict(replace(one, response=l0.response)) == stated for one in readings):
        return None
    name, value = next((k, v) for k, v in asdict(due).items() if v != stated[k])
    return f"Its {name} is {stated[name]!r}, and the response that it kept gives {value!r}."
