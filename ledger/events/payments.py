"""Our own purchases, from refusal or authorization to their fate on chain."""

from typing import Literal

from ledger.events.base import Digest, EndpointEvent, Event, Fault, Int
from ledger.events.catalog import Offer
from ledger.events.tokens import (
    BASE_TOKEN,
    USDC_DECIMALS,
    Address,
    Decimals,
    Network,
    PaymentId,
    Token,
    worth,
)

RefusalReason = Literal[
    "over_cap",
    "budget_spent",
    "wallet_unfunded",
    "unsupported_network",
    "unsupported_scheme",
    "domain_mismatch",
    "terms_conflict",
    "payto_changed",
    "payto_blocked",
    "own_wallet",
    "input_unknown",
    "side_effects",
    "no_challenge",
]

RefusalReasonV2 = Literal[
    RefusalReason,
    "free",  # its price is 0
    "unpayable",  # the token would refuse the transfer
    "extension_unknown",  # it requires an extension that we cannot fill in
    "guess_rejected",  # it charged for our guess and rejected it, and its listing is unchanged
    "share_spent",  # its domain or payee has drawn its share of the month's budget
    "price_changed",  # its live price is far above the one that the plan reckoned with
    "no_fee_payer",  # on Solana, it names nobody to pay the transaction's fee
    "own_fee_payer",  # or it names our wallet
    "no_token_account",  # its payee has no account for the token, and we pay no rent for one
]

FirstLane = Literal["template", "cohort", "slow"]
Lane = Literal[FirstLane, "doubt", "haste", "depth", "breadth"]
"""Which part of the budget plan a purchase was scheduled under."""

RequestSource = Literal[
    "template",
    "example",  # the seller's own, from its listing
    "sample",  # one that the seller signed
    "guess",  # no input, `{}`, or values that we made from a schema
]

BodyKind = Literal[
    "content",  # a stream counts by its data events, whether or not it had ended
    "empty",  # nothing, `{}`, `null`, or a stream with no data
    "error",  # it reports a failure and carries no result
    "not_json",  # it is whole, and JSON was promised
    "cut_off",  # it broke off, or the wait ended first
    "too_large",
    "unreadable",  # its encoding is one that we cannot read
]
ERROR_BODIES = frozenset({"error", "not_json"})

StatedReason = Literal[
    "wallet",  # our wallet is refused
    "funds",  # our wallet cannot cover the price
    "validity",  # the authorization's time is too short, or has run out
    "payment",  # anything else about the payment
]

WaitEnd = Literal[
    "seller",  # it finished its answer, or the connection failed
    "deadline",  # all the time that the seller asked for had passed, or ours if it named none
    "prober",  # we stopped before that
]

Ticket = Literal[
    "redeemed",  # it led to content, which the answer's status and body then describe
    "waiting",  # the work was unfinished when the wait ended
    "failed",  # it led to something other than content
    "unfollowed",  # it names no address on the seller's origin
]

Cause = Literal[
    "crash",  # the process ended before it recorded the answer
    "sleep",  # the machine was suspended
    "offline",  # no control URL answered
    "clock",  # ours was behind the chain's, so the authorization was born old
    "stall",  # the process was too busy to send or to read in time
    "empty_wallet",
    "balance_unknown",  # the chain could not show that the wallet had the funds
    "canceled",  # the wallet's owner canceled the nonce
    "shortened",  # we allowed less time than the seller asked for, and it ran out
    "limit",  # the answer's size or encoding is past what we read
    "excluded",  # a redirect led to a host that we do not contact
    "unexplained",  # the request failed in a way that is not known to be the seller's
]
"""Why a fault is ours. An answer or an expiry has one exactly when its `fault` is `prober`."""

OUTAGES: frozenset[Cause] = frozenset(
    {"crash", "sleep", "offline", "clock", "stall", "empty_wallet", "balance_unknown", "canceled"}
)
"""The causes that no seller can bring about. The others leave room for a cheat."""


class WalletEnrolled(Event, frozen=True, tag="wallet.enrolled"):
    """From this block on, every authorization that the wallet uses must be in the ledger."""

    address: Address
    network: Network
    block_number: Int

    @property
    def pays_with(self) -> Token:
        return BASE_TOKEN


class WalletEnrolledV2(WalletEnrolled, frozen=True, tag="wallet.enrolled.v2"):
    """For any token but USDC on Base."""

    token: Token

    @property
    def pays_with(self) -> Token:
        return self.token


class PlanAdopted(Event, frozen=True, tag="plan.adopted"):
    """The settings under which purchases are planned and refused from here on."""

    version: Int  # of the planner
    daily_budget: str  # in millionths of a dollar, as are the other amounts
    max_price: str
    cohort_per_seller: Int
    suffix_list: Digest  # the Public Suffix List that groups hosts into domains
    tokens: tuple[Token, ...] = (BASE_TOKEN,)  # one for each network that we buy on
    test_budget: str = "0"  # a day's, for the test networks among them


