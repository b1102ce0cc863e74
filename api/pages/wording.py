"""Each code's one sentence for the buyer, and its one fix for the seller.

The pages and commands read them here, and `/api/v1/reasons` gives them to the MCP tools.
"""

from msgspec import Struct

from api.pages.formats import span
from projections.rules import decision, facts, quality, terms
from projections.rules.counterparties import payments

DUST = payments.DUST
NOTHING_TO_FIX = "The seller has nothing to fix."


class Said(Struct, frozen=True):
    meaning: str
    fix: str

    @property
    def fixable(self) -> bool:
        return self.fix != NOTHING_TO_FIX

    @property
    def text(self) -> str:
        """The sentence, followed by the fix where there is one."""
        return f"{self.meaning} Fix: {self.fix}" if self.fixable else self.meaning


def _blameless(meaning: str) -> Said:
    return Said(meaning, NOTHING_TO_FIX)


WINDOW = span(terms.WINDOW_MS)
_SAMPLE = "Put a working sample request in your catalog listing."
_SETTLE_LAST = "Settle only after the work has succeeded, and answer with its result."
_FACILITATOR = "Check your facilitator and your logs at the time of the purchase."
_AGES_OUT = f"Fix what the purchases show; each one stops counting after {WINDOW}."
_KEEP_TERMS = "Keep your terms steady until we have bought on them."
_APPEAL = "If the wallet is on the list by mistake, ask the operator."
_HISTORY = "Keep using the same wallet, so that its history grows."

L0_FAILS = {
    "dns": Said("The host name does not resolve.", "Publish an A or AAAA record for it."),
    "tls": Said(
        "The TLS handshake failed, or the certificate is untrusted, expired or for another name.",
        "Serve a current certificate for this host name, with its whole chain.",
    ),
    "timeout": Said(
        "No complete answer came before our deadline.",
        "Send the 402 before doing any slow work, and check that a firewall is not dropping us.",
    ),
    "network": Said(
        "The connection was refused, reset or cut short, or the answer was not HTTP.",
        "Check that the server is running and reachable from the public internet.",
    ),
    "redirect_limit": Said("It redirected too many times.", "List the final URL, or end the loop."),
    "no_402": Said(
        "An unpaid request got 404, 410 or a server error in place of a 402.",
        "Answer the listed method and path with a 402, or remove the listing.",
    ),
    "challenge_invalid": Said(
        "It answered 402, but with no well-formed offer.",
        "Give each offer a scheme, a network, an asset address, a payTo and an amount in atomic "
        "units.",
    ),
}
L0_UNVERIFIED = {
    "input_needed": Said("It wanted an input that we do not have before quoting a price.", _SAMPLE),
    "blocked": Said(
        "It turned our request away with 401 or 403.", "Let unpaid requests reach the 402."
    ),
    "rate_limited": Said("It answered 429.", "Allow a few unpaid requests a day."),
    "served_free": Said(
        "It answered without asking for payment.", "If it is for sale, put the paywall before it."
    ),
    "sign_in": Said(
        "Its 402 asks a wallet to sign in, and offers nothing for sale.",
        "If it is for sale, add an offer to accepts.",
    ),
    "method_unknown": Said("It refused the methods that we tried.", "List the method to use."),
    "unsafe_method": Said(
        "It is listed with PUT, PATCH or DELETE, which we do not send.",
        "If the call changes nothing, ask the operator for a template.",
    ),
    "path_template": Said("Its path has a placeholder with no sample value.", _SAMPLE),
    "other_protocol": Said(
        "Its 402 offers another payment protocol, and not x402.", "Add an x402 offer to the 402."
    ),
    "over_limit": Said(
        "Its answer was too large for us, or in an encoding that we cannot read.",
        "Keep the 402 small, and send it plain or as gzip, deflate, brotli or zstd.",
    ),
    "unsafe_target": Said(
        "Its URL or a redirect leads to an address that we never contact.",
        "List a public http or https URL.",
    ),
    "host_skipped": Said(
        "Its host kept timing out, so we skipped the rest of it in this sweep.",
        "Mend or delist the URLs on this host that time out.",
    ),
    "vantage_offline": _blameless("Our own connection was down, so we could not look."),
    "unexpected_status": Said(
        "It answered with a status that tells us nothing.", "Answer unpaid requests with a 402."
    ),
    "prober_error": _blameless("Our prober failed, so we could not look."),
}
L0_NOTES = {
    "price_drift": Said("Its price differs from the listed one.", "Update the listing."),
    "payto_drift": Said("Its payTo differs from the listed one.", "Update the listing."),
    "nonstandard": Said(
        "Its terms are in the other x402 version's place or spelling.",
        "Use the body for version 1, and the PAYMENT-REQUIRED header for version 2.",
    ),
    "terms_conflict": Said(
        "Its header and body, or two price fields, disagree, so we buy nothing.",
        "State the same terms everywhere.",
    ),
    "unpayable": Said(
        "Nobody can pay its terms as they are written.",
        "Correct the offer's signing domain, payTo or fee payer, whichever its probe names.",
    ),
    "wrong_domain": Said(
        "Its offer names a signing domain that is not the token's, so no signature can verify.",
        "Copy the token's own name() and version() into extra: for USDC on Base, "
        "they are “USD Coin” and “2”.",
    ),
    "refused_payee": Said(
        "Its payTo is the zero address or the token's own, and the token refuses to pay those.",
        "Put your own wallet's address in payTo.",
    ),
    "no_fee_payer": Said(
        "Its Solana offer names no fee payer, so no client can build the transaction.",
        "Put your facilitator's address in extra.feePayer.",
    ),
    "malformed_accepts": Said(
        "Its 402 has no list of offers under accepts.",
        "Send JSON whose accepts is a list of objects, in the body or, as base64, in the "
        "PAYMENT-REQUIRED header.",
    ),
    "malformed_scheme": Said(
        "An offer's scheme is missing or no name.", "Give one, such as exact."
    ),
    "malformed_network": Said(
        "An offer's network is missing or no name.", "Give one as text, such as eip155:8453."
    ),
    "malformed_asset": Said(
        "An offer's asset is no address on its network.",
        "Give the token's address, and not its symbol.",
    ),
    "malformed_payto": Said(
        "An offer's payTo is no address on its network.", "Give your wallet's whole address."
    ),
    "malformed_amount": Said(
        "An offer's amount is no whole number of atomic units.",
        "Give digits alone, such as 10000 for 0.01 USDC.",
    ),
}
L0 = {
    **L0_FAILS,
    **L0_UNVERIFIED,
    **L0_NOTES,
    "not_probed": _blameless("We have not probed it yet."),
}
REACHED_ELSEWHERE = "Another of our vantages has lately reached it, so this is not a finding."
AWAITING_RETRY = (
    f"It failed once. That is not a finding until it fails again, "
    f"at least {span(terms.CONFIRM_FAIL_AFTER_MS)} later."
)

