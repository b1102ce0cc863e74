"""The rules as a value: one frozen object for each version that a ledger can adopt.

The newest is given in full. An earlier one names only where it differs, and stays only to recompute
what was stored or signed under it. A released version never changes.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from msgspec import structs

from ledger.errors import TooOld
from ledger.events.verdicts import VerdictIssued
from ledger.events.wallets import WalletObserved
from projections.rules import decision, l0, l1, lookup, quality
from projections.rules.counterparties import verdict, verdict_v2
from projections.rules.counterparties.payments import Record
from projections.rules.facts import Ending, Probe, Purchase
from projections.rules.terms import (
    Decision,
    Match,
    Published,
    Quality,
    Quote,
    Result,
    Sibling,
    Standing,
)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Probes and purchases are one endpoint's, oldest first. An int is the time of asking."""

    version: int
    changes: tuple[str, ...]  # from the version before, as sentences
    outcome: Callable[[Purchase], Ending]
    time_of: Callable[[Purchase], int]  # by which windows take a purchase
    l0: Callable[[Sequence[Probe]], Published]
    quality: Callable[[Sequence[Purchase], int], Quality]
    standing: Callable[[Sequence[Probe], Published, Sequence[Purchase], Quality, int], Standing]
    # It is also given the entries that put the payee on a list.
    decide: Callable[[Standing, Quote, Sequence[int]], Decision]
    verdict: Callable[[WalletObserved, Record], VerdictIssued]
    look_up: Callable[[lookup.Index, str], Awaitable[Match]]
    siblings: Callable[[lookup.Index, str], Awaitable[list[Sibling]]]
    failing: frozenset[Result]  # the results that grade a decision as failed
    ranks_blocked_last: bool  # and then each row of the rankings has its tier and decision
    weighs_sellers: bool  # in the decision on an endpoint that we have not bought

    def judged(self, purchase: Purchase) -> Purchase:
        """The purchase with the outcome that these rules give its facts."""
        outcome, fault, cause = self.outcome(purchase)
        return structs.replace(
            purchase,
            at=self.time_of(purchase),
            outcome=outcome,
            fault=fault,
            cause=cause,
            rules_version=self.version,
        )


V2 = Rules(
    version=2,
    changes=(
        "A 402 that asks only for a sign-in is unverified, and terms that nobody can pay are noted "
        "as unpayable.",
        "A probe that could not look, a skipped one included, never changes a published verdict.",
        "A 2xx that only reports an error, and an empty 202, are no delivery. A failure status is "
        "a failure even if we cannot read its body.",
        "A rejected guess of ours, a refusal of our wallet, a wait that we cut short and an outage "
        "that unrelated sellers shared count against nobody.",
        "A payment that moved money and is inconclusive is doubtful, unless the cause was our "
        "outage. Over a tenth of them give WARN, and withhold a tier above avoid.",
        "Earlier purchases keep their outcome, and are never doubtful. Windows take a purchase by "
        "the time of its entry.",
        "WARN also follows a last payment or two last attempts that were not delivered, a wrong "
        "value, unpayable terms, and a scheme or transfer method that we have not seen deliver.",
        "The decision on an endpoint that we have not bought carries the record of its host and "
        "its payee, and stays WARN.",
        "Deliveries speak only for quotes on their own network. Purchases on a test network count "
        "for nothing else.",
        "A URL is matched with and without a final slash, and by its query. One that is ambiguous "
        "gets the worst decision that it may mean, and never ALLOW.",
        "A mismatch or a wrong value grades a decision as failed.",
        "Rankings carry each row's tier and decision, with every BLOCK last.",
        "Only delivered purchases of ours count as received by a payee, and one that is tied to a "
        "host that keeps our money is BLOCK.",
        "A wallet under 7 days old, or one read without an explorer, is never ALLOW. Sharing a "
        "public funder costs nothing. Each verdict names the sanctions lists that screened it.",
        "The headline accuracy of verdicts counts detected outcomes, and reports that the operator "
        "confirmed.",
    ),
    outcome=l1.outcome,
    time_of=attrgetter("recorded_at"),
    l0=l0.published_l0,
    quality=quality.quality,
    standing=decision.standing,
    decide=decision.decide,
    verdict=verdict_v2.judge,
    look_up=lookup.look_up,
    siblings=lookup.siblings,
    failing=frozenset({"undelivered", "mismatch", "wrong_value"}),
    ranks_blocked_last=True,
    weighs_sellers=True,
)

V1 = replace(
    V2,
    version=1,
    changes=(),
    outcome=l1.outcome_v1,
    time_of=attrgetter("signed_at"),
    l0=l0.published_l0_v1,
    quality=quality.quality_of_counted,
    standing=decision.standing_v1,
    verdict=verdict.judge,
    look_up=lookup.look_up_v1,
    siblings=lookup.siblings_v1,
    failing=frozenset({"undelivered"}),
    ranks_blocked_last=False,
    weighs_sellers=False,
)

VERSIONS = {rules.version: rules for rules in (V1, V2)}


def newest_rules() -> Rules:
    """What a ledger runs under, from the first command that may append to it."""
    return VERSIONS[max(VERSIONS)]


def rules_of(version: int) -> Rules:
    if version not in VERSIONS:
        raise TooOld(f"This release lacks rules version {version}. Upgrade Probelog.")
    return VERSIONS[version]
