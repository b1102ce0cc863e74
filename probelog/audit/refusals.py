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
from probers.buying.offers import Means
from probers.offers import is_refused_payee
from projections.answers.blocklist import is_blocked
from projections.folds.attempts import ATTEMPTS
from projections.folds.endpoints import ENDPOINTS
from projections.rules.networks import BASE, is_address, is_evm_network, is_test_network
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
    paused: bool = False
    signed: dict[int, int] = field(default_factory=dict)  # its worth, on each of the last days
    tested: dict[int, int] = field(default_factory=dict)  # the same, on test networks

    def in_force(self, at: int) -> list[PlanAdopted]:
        """The last, and those that it replaced within a day: a run keeps its settings."""
        ends = [*(began for began, _ in self.plans[1:]), at]
        return [plan for (_, plan), end in zip(self.plans, ends, strict=False) if end > at - DAY_MS]

    def days_on(self, network: str) -> dict[int, int]:
        return self.tested if is_test_network(network) else self.signed

    def charge(self, at: int, network: str, worth: int) -> None:
        day, days = at // DAY_MS, self.days_on(network)
        days[day] = min(days.get(day, 0) + worth, 2**63)
        for old in [one for one in days if one < day - 1]:
            del days[old]

    def means(self, at: int) -> list[Means]:
        """Of each plan in force. Before the first plan, we paid on Base."""
        return [Means(int(plan.max_price), plan.tokens) for plan in self.in_force(at)] or [Means(0)]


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
                limits.charge(entry.at, event.network, event.worth)
            case PaymentAuthorized():
                limits.charge(entry.at, event.offer.network, event.worth)
                caps = [int(plan.max_price) for plan in limits.in_force(entry.at)]
                if caps and event.worth > max(caps):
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
            return self._check_limit(entry, refusal, offer)
        if await self._is_founded(refusal, offer, view, self._limits.means(entry.at)):
            return None
        return f"Its offer and the entries before it give no `{refusal.reason}`."

    def _check_limit(self, entry: Entry, refusal: PaymentRefused, offer: Offer) -> str | None:
        reason, plans = str(refusal.reason), self._limits.in_force(entry.at)
        caps = [int(plan.max_price) for plan in plans]
        test = is_test_network(offer.network)
        budgets = [int(plan.test_budget if test else plan.daily_budget) for plan in plans]
        price = max(means.price(offer) for means in self._limits.means(entry.at))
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
        signed = max(self._limits.days_on(offer.network).get(day, 0) for day in days)
        if reason == "budget_spent" and refusal.live and signed + price <= limit:
            return f"Only {signed} of the budget of {limit} had been signed for that day."
        return None

    async def _is_founded(
        self, refusal: PaymentRefused, offer: Offer, view: View, plans: list[Means]
    ) -> bool:
        """A live refusal may rest on words of the seller's that the ledger does not hold."""
        key, tokens = endpoint_id(refusal.url), [plan.token_on(offer.network) for plan in plans]
        match str(refusal.reason):
            case "unsupported_network":
                # A purchase that was planned on one budget is not paid from the other.
                budgets = {is_test_network(t.network) for plan in plans for t in plan.tokens}
                no_payee = offer.network == BASE and not is_address(offer.pay_to, BASE)
                return None in tokens or no_payee or (refusal.live and len(budgets) > 1)
            case "unsupported_scheme":
                return refusal.live or offer.scheme != "exact"
            case "domain_mismatch":
                return refusal.live or any(token and token.asset != offer.asset for token in tokens)
            case "unpayable":
                no_address = not is_address(offer.pay_to, offer.network)
                return refusal.live or no_address or is_refused_payee(offer)
            case "no_fee_payer" | "own_fee_payer" | "no_token_account":
                return refusal.live and not is_evm_network(offer.network)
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