OUTCOMES = {
    "delivered": _blameless("The money moved, and a 2xx answer with content came back."),
    "paid_undelivered": Said(
        "The money moved, and what came back was a failure, an error body or nothing.", _SETTLE_LAST
    ),
    "delivered_unsettled": Said(
        "An answer came back, but the payment was never settled.",
        "Check that your facilitator settles each payment that it verifies.",
    ),
    "unsettled": Said(
        "A valid payment was refused, or got a server error or no answer, and no money moved.",
        _FACILITATOR,
    ),
    "inconclusive": Said(
        "We cannot say that the seller was at fault, so the purchase is not counted.",
        "Read its cause, which says whether there is anything to fix.",
    ),
    "pending": _blameless("The chain has not yet shown whether the money moved."),
    "retracted": _blameless("A public correction took it out of the scores."),
}
CAUSES = {
    "our_outage": _blameless("Our own process, network, clock or wallet failed."),
    "shared_outage": _blameless(
        "It went unsettled in an outage that many unrelated sellers shared."
    ),
    "ticket": Said(
        "It promised an answer with a 202, and we never got that answer.",
        "Name an address on your own origin that gives the result within maxTimeoutSeconds.",
    ),
    "hung_up": Said(
        "We stopped waiting before the time that the seller asked for.",
        "Answer sooner, or start to stream the result.",
    ),
    "payer_refused": Said(
        "It refused our wallet, its funds, or a validity that we had shortened.",
        "Accept short authorizations, and check whom your facilitator screens out.",
    ),
    "guess_rejected": Said("It did not serve a request that we had to guess.", _SAMPLE),
    "not_acceptable": Said(
        "It charged us and answered 406.", "List the mimeType that you serve, and accept it."
    ),
    "unreadable": Said(
        "We could not read its answer, which may have been too large or oddly encoded.",
        "Send less, plain or as gzip, deflate, brotli or zstd.",
    ),
    "request_rejected": Said("It rejected our request, and did not charge for it.", _SAMPLE),
    "earlier_rules": _blameless("It was bought under earlier rules, which did not count it."),
}
"""Why a purchase is inconclusive."""
BODIES = {
    "content": _blameless("The answer had content."),
    "empty": Said("The answer was empty.", _SETTLE_LAST),
    "error": Said("The answer reported a failure, and carried no result.", _SETTLE_LAST),
    "not_json": Said(
        "The answer was promised as JSON, and was not JSON.",
        "Send a whole JSON document, or list the type that you do send.",
    ),
    "cut_off": Said("The answer broke off.", "Finish the answer within maxTimeoutSeconds."),
    "too_large": Said("The answer was larger than we read.", "List a sample that returns less."),
    "unreadable": Said(
        "The answer was in an encoding that we cannot read.",
        "Send it plain, or as gzip, deflate, brotli or zstd.",
    ),
}

