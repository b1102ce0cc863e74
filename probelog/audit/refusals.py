"""For check 6: refusals follow from the ledger, and purchases stay within the stated limits."""

from dataclasses import dataclass, field

from ledger.days import DAY_MS, HOUR_MS
from ledger.entries import Entry
from ledger.events.admissions import PaymentAdmitted
from ledger.events.catalog import Offer
from ledger.events.payments import (
    BuyingPaused,
    BuyingResumed,
    PaymentAuthorized,
    PaymentRefused,
    PaymentRefusedV2,
    PlanAdopted,
)
from probelog.audit.context import Context
from probelog.audit.replaying import Before, Watch
from probers.offers import unpayable
from projections.answers.blocklist import is_blocked
from projections.folds.attempts import ATTEMPTS
from projections.folds.endpoints import ENDPOINTS
from projections.rules.networks import BASE, BASE_USDC, is_evm_address
from projections.rules.urls import endpoint_id
from projections.store.view import View

PLANS_KEPT = 16
_LIMITED = ("over_cap", "budget_spent", "share_spent", "price_changed")
_WITHOUT_OFFER = (
    *("no_challenge", "input_unknown", "side_effects"),
    *("terms_conflict", "unsupported_scheme", "extension_unknown"),
)


@dataclass
class _Limits:
    plans: list[tuple[int, PlanAdopted]] = field(default_factory=list)  # the last, with their `at`
    signed: dict[int, int] = field(default_factory=dict)  # atomic units, on each of the last days
    paused: bool = False

    def in_force(self, at: int) -> list[PlanAdopted]:
        """The last, and those that it replaced within a day: a run keeps its settings."""
        ends = [*(began for began, _ in self.plans[1:]), at]
        return [plan for (_, plan), end in zip(self.plans, ends, strict=False) if end > at - DAY_MS]

    def charge(self, at: int, amount: str) -> None:
        day, signed = at // DAY_MS, self.signed
        self.signed = {
            day - 1: signed.get(day - 1, 0),
            day: min(signed.get(day, 0) + int(amount), 2**63),
        }


class Refusals(Watch):
    events = (
        PaymentRefused,
        PaymentAuthorized,
        PaymentAdmitted,
        PlanAdopted,
        BuyingPaused,
        BuyingResumed,
    )

    def __init__(self, context: Context) -> None:
        self._context, self._limits = context, context.store.kept("limits", _Limits)

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        limits = self._limits
        match event := entry.event:
            case PlanAdopted():
                limits.plans = [*limits.plans, (entry.at, event)][-PLANS_KEPT:]
            case BuyingPaused() | BuyingResumed():
                limits.paused = isinstance(event, BuyingPaused)
            case PaymentAuthorized() if limits.paused:
                return "Buying was paused."
            case PaymentAdmitted():
                limits.charge(entry.at, event.amount)
            case PaymentAuthorized():
                limits.charge(entry.at, event.offer.amount)
                caps = [int(plan.max_price) for plan in limits.in_force(entry.at)]
                if caps and int(event.offer.amount) > max(caps):
                    return f"It pays over the cap in force, {max(caps)}."
            case PaymentRefused():
                return await self._check(entry, event, await before.view())
        return None

    async def _check(self, entry: Entry, refusal: PaymentRefused, view: View) -> str | None:
        old = not isinstance(refusal, PaymentRefusedV2)
        if old and not self._context.first_release_may_write(entry):
            return "Under the rules in force, a refusal has the second shape."
        if (offer := refusal.offer) is None:
            return None if refusal.reason in _WITHOUT_OFFER else "It names no offer."
        if not refusal.live and offer not in self._context.quoted(refusal.url).offers:
            endpoint = await view.get(ENDPOINTS, endpoint_id(refusal.url))
            if not (endpoint and offer in endpoint.offers):
                return "The seller was not asked, and no listing or probe has its offer."
        if refusal.reason in _LIMITED:
            return self._check_limit(entry, refusal, int(offer.amount))
        if await self._is_founded(refusal, offer, view):
            return None
        return f"Its offer and the entries before it give no `{refusal.reason}`."

    def _check_limit(self, entry: Entry, refusal: PaymentRefused, price: int) -> str | None:
        reason, plans = str(refusal.reason), self._limits.in_force(entry.at)
        caps = [int(plan.max_price) for plan in plans]
        budgets = [int(plan.daily_budget) for plan in plans]
        allowed = {"over_cap": caps, "budget_spent": budgets}.get(reason, [])
        if not isinstance(refusal, PaymentRefusedV2):
            limit = min(allowed, default=None)
        elif refusal.limit is None:
            return "It states no limit."
        elif (limit := int(refusal.limit)) not in allowed and allowed:
            return f"Its limit is {limit}, and that in force is {allowed[-1]}."
        if not plans:
            self._context.unchecked("refusals", entry)
        if limit is None:
            return None
        if reason in ("over_cap", "price_changed") and price <= limit:
            return f"Its price of {price} is within the limit of {limit}."
        # Payments that expired count here, since they may have been open just before.
        days = {entry.at // DAY_MS, (entry.at - HOUR_MS) // DAY_MS}
        signed = max(self._limits.signed.get(day, 0) for day in days)
        if reason == "budget_spent" and refusal.live and signed + price <= limit:
            return f"Only {signed} of the budget of {limit} had been signed for that day."
        return None

    async def _is_founded(self, refusal: PaymentRefused, offer: Offer, view: View) -> bool:
        """A live refusal may rest on words of the seller's that the ledger does not hold."""
        key = endpoint_id(refusal.url)
        match str(refusal.reason):
            case "unsupported_network":
                return offer.network != BASE or not is_evm_address(offer.pay_to)
            case "unsupported_scheme":
                return refusal.live or offer.scheme != "exact"
            case "domain_mismatch":
                return refusal.live or offer.asset != BASE_USDC
            case "unpayable":
                return refusal.live or unpayable(offer, {}) is not None
            case "free":
                return int(offer.amount) == 0
            case "payto_blocked":
                return await is_blocked(view, offer.pay_to)
            case "payto_changed":
                listings = self._context.quoted(refusal.url).listings
                return any(all(o.pay_to != offer.pay_to for o in listed) for listed in listings)
            case "guess_rejected":
                attempts = await view.get(ATTEMPTS, key)
                return bool(attempts and any(guess.rejected for guess in attempts.guesses))
            case "no_challenge" if not refusal.live:
                endpoint = await view.get(ENDPOINTS, key)
                probes = endpoint.probes if endpoint else ()
                new = not probes or probes[0].recorded_at > refusal.observed_at - HOUR_MS
                return new or any(probe.verdict != "pass" for probe in probes)
        return True
