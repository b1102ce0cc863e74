"""What the audit knows of every field of every event. Run this module to print the manual's table.

A row gives fields of a type, in all its shapes, and what they rest on. `a.b` is a part of `a`.
"""

from typing import Literal, NamedTuple


class Basis(NamedTuple):
    kind: Literal["recomputed", "outside", "word"]
    how: str = ""  # for the operator's word, the limits that it must keep to, if it has any
    check: str = ""  # the code that does it, in this package


WORD = Basis("word")
TIME = Basis("word", "not after its entry", "times.Times")
PROMPT = Basis("word", "within 15 minutes of its entry", "times.Times")
STEP = Basis("recomputed", "from its authorization", "purchases.Purchases")
PAYMENT = Basis("outside", "on its chain", "payments.PaymentAudit")
ON_CHAIN = Basis("outside", "on Base", "chain_facts.check_stated")
KEYS = Basis("recomputed", "signed by the keys before it", "checkpoints.follow_keys")
SEAL = Basis("recomputed", "from the day's entries and proofs", "seals.Seals")
TEMPLATE = Basis("recomputed", "a template of that endpoint", "purchases.Purchases")
CORRECTION = Basis("recomputed", "by replaying the correction", "corrections.Corrections")
VERDICT = Basis("recomputed", "from the verdict that it names", "derived.SingleEntries")
SIGNED = Basis("recomputed", "from the signed statement", "statements.Statements")
DISPUTE = Basis("recomputed", "a dispute, and its later entries", "statements.Statements")
BATCH = Basis("recomputed", "signed by the vantage", "derived.VantageSignatures")
EXCUSE = Basis("word", "possible for the status, error and times", "excuses.check_answer")

_LISTING = {
    "url listing.offers listing.method listing.name listing.description listing.route_template"
    " raw calls_30d": Basis("recomputed", "from the raw listing", "sightings.Listings"),
    "observed_at": TIME,
    "source listing.fingerprint listing.example": WORD,
}
_ANCHOR = {"day proof": SEAL, "calendar": WORD}
_FATE = {"url nonce": STEP, "observed_at": TIME}

