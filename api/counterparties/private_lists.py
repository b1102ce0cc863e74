"""How a customer's own list changes its own answer. Nothing here reaches the ledger."""

from typing import NamedTuple

from msgspec.structs import replace

from api.accounts.lists import ListName
from projections.answers.counterparties import Manual, Payee, Scored, Trust, payee_of, trust_of
from projections.rules.counterparties.verdict import ALLOW_FROM


class Personal(NamedTuple):
    scored: Scored
    listed_as: ListName | None

    @property
    def overridden(self) -> bool:
        """An allow list does not lift a public listing, a wrong wallet or a failed read."""
        verdict = self.scored.verdict
        firm = self.scored.listed or verdict.degraded or verdict.subject.claimed_wallet is not None
        return self.listed_as == "block" or (self.listed_as == "allow" and not firm)

    def trust(self) -> Trust:
        answer = trust_of(self._applied())
        if self.listed_as is None:
            return answer
        manual = Manual("whitelist" if self.listed_as == "allow" else "blacklist")
        signals = replace(answer.signals, manual=manual)
        return replace(answer, manual_override=self.overridden, signals=signals)

    def payee(self) -> Payee:
        return replace(payee_of(self._applied()), manual_override=self.overridden)

    def _applied(self) -> Scored:
        if not self.overridden:
            return self.scored
        verdict = self.scored.verdict
        verdict = replace(verdict, reasons=(f"your_{self.listed_as}_list", *verdict.reasons))
        if self.listed_as == "block":
            verdict = replace(verdict, score=0, recommendation="BLOCK")
        else:
            verdict = replace(verdict, score=max(verdict.score, ALLOW_FROM), recommendation="ALLOW")
        return self.scored._replace(verdict=verdict)
