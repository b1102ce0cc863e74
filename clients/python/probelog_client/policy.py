"""Which payments may go ahead. Whatever a policy does not allow by name, it denies."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from probelog_client.answers import Decision, Quote
from probelog_client.calls import Calls, Steps
from probelog_client.errors import ApiError, PaymentDenied, ProbelogError, Unreachable, Unverified
from probelog_client.spending import USDC_ASSETS, Usdc, atomic, in_usdc
from probelog_client.wire import comparable

VERDICT_LIFE = timedelta(minutes=5)

_TIERS_FROM = {"gold": ("gold",), "ok": ("gold", "ok")}
_DEGRADED_CODES = ("not_ready", "unavailable")


@dataclass(frozen=True, kw_only=True)
class Policy:
    accept_warn: Mapping[str, Usdc] = field(default_factory=dict, hash=False)
    """Up to what price each reason is accepted. A WARN passes only if all of its reasons do."""
    max_payment: Usdc | None = None
    max_per_host: Usdc | None = None
    """In any 24 hours, as is the next."""
    max_per_day: Usdc | None = None
    allow_warn: bool = False
    allow_degraded: bool = False
    allow_stale: bool = False
    allow_bad_signature: bool = False
    allow_unreachable: bool = False
    min_tier: Literal["gold", "ok"] | None = None
    """Asks for this tier as well."""
    schemes: tuple[str, ...] = ("exact/eip3009", "exact")
    """The ways to pay that may pass. A bare `exact` is on a chain with one way, such as Solana."""
    skip_networks: tuple[str, ...] = ()
    """Networks, or CAIP-2 namespaces such as "solana", on which your wallet cannot pay."""

    def __post_init__(self) -> None:
        if self.min_tier not in (None, *_TIERS_FROM):
            raise ProbelogError(f'min_tier must be "gold" or "ok", not {self.min_tier!r}.')
        if isinstance(self.skip_networks, str):
            raise ProbelogError('skip_networks must be a tuple, such as ("solana",).')
        if isinstance(self.schemes, str):
            raise ProbelogError('schemes must be a tuple, such as ("exact/eip3009", "upto").')
        if not isinstance(self.accept_warn, Mapping):
            raise ProbelogError('accept_warn must give prices, as {"seller_delivers": 0.01} does.')
        for name, amount in (*self.accept_warn.items(), *self.caps.items()):
            atomic(amount, name)

    @property
    def caps(self) -> dict[str, Usdc]:
        """Those that are set, by name."""
        names = ("max_payment", "max_per_host", "max_per_day")
        return {name: cap for name in names if (cap := getattr(self, name)) is not None}

    def skips(self, offer: object) -> bool:
        network = str(offer.get("network")) if isinstance(offer, dict) else ""
        return network in self.skip_networks or network.partition(":")[0] in self.skip_networks

    def judge_offer(self, quote: Quote, decision: Decision | None) -> int:
        """Its price, or raises PaymentDenied. `decision` is None after a failure that we allow."""
        amount = int(quote.amount or 0)
        priced = comparable(quote.asset) in USDC_ASSETS
        if not priced and decision and decision.recommendation == "ALLOW":
            # Probelog pays only in dollar tokens, so its ALLOW tells what an amount is worth.
            amount, priced = -(-amount * 10**6 // int(10**decision.decimals)), True
        if decision:
            self._judge_decision(decision, amount if priced else None)
        method = quote.transfer_method if quote.scheme == "exact" else None
        scheme = f"exact/{method}" if method else quote.scheme
        why = f"an offer is paid by {scheme!r:.80}, which is not among the policy's schemes."
        _require(scheme in self.schemes, "scheme", why)
        why = "an offer is not in USDC, so the policy's caps cannot count it."
        _require(priced or not self.caps, "asset", why)
        if self.max_payment is not None:
            why = f"{in_usdc(amount)} USDC is over the cap of {self.max_payment} for a payment."
            _require(amount <= atomic(self.max_payment), "payment_cap", why)
        return amount

    def judge_payer(self, calls: Calls, payer: str, chain: str | None) -> Steps[None]:
        with self.failures_denied():
            verdict = yield from calls.wallet(
                payer, chain=chain, verify=not self.allow_bad_signature
            )
            # A degraded BLOCK says nothing of the wallet, unless the seller's own list made it.
            if verdict.degraded and not verdict.manual_override:
                _require(self.allow_degraded, "degraded", "the oracle could not read the chain.")
                return
            self._judge_age(verdict.scored_at + VERDICT_LIFE)
            found, reasons = verdict.recommendation, verdict.reasons
            if found != "ALLOW" and not (found == "WARN" and self.allow_warn):
                raise PaymentDenied(found.lower(), _says(found, payer, reasons), reasons)

    def _judge_decision(self, decision: Decision, price: int | None) -> None:
        self._judge_age(decision.expires_at)
        found, reasons = decision.recommendation, decision.reasons
        if found != "ALLOW" and not (found == "WARN" and self._accepts(reasons, price)):
            why = " ".join((_says(found, decision.url, reasons), *decision.explanations))
            raise PaymentDenied(found.lower(), why, reasons, decision.alternative)
        if self.min_tier and decision.tier not in _TIERS_FROM[self.min_tier]:
            why = f"{decision.url} is {decision.tier}, and the policy asks for {self.min_tier}."
            raise PaymentDenied("tier", why, reasons)

    def _accepts(self, reasons: tuple[str, ...], price: int | None) -> bool:
        if self.allow_warn or price is None or not reasons:
            return self.allow_warn
        limits = [self.accept_warn.get(reason) for reason in reasons]
        return all(limit is not None and price <= atomic(limit) for limit in limits)

    def _judge_age(self, expires_at: datetime) -> None:
        why = f"the answer expired at {expires_at:%F %T} UTC. The oracle lags, or a clock is wrong."
        _require(self.allow_stale or datetime.now(UTC) <= expires_at, "stale", why)

    @contextmanager
    def failures_denied(self) -> Iterator[None]:
        """Turns a failure of the oracle into a denial, or into nothing where that is allowed."""
        try:
            yield
        except PaymentDenied:
            raise
        except ProbelogError as error:
            if isinstance(error, Unverified):
                code, allowed = "bad_signature", False  # if allowed, it was unreadable too
            elif isinstance(error, ApiError) and error.code in _DEGRADED_CODES:
                code, allowed = "degraded", self.allow_degraded
            elif isinstance(error, Unreachable) or (
                isinstance(error, ApiError) and error.status >= 500
            ):
                code, allowed = "unreachable", self.allow_unreachable
            else:  # the other party can provoke a 400 or a 429, so nothing allows these
                code, allowed = "refused", False
            _require(allowed, code, str(error))


def _says(found: str, subject: str, reasons: tuple[str, ...]) -> str:
    return f"Probelog says {found} for {subject} ({', '.join(reasons) or 'a low score'})."


def _require(allowed: bool, code: str, why: str) -> None:
    if not allowed:
        raise PaymentDenied(code, why)
