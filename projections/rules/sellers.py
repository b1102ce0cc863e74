"""What a seller's other sales say of an endpoint that we have not bought. A seller is a host.

Anyone can name a stranger's wallet as payee. So only deliveries on the same host speak for an
endpoint, and money that was kept elsewhere speaks against a wallet only if it is tied to it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from projections.rules.decision import MAX_EVIDENCE_PER_REASON, MIN_DELIVERED_PERCENT
from projections.rules.facts import Purchase, within
from projections.rules.l1 import doubtful
from projections.rules.networks import is_test_network
from projections.rules.terms import WINDOW_MS, Finding, Standing

MIN_RECORD = 3  # payments, delivered or kept, before a record gives a reason


class Tally(NamedTuple):
    """One endpoint's purchases in the window, from one payee on one network."""

    pay_to: str
    network: str
    weighed: int  # counted or doubtful
    delivered: int
    kept: int
    seqs: list[int]  # of the newest that were delivered, or else kept


class Use(NamedTuple):
    """What one host did with our payments to one wallet, in the window."""

    delivered: int
    kept: int
    seq: int  # of the newest
    signed: bool  # the wallet signed for the host


def tallies(purchases: Sequence[Purchase], as_of: int) -> list[Tally]:
    groups = defaultdict[tuple[str, str], list[Purchase]](list)
    recent = within(purchases, WINDOW_MS, as_of)
    for purchase in [*(p for p in recent if p.counted), *doubtful(recent)]:
        groups[purchase.pay_to, purchase.network].append(purchase)
    found = []
    for terms, some in groups.items():
        delivered = [p.seq for p in some if p.outcome == "delivered"]
        kept = [p.seq for p in some if p.outcome == "paid_undelivered"]
        newest = (delivered or kept)[-MAX_EVIDENCE_PER_REASON:]
        found.append(Tally(*terms, len(some), len(delivered), len(kept), newest))
    return found


def bears_on(network: str, quoted: str | None) -> bool:
    """Whether a purchase on a network counts for a quote."""
    return network == quoted or not is_test_network(network)


def of_seller(record: Collection[Tally]) -> Iterator[Finding]:
    delivered = sum(tally.delivered for tally in record)
    if delivered >= MIN_RECORD:
        if 100 * delivered >= MIN_DELIVERED_PERCENT * sum(tally.weighed for tally in record):
            seqs = sorted(seq for tally in record if tally.delivered for seq in tally.seqs)
            yield Finding("seller_delivers", seqs)
    elif not delivered and sum(tally.kept for tally in record) >= MIN_RECORD:
        yield Finding("seller_keeps_money", sorted(seq for tally in record for seq in tally.seqs))


def held_against(uses: Collection[Use]) -> list[Use]:
    """The hosts' uses of a wallet that give `payee_keeps_money`, if any do.

    A wallet that has delivered somewhere answers only for the hosts that it signed for.
    """
    delivers = any(use.delivered for use in uses)
    tied = [use for use in uses if not use.delivered and (use.signed or not delivers)]
    return tied if sum(use.kept for use in tied) >= MIN_RECORD else []


def with_record(standing: Standing, findings: Sequence[Finding]) -> Standing:
    """It stays WARN. `seller_delivers` stands in for a delivery by the endpoint itself."""
    reasons = {finding.reason for finding in findings}
    if reasons != {"seller_delivers"} or any(
        doubt.reason == "ambiguous_endpoint" for doubt in standing.doubts
    ):
        against = (finding for finding in findings if finding.reason != "seller_delivers")
        return standing._replace(doubts=[*standing.doubts, *against])
    others = (doubt for doubt in standing.doubts if doubt.reason != "no_recent_delivery")
    return standing._replace(doubts=[*others, *findings])