FIELDS: dict[str, dict[str, Basis]] = {
    # The ledger itself
    "ledger.created": {
        "origin log_key": Basis("outside", "against `--key`", "checkpoints.SignedHead"),
        "format scorecard_key sandbox": WORD,
    },
    "rules.adopted": {"version": Basis("word", "never an earlier one", "derived.SingleEntries")},
    "key.rotated": {"purpose old_key new_key old_signature new_signature": KEYS},
    "key.retired": {"purpose old_key new_key new_signature": KEYS},
    "day.sealed": {"day size root counts checkpoint": SEAL},
    "anchor.submitted": _ANCHOR,
    "anchor.confirmed": {"block_height": SEAL, **_ANCHOR},
    "anchor.verified": {
        "day calendar block_height block_hash block_time": Basis(
            "recomputed", "from the header and the proof", "derived.SingleEntries"
        ),
        "header": Basis("outside", "in Bitcoin", "seals.check_blocks"),
    },
    "blob.redacted": {"digest reason": WORD},
    # Catalogs and probes
    "endpoint.listed": _LISTING,
    "endpoint.changed": _LISTING,
    "endpoint.relisted": _LISTING,
    "endpoint.missed": {
        "url source": Basis("word", "that source had listed it", "sightings.Listings"),
        "observed_at": PROMPT,
    },
    "endpoint.delisted": {
        "url": Basis("recomputed", "from every source's misses", "sightings.Listings"),
        "observed_at": PROMPT,
    },
    "catalog.synced": {
        "observed_at": TIME,
        "source complete seen listed changed relisted missed delisted skipped skipped_sample"
        " problem": WORD,
    },
    "endpoint.probed": {
        "l0.verdict l0.reason l0.fault l0.notes l0.status l0.x402_version l0.offers l0.body_offers"
        " l0.response": Basis(
            "recomputed", "from the 402 that it kept, if any, and the listing", "sightings.Probes"
        ),
        "samples": Basis("word", "each fault fits its status or error", "sightings.Probes"),
        "vantage": Basis("word", "an enrolled one signs its own", "derived.VantageSignatures"),
        "observed_at": TIME,
        "url l0.method": WORD,
    },
    "host.excluded": {"host reason": WORD},
    "host.included": {"host reason": WORD},
    "vantage.enrolled": {"vantage public_key": WORD},
    "vantage.revoked": {"vantage reason": WORD},
    "vantage.reported": {"vantage probes digest signature": BATCH},
    # Our purchases
    "wallet.enrolled": {"address network block_number token": PAYMENT},
    "plan.adopted": {
        "version daily_budget max_price cohort_per_seller suffix_list tokens test_budget": WORD
    },
    "template.added": {"url spec": WORD},
    "template.retired": {"url template": TEMPLATE},
    "payment.refused": {
        "reason limit": Basis(
            "recomputed",
            "from the offer, the plan and the lists, [where they decide](#refusals)",
            "refusals.Refusals",
        ),
        "url offer": Basis("word", "listed or probed, unless it is live", "refusals.Refusals"),
        "observed_at": TIME,
        "detail live": WORD,
    },
    "payment.authorized": {
        "url offer asked_s shortened challenge": Basis(
            "recomputed", "from the challenge that it kept", "purchases.Purchases"
        ),
        "source accepted_at": Basis(
            "recomputed", "from its listing and earlier answers", "purchases.Purchases"
        ),
        "template": TEMPLATE,
        "nonce payer valid_before block_number block_time blockhash blockhash_slot"
        " last_valid_height": PAYMENT,
        "decimals": Basis("recomputed", "from its wallet's enrolment", "purchases.Purchases"),
        "observed_at": PROMPT,
        "x402_version lane transfer_method listing input": WORD,
    },
    "payment.answered": {
        **_FATE,
        "fault has_content": Basis("recomputed", "from its other fields", "excuses.check_answer"),
        "cause error body_kind stated ended_by ticket": EXCUSE,
        "status latency_us body claimed_tx": WORD,
    },
    "payment.settled": {**_FATE, "amount": STEP, "tx_hash block_number block_time": PAYMENT},
    "payment.used": {**_FATE, "amount": STEP, "block_number block_time": PAYMENT},
    "payment.expired": {
        **_FATE,
        "fault": Basis("recomputed", "from its cause", "excuses.check_expiry"),
        "cause canceled block_number block_time": PAYMENT._replace(
            how="on its chain, but for the cause `balance_unknown`"
        ),
    },
    "purchase.evaluated": {
        **_FATE,
        "template ground_truth.reference ground_truth.tolerance_ppm": TEMPLATE,
        "ground_truth.score_ppm": Basis("recomputed", "from its values", "purchases.Purchases"),
        "correction": CORRECTION,
        "declared by_template opinion ground_truth.value ground_truth.reference_value": Basis(
            "word", "made once, and only of a response that was served", "purchases.Purchases"
        ),
        "declaration body content_type": WORD,
    },
    "outage.found": {
        "url nonce observed_at outage": Basis(
            "recomputed", "from the payments before it", "derived.SingleEntries"
        )
    },
    "payment.admitted": {
        "payer nonce pay_to amount tx_hash block_number block_time token": PAYMENT
    },
    "admission.opened": {"from_block from_time network": WORD},
    "admission.closed": {"block_number network": WORD},
    # Other people's payments and wallets
    "payment.attested": {"network tx_hash payer pay_to amount block_number block_time": ON_CHAIN},
    "payment.routed": {
        "payer offer nonce tx_hash block_number block_time": ON_CHAIN,
        "route_id url decided_size decided_at rules_version": WORD,
    },
    "score.sold": {
        "payer nonce pay_to network asset amount tx_hash": ON_CHAIN._replace(
            how="on Base; one that was never paid is only counted"
        )
    },
    "wallet.observed": {
        "history.movements history.first_seen balance registration feedback sent": ON_CHAIN,
        "observed_at": TIME,
        "subject unread history.other_transactions fundings funded_alike no_explorer funders": WORD,
    },
    "verdict.issued": {
        "subject wallet score recommendation reasons owner degraded unread score_without_lists"
        " depth health payments drain identity reputation kept screened": Basis(
            "recomputed", "from its observation and the entries before", "derived.SingleEntries"
        )
    },
    "sanctions.changed": {"list file_digest added removed published": WORD},
    "override.added": {"wallet reason": WORD},
    "override.removed": {"wallet reason": WORD},
    # Our own record
    "outcome.reported": {"verdict": VERDICT, "outcome reporter notes": WORD},
    "outcome.confirmed": {"verdict report": VERDICT, "reason withdrawn": WORD},
    "outcome.detected": {"verdict outcome": VERDICT, "observed_at": TIME, "seen": WORD},
    "benchmark.labelled": {"address label category": WORD},
    "benchmark.scored": {"address kind verdict": VERDICT, "caused": WORD},
    "claim.accepted": {"wallet issued statement agent host": SIGNED},
    "sample.signed": {"wallet issued statement url method example": SIGNED},
    "dispute.opened": {"wallet issued statement endpoint agent": SIGNED},
    "dispute.measured": {"dispute measurements": DISPUTE},
    "dispute.answered": {"dispute": DISPUTE, "finding answer": WORD},
    "correction.issued": {
        "correction action events endpoints endpoints_changed": CORRECTION,
        "scope ledger_size as_of": Basis(
            "word", "its host or URL holds, and the rest is not in the future", CORRECTION.check
        ),
        "reason": WORD,
    },
    "correction.itemized": {"correction action endpoints more": CORRECTION},
    "correction.concluded": {"correction payees accuracy more": CORRECTION},
    "evidence.retracted": {
        "url correction": CORRECTION,
        "probes purchases evaluations": Basis("word", "listed in its correction", CORRECTION.check),
    },
}


def as_markdown() -> str:
    lines = ["| Event | Recomputed | Checked outside | The operator's word |", "|---|---|---|---|"]
    for name, rows in FIELDS.items():
        cells: dict[str, list[str]] = {"recomputed": [], "outside": [], "word": []}
        for fields, basis in rows.items():
            named = ", ".join(f"`{field}`" for field in fields.split())
            cells[basis.kind].append(f"{named}: {basis.how}" if basis.how else named)
        lines.append(f"| `{name}` | {' | '.join('<br>'.join(cell) for cell in cells.values())} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_markdown())
