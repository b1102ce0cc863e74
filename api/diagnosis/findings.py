"""Reads an endpoint's evidence, and says of each flaw when it was seen and whether it goes on."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Literal

from msgspec.structs import replace

from api.diagnosis.flaws import ADVICE, Flaw, Look, Stage
from api.diagnosis.paid import look_at_purchase
from api.diagnosis.unpaid import ANY_PRICE, listing_flaws, look_at_probe, refusal_flaw
from api.pages.formats import count, moment
from api.pages.wording import REFUSALS
from ledger.blobs import Blob
from ledger.days import to_iso
from ledger.entries import decode_entry
from ledger.events.catalog import Listing
from ledger.events.evaluations import GroundTruth, PurchaseEvaluated
from ledger.events.probes import EndpointProbed
from ledger.storage.log import Ledger
from probers.buying.offers import Means
from probers.challenge import Challenge
from probers.liveness.prober import kept_challenge
from projections.answers.spending import read_spending
from projections.answers.stamp import Part
from projections.folds.attempts import ATTEMPTS, Attempts
from projections.folds.endpoints import Endpoint
from projections.folds.templates import TEMPLATES
from projections.rules.facts import Fate, Purchase, within
from projections.rules.l2 import has_wrong_value
from projections.rules.sightings import UNSEEN_REASONS
from projections.rules.terms import WINDOW_MS
from projections.rules.urls import endpoint_id
from projections.rules.versions import Rules
from projections.store.view import View

MAX_PROBES = 24
MAX_PURCHASES = 200
MAX_FINDINGS = 24  # from each source

Source = Literal["probe", "listing", "refusal", "purchase"]
_SOURCES: dict[Stage, Source] = {
    "probe": "probe",
    "terms": "probe",
    "listing": "listing",
    "refusal": "refusal",
}
_OF_LISTING = ("input_unknown", "side_effects", "guess_rejected")
_OF_OFFER = ("over_cap", "payto_blocked", "own_wallet")
_SAID_BETTER_BY = {
    "path_template": "input_unknown",
    "side_effects": "unsafe_method",
    "payto_drift": "payto_changed",
}


class Finding(Part, frozen=True):
    """One flaw, as it was last seen."""

    code: str
    severity: Literal["error", "advice"]  # advice stops no purchase, and fails none
    meaning: str
    field: str
    found: str
    expected: str
    fix: str
    source: Source
    seq: int | None
    first_seen_at: str
    last_seen_at: str
    times: int
    looks: int  # at the source, that could have shown it
    looks_since: int
    still_happens: bool

    @property
    def text(self) -> str:
        """For a terminal."""
        parts = ("field", "found", "expected", "fix")
        rows = (f"  {part.capitalize():<10}{getattr(self, part)}" for part in parts)
        return "\n".join([f"{self.severity.capitalize()}: {self.meaning} ({self.code})", *rows])

    @property
    def history(self) -> str:
        """When it was seen, and whether it goes on, as a sentence or two."""
        last = moment(self.last_seen_at)
        if self.source == "listing":
            return f"Still so: it is in the listing of {last}."
        if self.source == "refusal":
            return f"We last refused to buy for this on {last}."
        seen = f"Seen in {self.times} of {count(self.looks, self.source)}, last on {last}."
        if not self.looks_since:
            return f"Still happens. {seen}"
        state = "Comes and goes" if self.still_happens else "No longer happens"
        return f"{state}. {seen} Not in the {count(self.looks_since, self.source)} since."


async def diagnose(
    ledger: Ledger,
    view: View,
    endpoint: Endpoint,
    *,
    presume_fate: bool = False,
    means: Means = ANY_PRICE,
) -> list[Finding]:
    """What goes on comes first, errors before advice.

    An open payment may yet prove to be our fault, so it is read only with `presume_fate`.
    Offers are held against the ledger's plan, or against `means` while it has none.
    """
    listing = await _listing(ledger, view, endpoint)
    purchases = await _purchases(ledger, view, endpoint, presume_fate)
    if plan := (await read_spending(view)).plan:
        means = Means(int(plan.max_price), plan.tokens)
    sources = (await _probes(ledger, endpoint, means), listing, purchases)
    findings = [finding for looks in sources for finding in _findings(looks)]
    attempts = await view.get(ATTEMPTS, endpoint_id(endpoint.url)) or Attempts()
    judged_anew = (
        plan and attempts.refusal and attempts.refusal.reason in ("over_cap", "unsupported_network")
    )
    if not judged_anew:  # by the plan in force
        findings += _findings(_refusal(endpoint, attempts, listing, findings))
    going_on = {one.code for one in findings if one.still_happens}
    findings = [one for one in findings if _SAID_BETTER_BY.get(one.code) not in going_on]
    return sorted(findings, key=lambda one: (not one.still_happens, one.severity == "advice"))


async def misses(ledger: Ledger, purchases: Sequence[Purchase]) -> dict[int, GroundTruth]:
    """The comparison of each purchase that missed its reference, by the purchase's seq."""
    wrong = {e.seq: p.seq for p in purchases if (e := p.evaluation) and has_wrong_value(e)}
    return {
        wrong[entry.seq]: entry.event.ground_truth
        for entry in map(decode_entry, await ledger.pick_raw(list(wrong)))
        if isinstance(entry.event, PurchaseEvaluated) and entry.event.ground_truth
    }


