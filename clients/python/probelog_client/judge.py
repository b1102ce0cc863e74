"""The guard's core, with no I/O: which of a challenge's offers may be paid.

It reads each offer, asks the oracle about them all at once, applies the policy to each, and counts
the dearest that is left against the caps. `clients/cases.json` has a case for each behaviour.
"""

from collections.abc import Iterable, Sequence

import httpx

from probelog_client.answers import Decision, Quote
from probelog_client.calls import Answered, Calls, Steps
from probelog_client.errors import PaymentDenied
from probelog_client.memory import Memory
from probelog_client.policy import Policy
from probelog_client.spending import Hold, Spending
from probelog_client.wire import quote_of, require_few, unreadable

Ruling = int | PaymentDenied
"""The amount of an offer that may be paid, or why it may not."""

# Where every offer fails: a BLOCK, or else the offer that came nearest to passing.
_MOST_TELLING = ("block", "payment_cap", "asset", "scheme", "tier", "warn", "stale", "unreadable")


class Judge:
    def __init__(self, calls: Calls, policy: Policy) -> None:
        self._calls, self._policy = calls, policy
        self._memory: Memory[Answered] = Memory()
        self.spending = Spending(policy.max_per_host, policy.max_per_day)

    def steer(
        self, url: str, copies: Sequence[Sequence[object]], held: Hold | None = None
    ) -> Steps[tuple[list[list[object]], Hold]]:
        """Each copy of a challenge's offers without those that fail, and what was counted.

        Nothing more is counted for a request that has its hold. Raises PaymentDenied if the first
        copy has no offer left.
        """
        require_few(first := copies[0] if copies else [])
        rulings = yield from self.rule(url, [offer for offers in copies for offer in offers])
        if not (amounts := [r for r in rulings[: len(first)] if isinstance(r, int)]):
            raise most_telling(rulings[: len(first)])
        hold = held or self.spending.hold(_host_of(url), amounts)
        most = max(amounts) if held else hold.amount
        passes = (isinstance(ruling, int) and ruling <= most for ruling in rulings)
        return [[offer for offer in offers if next(passes)] for offers in copies], hold

    def check(self, url: str, offers: Iterable[object]) -> Steps[None]:
        """For a payer that cannot be steered, and may choose any offer: all must pass."""
        require_few(offers := [offer for offer in offers if not self._policy.skips(offer)])
        rulings = yield from self.rule(url, offers)
        if len(amounts := [r for r in rulings if isinstance(r, int)]) < len(rulings):
            raise most_telling(rulings)
        self.spending.hold(_host_of(url), [max(amounts)])

    def rule(self, url: str, offers: Sequence[object]) -> Steps[list[Ruling]]:
        """One for each offer, the caps on a host and a day aside. Raises if the oracle fails."""
        skipped = unreadable("it has no offer on a network that the policy takes")
        read = [skipped if self._policy.skips(offer) else quote_of(offer) for offer in offers]
        decisions: dict[Quote, Decision] = {}
        if quotes := tuple(dict.fromkeys(one for one in read if isinstance(one, Quote))):
            require_few(quotes)
            with self._policy.failures_denied():
                verify = not self._policy.allow_bad_signature
                found = yield from self._calls.decisions(url, quotes, self._memory, verify=verify)
                decisions = dict(zip(quotes, found, strict=True))
        return [
            self._ruling(one, decisions.get(one)) if isinstance(one, Quote) else one for one in read
        ]

    def _ruling(self, quote: Quote, decision: Decision | None) -> Ruling:
        try:
            return self._policy.judge_offer(quote, decision)
        except PaymentDenied as denied:
            return denied


def most_telling(rulings: Iterable[Ruling]) -> PaymentDenied:
    denials = (ruling for ruling in rulings if isinstance(ruling, PaymentDenied))
    return min(denials, key=lambda one: (_MOST_TELLING.index(one.code), len(one.reasons)))


def _host_of(url: str) -> str:
    return httpx.URL(url.strip()).raw_host.decode().lower().rstrip(".")