REFUSALS = {
    "over_cap": Said(
        "Its price is above what we pay for one call.", "List a cheaper call that we can test."
    ),
    "budget_spent": _blameless("Our budget for the day was spent."),
    "share_spent": _blameless("Its domain or payee has had its share of our month's budget."),
    "price_changed": Said(
        "It asked over twice the price that we had planned for.", "List the price that you charge."
    ),
    "wallet_unfunded": _blameless("Our wallet was short of funds."),
    "unsupported_network": Said(
        "We do not buy on its network.", "Add an offer on a network that we buy on."
    ),
    "no_fee_payer": L0_NOTES["no_fee_payer"],
    "own_fee_payer": Said(
        "It names our wallet to pay the transaction's fee.",
        "Put your facilitator's address in extra.feePayer.",
    ),
    "no_token_account": Said(
        "Its payee has no account for the token, and we pay no rent for one.",
        "Create the payee's associated token account, as any first transfer to it does.",
    ),
    "unsupported_scheme": Said(
        "We pay only under the exact scheme, by one signed transfer.", "Add an offer of that kind."
    ),
    "domain_mismatch": Said(
        "Its offer's asset or signing domain is not that of USDC.", L0_NOTES["wrong_domain"].fix
    ),
    "terms_conflict": L0_NOTES["terms_conflict"],
    "payto_changed": L0_NOTES["payto_drift"],
    "payto_blocked": Said("Its payee is sanctioned, or on the operator's blacklist.", _APPEAL),
    "own_wallet": Said("It is paid to a wallet of ours.", "Put your own wallet in payTo."),
    "input_unknown": Said("We do not know what input to send.", _SAMPLE),
    "side_effects": Said(
        "The call seems to act, such as by sending or ordering something.",
        "If it only reads, say so in its description, or ask the operator for a template.",
    ),
    "no_challenge": Said(
        "It gave no valid challenge when we came to buy.", "Answer unpaid requests with a 402."
    ),
    "free": Said("Its price is 0, so there is no payment to test.", "Set a price above 0."),
    "unpayable": L0_NOTES["unpayable"],
    "extension_unknown": Said(
        "It requires an extension that we cannot fill in.", "Make that extension optional."
    ),
    "guess_rejected": Said(
        "It charged for a request that we guessed and then rejected it, so we send it no more.",
        _SAMPLE,
    ),
}

_SCHEMA = "Return what your listing declares, or correct the schema in it."
L2 = {
    "conform": _blameless("The latest answer fits what the seller declares."),
    "mismatch": Said("The latest answer does not fit what the seller declares.", _SCHEMA),
    "undeclared": Said(
        "The seller declares no output to check against.",
        "Put an output schema or example in your listing.",
    ),
    "not_checked": Said(
        "No answer could be checked.", "Deliver a whole answer, under a schema with no remote $ref."
    ),
}
OFF_REFERENCE = Said(
    "Some of its numbers were outside the tolerance of an independent reference.",
    "Check how fresh your source is, or dispute it if we read the wrong field.",
)