def presumed(purchase: Purchase, rules: Rules, *, settled: bool) -> Purchase:
    """An open purchase, as the rules would judge it after this fate."""
    return rules.judged(replace(purchase, fate=Fate(purchase.seq, None, untraced=settled)))


async def _probes(ledger: Ledger, endpoint: Endpoint, means: Means) -> list[Look]:
    """Without those that could not look, or that failed where another vantage got through."""
    excused = "fail" if endpoint.l0.reached_by else None
    seen = [p for p in endpoint.probes if p.reason not in UNSEEN_REASONS and p.verdict != excused]
    looks, listing = [], endpoint.listing or Listing("")
    challenges: dict[str | None, Challenge] = {}
    for entry in map(decode_entry, await ledger.pick_raw([p.seq for p in seen[-MAX_PROBES:]])):
        if isinstance(probe := entry.event, EndpointProbed):
            if (digest := probe.l0.response) and digest not in challenges:
                kept = await ledger.blob(digest)
                if isinstance(kept, Blob) and not kept.private:
                    challenges[digest] = kept_challenge(kept.content)
            looks.append(look_at_probe(entry.seq, probe, challenges.get(digest), listing, means))
    return looks


async def _listing(ledger: Ledger, view: View, endpoint: Endpoint) -> list[Look]:
    """Nothing where a template makes the request."""
    source, templates = endpoint.best_source, await view.get(TEMPLATES, endpoint.url)
    if source is None or (templates and not templates.retired):
        return []
    flaws = list(listing_flaws(endpoint.url, endpoint.listing or source.listing))
    entry = await ledger.entry(source.seq)
    return [Look(source.seq, entry.at, {"listing"}, flaws)] if entry else []


async def _purchases(
    ledger: Ledger, view: View, endpoint: Endpoint, presume_fate: bool
) -> list[Look]:
    recent = within(endpoint.purchases, WINDOW_MS, view.as_of)[-MAX_PURCHASES:]
    read = [p for p in recent if not p.retracted and (p.fate or presume_fate)]
    missed, looks = await misses(ledger, read), []
    for purchase in read:
        declined = bool(purchase.reply and purchase.reply.stated)
        judged = purchase if purchase.fate else presumed(purchase, view.rules, settled=not declined)
        known = purchase.fate is not None
        looks.append(look_at_purchase(judged, missed.get(purchase.seq), fate_known=known))
    return looks


def _refusal(
    endpoint: Endpoint, attempts: Attempts, listing: list[Look], findings: list[Finding]
) -> list[Look]:
    """Our latest refusal, unless it is explained already, or what it rested on has changed."""
    refusal, at = attempts.refusal, attempts.refused_at
    if refusal is None or not REFUSALS[refusal.reason].fixable:
        return []
    going_on = [one for one in findings if one.still_happens]
    if refusal.reason in _OF_OFFER:
        stands = refusal.offer is None or refusal.offer in endpoint.offers
    elif refusal.reason in _OF_LISTING:
        unchanged = any(look.at <= at for look in listing)
        stands = unchanged and all(one.code != refusal.reason for one in going_on)
    else:  # a probe sees the same terms
        probed = any(probe.recorded_at > at for probe in endpoint.probes)
        explained = any(one.source == "probe" and one.severity == "error" for one in going_on)
        stands = refusal.live and not (probed or explained)
    return [Look(None, at, {"refusal"}, [refusal_flaw(refusal)])] if stands else []


def _findings(looks: Sequence[Look]) -> Iterator[Finding]:
    """One for each code and field, the newest first. It takes one source's looks, oldest first."""
    latest: dict[tuple[str, str], Flaw] = {}
    for flaw in (flaw for look in reversed(looks) for flaw in look.flaws):
        latest.setdefault((flaw.code, flaw.field), flaw)
    for flaw in islice(latest.values(), MAX_FINDINGS):
        yield _finding(flaw, [look for look in looks if flaw.stage in look.stages])


def _finding(flaw: Flaw, looks: list[Look]) -> Finding:
    """It goes on until it has stayed away for longer than it ever did between two sightings."""
    places = [
        place
        for place, look in enumerate(looks)
        if any((one.code, one.field) == (flaw.code, flaw.field) for one in look.flaws)
    ]
    longest_pause = max((later - earlier - 1 for earlier, later in pairwise(places)), default=0)
    last, since = looks[places[-1]], len(looks) - 1 - places[-1]
    return Finding(
        code=flaw.code,
        severity="advice" if flaw.code in ADVICE else "error",
        meaning=flaw.said.meaning,
        field=flaw.field,
        found=flaw.found,
        expected=flaw.expected,
        fix=flaw.said.fix,
        source=_SOURCES.get(flaw.stage, "purchase"),
        seq=last.seq,
        first_seen_at=to_iso(looks[places[0]].at),
        last_seen_at=to_iso(last.at),
        times=len(places),
        looks=len(looks),
        looks_since=since,
        still_happens=since <= longest_pause,
    )
