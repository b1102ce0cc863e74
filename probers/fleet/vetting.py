"""Whether a probe from another machine is one that our prober could have made."""

from typing import get_args

from ledger.blobs import Blob
from ledger.entries import encode_event
from ledger.errors import InvalidEvent
from ledger.events.catalog import Offer
from ledger.events.probes import L0Result, Malformed, Sample
from ledger.text import is_clean
from probers.fleet.leases import Assignment
from probers.fleet.messages import MAX_SKEW_MS
from probers.liveness.prober import MAX_KEPT_BYTES, SAMPLES, Observation
from probers.liveness.rechecking import flaw_beside, flaw_in_probe
from probers.offers import MAX_RECORDED_OFFERS, read_offer

MAX_METHOD_CHARS = 16
MAX_LATENCY_US = 60_000_000
MAX_STATUS = 999
_MALFORMED = frozenset(get_args(Malformed))


def flaw(observation: Observation, assignment: Assignment, now: int) -> str | None:
    event = observation.event
    if not assignment.given_at <= event.observed_at <= now + MAX_SKEW_MS:
        return "It is dated before the work was given, or in the future."
    if len(event.samples) > (0 if assignment.challenge_only else SAMPLES):
        return "It has more samples than were asked for."
    if flaw_in_probe(event) or not (all(map(_is_sample, event.samples)) and _is_result(event.l0)):
        return "No prober gives such a result."
    if not _is_named(response := observation.response, event.l0.response):
        return "Its response is too large, or is not the one that it names."
    if response and flaw_beside(event.l0, response.content, first_release=True):
        return "Its result does not follow from its response."
    try:
        encode_event(event)
    except InvalidEvent as error:
        return str(error)
    return None


def _is_sample(sample: Sample) -> bool:
    return (sample.latency_us or 0) <= MAX_LATENCY_US and (sample.status or 0) <= MAX_STATUS


def _is_result(l0: L0Result) -> bool:
    method = l0.method or ""
    if len(method) > MAX_METHOD_CHARS or not is_clean(method) or (l0.status or 0) > MAX_STATUS:
        return False
    if len(set(l0.notes)) < len(l0.notes):
        return False
    if l0.reason:
        allowed = _MALFORMED if l0.reason == "challenge_invalid" else frozenset()
        return allowed.issuperset(l0.notes) and not l0.body_offers
    return (
        l0.status == 402
        and _MALFORMED.isdisjoint(l0.notes)
        and len(l0.offers) <= MAX_RECORDED_OFFERS >= len(l0.body_offers)
        and all(map(_is_offer, l0.offers + l0.body_offers))
    )


def _is_offer(offer: Offer) -> bool:
    return read_offer({name: getattr(offer, name) for name in offer.__struct_fields__}) == offer


def _is_named(response: Blob | None, digest: str | None) -> bool:
    if response is None:
        return digest is None
    return response.digest == digest and len(response.content) <= MAX_KEPT_BYTES