BLOCKS = {
    "payto_blocked": REFUSALS["payto_blocked"],
    "l0_fail": Said(
        "It repeatedly failed to answer with a valid payment challenge.",
        "Mend what its probes name; the next pass lifts this.",
    ),
    "tier_avoid": Said(f"Its composite score is below {quality.OK_FROM}.", _AGES_OUT),
    "paid_undelivered": Said(
        f"It kept our money {decision.UNDELIVERED_TO_BLOCK} times or more since it last delivered.",
        _SETTLE_LAST,
    ),
}
WARNS = {
    "unknown_endpoint": Said("The ledger has no such endpoint.", "List it in a public catalog."),
    "ambiguous_endpoint": Said(
        "The URL may mean several listings, or none of those on its path, so the worst stands.",
        "Give each service a path of its own, or list this query too.",
    ),
    "no_recent_l0_pass": Said(
        f"It has passed no probe within {span(decision.L0_FRESH_MS)}.",
        "Stay listed, and answer unpaid requests with a valid 402.",
    ),
    "unpayable": L0_NOTES["unpayable"],
    "no_recent_delivery": Said(
        f"No purchase of ours has settled within {WINDOW}.",
        "List a cheap sample request in USDC, on a network that we buy on.",
    ),
    "seller_delivers": Said(
        "We have not bought it, but this host's other endpoints deliver for the same payee.",
        "List a cheap sample request for this endpoint too, so that we can buy it.",
    ),
    "seller_keeps_money": Said(
        "We have not bought it, but this host kept our payments to the same payee, and never "
        "delivered.",
        _SETTLE_LAST,
    ),
    "payee_keeps_money": Said(
        "We have not bought it, but hosts that are tied to its payee kept our payments, and never "
        "delivered.",
        "Deliver on this host, or use a wallet that those hosts do not name.",
    ),
    "last_payment_undelivered": Said(
        "Our newest payment that moved money was not delivered.", _SETTLE_LAST
    ),
    "recent_attempts_undelivered": Said(
        "Our two newest attempts were not delivered, whether or not money moved.", _FACILITATOR
    ),
    "doubtful_payments": Said(
        "Over a tenth of our payments moved money and brought no answer that we could judge.",
        "Mend the cause that is shown beside each of those purchases.",
    ),
    "low_delivery_rate": Said(
        f"Under {decision.MIN_DELIVERED_PERCENT}% of our purchases were delivered.", _AGES_OUT
    ),
    "schema_mismatch": Said("Its latest answer did not fit its schema.", _SCHEMA),
    "wrong_value": Said(
        "Its latest value was outside the tolerance of an independent reference.", OFF_REFERENCE.fix
    ),
}
QUOTE_WARNS = {
    "payto_unseen": Said("No recent delivery was paid to the quote's payTo.", _KEEP_TERMS),
    "network_unseen": Said(
        "No recent delivery was paid on the quote's network.",
        "Offer it in your listing, so that we may buy there.",
    ),
    "asset_unseen": Said(
        "No recent delivery was paid in the quote's asset.", "Offer USDC too, in which we pay."
    ),
    "scheme_unseen": Said(
        "No recent delivery was paid under the quote's scheme or transfer method.",
        "Offer the exact scheme by EIP-3009 too, with which we pay.",
    ),
    "terms_unseen": Said("Each part of the quote has delivered, but never together.", _KEEP_TERMS),
    "amount_higher": Said("The quote is above the price of the latest delivery.", _KEEP_TERMS),
}
ALLOWS = {
    "l0_pass": _blameless(
        f"It gave a valid payment challenge within {span(decision.L0_FRESH_MS)}."
    ),
    "delivered": _blameless("Our latest settled purchase was delivered."),
    "quote_seen": _blameless("A recent delivery had the terms of this quote."),
}
DECISION = {**BLOCKS, **WARNS, **QUOTE_WARNS, **ALLOWS}
ADVICE = {"ALLOW": "No reason not to pay", "WARN": "Pay with care", "BLOCK": "Do not pay"}