class BuyingPaused(Event, frozen=True, tag="buying.paused"):
    """No `payment.authorized` follows until buying is resumed."""


class BuyingResumed(Event, frozen=True, tag="buying.resumed"):
    pass


class PaymentRefused(EndpointEvent, frozen=True, tag="payment.refused"):
    observed_at: Int
    reason: RefusalReason
    detail: str = ""
    offer: Offer | None = None
    live: bool = False  # the seller was asked just then; otherwise the ledger said enough


class PaymentRefusedV2(PaymentRefused, frozen=True, tag="payment.refused.v2"):
    reason: RefusalReasonV2  # type: ignore[assignment]
    limit: str | None = None  # the cap, budget or share that stood in the way, in millionths


class PurchaseEvent(EndpointEvent, frozen=True):
    """A step of one purchase, which its nonce names."""

    nonce: PaymentId
    observed_at: Int


class PaymentAuthorized(PurchaseEvent, frozen=True, tag="payment.authorized"):
    """On disk before the signature leaves the process, and charged to the day of its `at`."""

    payer: Address
    offer: Offer
    valid_before: Int  # Unix seconds, as signed; with a `blockhash`, only how long we waited
    x402_version: Int
    shortened: bool = False  # we allowed less time than the seller asked for
    template: Int | None = None  # the seq of the template that made the request
    lane: FirstLane | None = None  # none where the operator named the URL
    block_number: Int | None = None  # the chain's head just before signing
    block_time: Int | None = None  # its Unix seconds

    @property
    def worth(self) -> int:
        """Its amount in millionths of a dollar."""
        return int(self.offer.amount)


class PaymentAuthorizedV2(
    PaymentAuthorized, frozen=True, kw_only=True, tag="payment.authorized.v2"
):
    lane: Lane | None = None  # type: ignore[assignment]
    source: RequestSource
    transfer_method: str  # such as `eip3009`. The scheme is the offer's.
    asked_s: Int | None = None  # the time that the seller asked for, if it named one
    listing: str | None = None  # the fingerprint of the listing in force
    input: Digest | None = None  # of that listing's method and example. A template has none.
    accepted_at: Int | None = None  # the seq of an earlier answer with content to the same guess
    challenge: Digest | None = None  # the live terms; private if the request held a secret
    decimals: Decimals = USDC_DECIMALS  # of its token
    blockhash: str | None = None  # on Solana, where a payment expires with its blockhash
    blockhash_slot: Int | None = None
    last_valid_height: Int | None = None  # the last block height that accepts it

    @property
    def worth(self) -> int:
        return worth(self.offer.amount, self.decimals)

    @property
    def declared(self) -> bool:
        """Whether the seller answers for this request, or has shown that it can."""
        return self.source != "guess" or self.accepted_at is not None


class PaymentAnswered(PurchaseEvent, frozen=True, tag="payment.answered"):
    status: Int | None = None  # after any redirects
    error: str | None = None  # why there was no whole answer
    fault: Fault | None = None
    latency_us: Int | None = None
    has_content: bool = False  # not empty, {} or null
    body: Digest | None = None  # private
    claimed_tx: str | None = None  # from the seller's receipt, which proves nothing


class PaymentAnsweredV2(PaymentAnswered, frozen=True, tag="payment.answered.v2"):
    """Its `has_content` is true exactly when `body_kind` is `content`."""

    body_kind: BodyKind | None = None  # none without a status
    stated: StatedReason | None = None  # why the seller says that it did not serve us
    ended_by: WaitEnd | None = None  # none after a crash
    ticket: Ticket | None = None  # only after a 202 with content or a `Location` to follow
    cause: Cause | None = None


class PaymentSettled(PurchaseEvent, frozen=True, tag="payment.settled"):
    tx_hash: str
    block_number: Int
    block_time: Int  # Unix seconds
    amount: str


class PaymentUsed(PurchaseEvent, frozen=True, tag="payment.used"):
    """A settlement whose transaction was not found: the nonce is used as of this block.

    If the transaction turns up, `payment.settled` follows, or `payment.expired` for a cancellation.
    """

    block_number: Int
    block_time: Int  # Unix seconds
    amount: str


class PaymentExpired(PurchaseEvent, frozen=True, tag="payment.expired"):
    """The chain passed the payment's expiry without it, so the amount is free again."""

    block_number: Int
    block_time: Int  # Unix seconds
    fault: Fault | None = None  # "prober" where our own wallet could not have paid
    canceled: bool = False  # the wallet's owner canceled the nonce on chain


class PaymentExpiredV2(PaymentExpired, frozen=True, tag="payment.expired.v2"):
    cause: Cause | None = None
