"""One thing that is wrong, as one probe, listing or purchase shows it."""

import json
from typing import Literal, NamedTuple

from api.pages.wording import L0, L2, REFUSALS, Said
from ledger.text import clean

MAX_QUOTED_CHARS = 100
ADVICE = frozenset(
    {"nonstandard", "price_drift", "payto_drift", "head_failed", "no_sample", "unusable_schema"}
)
"""The codes that stop no purchase and fail none."""

DIAGNOSES = {
    "empty_amount": Said("An offer states no price.", L0["malformed_amount"].fix),
    "amount_in_dollars": Said(
        "An offer's price is written in dollars, and no client guesses units.",
        "Give it in the token's smallest unit, of which a million make 1 USDC.",
    ),
    "empty_payto": Said("An offer names nobody to pay.", "Put your wallet's address in payTo."),
    "other_token": Said(
        "Its offer is not paid by a transfer of USDC itself.",
        "Add an exact offer in USDC, signed under that token's own domain.",
    ),
    "other_version": Said("It speaks an x402 version that we do not.", "Serve version 1 or 2."),
    "head_failed": Said(
        "It failed a request that only tests whether it is up, which lowers its liveness.",
        "Answer HEAD with 402 or 405.",
    ),
    "no_sample": Said(
        "It requires input and gives no example, so we buy with values that we made up.",
        "Declare an example in your listing, or sign a sample request.",
    ),
    "input_unknown": Said(
        REFUSALS["input_unknown"].meaning,
        f"{REFUSALS['input_unknown'].fix} You can also sign a sample request.",
    ),
    "error_status": Said(
        "It answered a paid request with a failure status.",
        "Look in your logs for that request, and make the listed example succeed.",
    ),
    "payment_declined": Said(
        "It declined the payment.",
        "Check that your facilitator is up, and verifies the same terms that your 402 states.",
    ),
    "unfunded": Said(
        "It said that the paying wallet lacks the funds.",
        "If that wallet does hold the price, check which network your facilitator reads.",
    ),
    "no_answer": Said(
        "It gave no answer to a paid request.",
        "Answer within maxTimeoutSeconds, and redirect only to what a client can fetch.",
    ),
    "kept_payment": Said(
        "It took the payment for a call that failed.",
        "Settle only after the work has succeeded, and answer with its result.",
    ),
    "mismatch": Said("An answer did not fit what the seller declares.", L2["mismatch"].fix),
    "template_mismatch": Said(
        "An answer did not fit the operator's template, which stands in for a declared output.",
        "Declare your output in your listing, or dispute it if the template is wrong.",
    ),
}
"""The sentences for what a reason code alone does not tell apart."""

Stage = Literal["probe", "terms", "listing", "refusal", "answer", "settlement", "shape", "value"]
"""Where a flaw shows. Only a later look that got as far can show that it has stopped."""


class Flaw(NamedTuple):
    stage: Stage
    code: str
    said: Said
    field: str
    found: str
    expected: str


class Look(NamedTuple):
    """One piece of evidence: the stages that it reached, and the flaws that it showed there."""

    seq: int | None
    at: int
    stages: set[Stage]
    flaws: list[Flaw]


def quoted(value: object) -> str:
    """A seller's value as JSON, short and on one line."""
    if value is None:
        return "nothing"
    text = json.dumps(value, ensure_ascii=False)
    return clean(text, MAX_QUOTED_CHARS) + "…" * (len(text) > MAX_QUOTED_CHARS)
