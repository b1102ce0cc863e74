"""What every version of the rules speaks in: its windows, its minimums and its results."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from ledger.days import DAY_MS, MINUTE_MS
from ledger.events.base import Value
from ledger.events.probes import L0Verdict
from ledger.events.tokens import USDC_DECIMALS
from ledger.events.verdicts import Recommendation
from projections.rules.facts import Probe, Purchase

Tier = Literal["gold", "ok", "avoid", "unrated"]
Result = Literal["good", "undelivered", "mismatch", "wrong_value"]
"""How a counted purchase grades the decision before it: by the first of its flaws, if any."""

CONFIRM_FAIL_AFTER_MS = 10 * MINUTE_MS
WINDOW_MS = 30 * DAY_MS  # of the purchases that a score counts
TREND_WINDOW_MS = 7 * DAY_MS
MIN_PURCHASES = 20  # for a tier, as is the next
MIN_DAYS = 3
VALID_MS = 5 * MINUTE_MS  # how long a signed decision holds
GRADING_WINDOW_MS = 90 * DAY_MS
MIN_GRADED = 10
MAX_SIBLINGS = 1000  # listings on one path that a look-up compares
ALLOW_FROM = 70  # a wallet's score, as is the next
WARN_FROM = 40


def recommendation_for(score: int) -> Recommendation:
    return "ALLOW" if score >= ALLOW_FROM else "WARN" if score >= WARN_FROM else "BLOCK"


class Published(Value, frozen=True):
    """The L0 verdict that an endpoint's probes add up to."""

    verdict: L0Verdict
    basis: Probe | None = None
    retry_at: int | None = None  # from when another fail would confirm this one
    reached_by: str | None = None  # a vantage that must fail too before a fail is published


class Components(NamedTuple):
    """Exact means from 0 to 1. None where there is no data."""

    settlement: Fraction | None = None
    schema: Fraction | None = None
    ground_truth: Fraction | None = None
    llm: Fraction | None = None


class Quality(NamedTuple):
    """One endpoint's purchases within the window, at one moment."""

    counted: Sequence[Purchase] = ()  # oldest first
    settled: int = 0  # among the counted, as is `delivered`
    delivered: int = 0
    inconclusive: int = 0
    pending: int = 0
    retracted: int = 0
    days: int = 0
    components: Components = Components()
    composite_tenths: int | None = None
    facts_only_tenths: int | None = None
    trend_tenths: int | None = None
    tier: Tier = "unrated"
    doubtful: Sequence[Purchase] = ()  # among the inconclusive
    withheld: bool = False  # the composite and its tier, because too many are doubtful

    @property
    def attempts(self) -> int:
        return len(self.counted)


class Sibling(NamedTuple):
    """One of the endpoints that share a path, with its verdicts when no quote is given."""

    key: str
    url: str
    listed: int
    decision: str
    tier: str


class Match(NamedTuple):
    key: str | None = None  # of the endpoint that the URL surely means
    candidates: Sequence[Sibling] = ()  # otherwise, those that it may mean


class Quote(NamedTuple):
    """The parts of an offer that the caller gave, normalised."""

    pay_to: str | None = None
    amount: int | None = None
    network: str | None = None
    asset: str | None = None
    scheme: str | None = None
    transfer_method: str | None = None


class Finding(NamedTuple):
    reason: str
    seqs: Sequence[int] = ()


class Standing(NamedTuple):
    """The part of a decision that does not depend on the quote."""

    blocks: Sequence[Finding] = ()
    doubts: Sequence[Finding] = ()
    grounds: Sequence[Finding] = ()  # for ALLOW, should nothing speak against it
    deliveries: Sequence[Purchase] = ()  # the last one under each set of terms, oldest first
    until: int = 2**53  # ageing alone changes nothing before this moment
    on_networks: Mapping[str, "Standing"] = {}  # for quotes there, unless one real network has all

    def ambiguous(self) -> "Standing":
        """For a URL that may mean several endpoints, of which this is the worst. Never ALLOW."""
        said = Finding("ambiguous_endpoint")
        return Standing(
            blocks=self.blocks and [said, *self.blocks],
            doubts=[said, *self.doubts],
            on_networks={network: one.ambiguous() for network, one in self.on_networks.items()},
        )


UNKNOWN_ENDPOINT = Standing(doubts=[Finding("unknown_endpoint")])


class Decision(NamedTuple):
    recommendation: Recommendation
    reasons: list[str]
    evidence: list[int]
    decimals: int = USDC_DECIMALS  # of the token of a quote that is ALLOW