WALLET_FLAGS = {
    "sanctioned": Said("It is on a sanctions list.", "Ask the list's publisher to remove it."),
    "operator_blacklist": Said("It is on the operator's blacklist.", _APPEAL),
    "wallet_mismatch": Said(
        "The wallet given is not the agent's registered one.",
        "Use the registered wallet, or register this one.",
    ),
    "burner_wallet": Said("The wallet is new and has hardly been used.", _HISTORY),
    "young_wallet": Said("The wallet is too young to be allowed yet.", _HISTORY),
    "drain_pattern": Said(
        "Most of what it held was moved out.",
        "List an endpoint that we can buy: a payee that delivers is only sweeping revenue.",
    ),
    "payers_share_funder": Said(
        "Some of its payers were funded by one wallet, and count as one.", _HISTORY
    ),
    "thin_evidence": Said("There is too little history to allow it.", _HISTORY),
    "delivers_to_us": _blameless("It has delivered what we paid it for."),
    "kept_payments": Said(
        "Some of our payments to it were not delivered, though anyone can name it in a listing.",
        "If the endpoint is yours, fix what its purchases show.",
    ),
    "keeps_payments": Said(
        "It kept our payments again and again, delivered none, and is tied to that host.",
        _AGES_OUT,
    ),
    "agent_not_registered": Said("The registry has no such agent.", "Register it in ERC-8004."),
    "shared_funder": Said("Its funder has funded many other wallets.", _HISTORY),
    "no_verified_payments": Said("It has made no payment that we could verify.", _HISTORY),
    "no_explorer": _blameless("This service has no explorer, so the wallet's history is unknown."),
    "signals_unavailable": _blameless(
        "We could not read the chain, so nothing is known of it now."
    ),
}


class Reasons(Struct, frozen=True):
    """Every code with its sentences, by the kind of answer that gives it. It is not signed."""

    decision: dict[str, Said]
    l0: dict[str, Said]
    outcome: dict[str, Said]
    cause: dict[str, Said]
    body: dict[str, Said]
    refusal: dict[str, Said]
    l2: dict[str, Said]
    wallet: dict[str, Said]


REASONS = Reasons(DECISION, L0, OUTCOMES, CAUSES, BODIES, REFUSALS, L2, WALLET_FLAGS)

PROBES = "endpoint.probed"
PURCHASES = "payment.authorized"
COUNTED_OUTCOMES = ",".join(sorted(facts.COUNTED))
CHANGES_OF_LISTING = ("endpoint.listed", "endpoint.relisted", "endpoint.delisted")
OPERATOR_ACTS = (
    "override.added",
    "override.removed",
    "sanctions.changed",
    "host.excluded",
    "host.included",
    "blob.redacted",
    "template.added",
    "template.retired",
    "dispute.answered",
    "correction.issued",
    "outcome.confirmed",
    "buying.paused",
    "buying.resumed",
    "wallet.enrolled",
    "payment.admitted",
    "admission.opened",
    "admission.closed",
    "rules.adopted",
    "clock.confirmed",
    "vantage.enrolled",
    "vantage.revoked",
    "key.rotated",
    "key.retired",
)

# What a correction can change, as the pages name it. Any other name is a plain word already.
CHANGED_RATES = {
    "settlement": "Settlement rate",
    "schema": "Fits the schema",
    "groundTruth": "Matches a reference",
    "llm": "Opinion",
    "allowAdverseRate": "ALLOW, then failed",
    "blockFalsePositiveRate": "BLOCK, yet delivered",
}
CHANGED_VALUES = {
    "composite": "Score",
    "factsOnly": "Score on facts only",
    "attempts": "Counted purchases",
    "l0": "L0 verdict",
    "l2": "L2 verdict",
    "dataDepth": "Depth of evidence",
    "resolvedDecisions": "Graded decisions",
}

_PAGE_TERMS = {
    "allowAdverseRate": "“ALLOW, then bad”",
    "blockFalsePositiveRate": "“BLOCK, yet good”",
    "run from 0 to 1 and ": "",
    "is null until": "is a dash until",
    "Null means": "A dash means",
    "detectedOnly": "“Leaving out customers' reports”",
    "unconfirmedReports": "“By unconfirmed reports alone”",
    "operatorBenchmark": "The benchmark",
    "Its detectionRate": "Its rate for bad wallets",
    "its falsePositiveRate": "its rate for good ones",
    "strictDetectionRate": "“Bad, given BLOCK”",
    "strictFalsePositiveRate": "“Good, given BLOCK or WARN”",
    "caughtByListAlone": "“Caught by a list alone”",
    "endpointDecisions": "This section",
}


def in_page_terms(caveat: str) -> str:
    """A caveat of `/api/v1/accuracy`, with the page's labels in place of the JSON's names."""
    for name, label in _PAGE_TERMS.items():
        caveat = caveat.replace(name, label)
    return caveat
