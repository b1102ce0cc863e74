"""L1, tiers and the decision under version 2: each rule against a cheat and an honest seller."""

from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import structs

from ledger.days import DAY_MS, HOUR_MS
from ledger.entries import Entry
from ledger.events.corrections import EvidenceRetracted
from ledger.events.payments import OUTAGES, PaymentUsed
from projections.answers.decisions import decisions_graded
from projections.answers.purchases import l1_answer
from projections.folds.buying import tally
from projections.folds.endpoints import Endpoint
from projections.rules.versions import V1, V2
from tests.api.clients import api_client
from tests.deployments import OFFER, listed, probed
from tests.projections.histories import (
    CRASH,
    GOOD,
    KEPT,
    NOW,
    REJECTED_GUESS,
    TICKET,
    UNSETTLED,
    URL,
    Try,
    after,
    decided,
    folded,
    said,
    spread,
)
from tests.purchases import bought

SEPOLIA = structs.replace(OFFER, network="eip155:84532")
POLYGON = structs.replace(OFFER, network="eip155:137")
WRONG, RIGHT = Try(truth_ppm=0), Try(truth_ppm=1_000_000)

# An inconclusive purchase is named by its cause.
TABLE = [
    (Try(paid=None), "pending"),
    (Try(0), "our_outage"),
    (CRASH, "our_outage"),
    (Try(402, paid=False, expiry_cause="empty_wallet"), "our_outage"),
    (Try(500, cause="stall", paid=False), "our_outage"),
    (Try(500, cause="stall"), "paid_undelivered"),
    (TICKET, "ticket"),
    (Try(202, ticket="unfollowed", paid=False), "ticket"),
    (Try(202, "empty"), "paid_undelivered"),
    (Try(ticket="redeemed"), "delivered"),
    (Try(None, cause="shortened", shortened=True), "hung_up"),
    (Try(500, paid=False, expiry_cause="shortened", shortened=True), "hung_up"),
    (Try(None), "paid_undelivered"),
    (Try(402, paid=False, stated="wallet"), "payer_refused"),
    (Try(400, paid=False, stated="funds"), "payer_refused"),
    (Try(402, paid=False, stated="validity", shortened=True), "payer_refused"),
    (Try(402, paid=False, stated="validity"), "unsettled"),
    (Try(402, stated="wallet"), "paid_undelivered"),
    (Try(402, paid=False, guess=True), "unsettled"),
    (Try(400, paid=False, stated="payment", guess=True), "unsettled"),
    (Try(500, paid=False, guess=True), "guess_rejected"),
    (Try(200, "error", paid=False, guess=True), "guess_rejected"),
    *((Try(status, guess=True), "guess_rejected") for status in (400, 404, 405, 415, 422)),
    (Try(200, "error", guess=True), "guess_rejected"),
    (Try(200, "not_json", guess=True), "guess_rejected"),
    (Try(500, "error", guess=True), "paid_undelivered"),
    (Try(403, guess=True), "paid_undelivered"),
    (Try(200, "empty", guess=True), "paid_undelivered"),
    (Try(guess=True), "delivered"),
    (Try(422), "paid_undelivered"),
    (Try(406), "not_acceptable"),
    (Try(200, "too_large", cause="limit"), "unreadable"),
    (Try(200, "unreadable", cause="limit"), "unreadable"),
    (Try(None, cause="unexplained"), "unreadable"),
    (Try(500, "unreadable", cause="limit"), "paid_undelivered"),
    *((Try(200, kind), "paid_undelivered") for kind in ("error", "not_json", "cut_off", "empty")),
    (Try(paid=False), "delivered_unsettled"),
    (Try(503, paid=False), "unsettled"),
    (Try(None, paid=False), "unsettled"),
    (Try(400, paid=False), "request_rejected"),
]


@pytest.mark.parametrize(("one", "expected"), TABLE)
def test_the_first_row_that_fits_decides(one, expected):
    [purchase] = after(one).purchases
    assert (purchase.cause or purchase.outcome) == expected
    assert (purchase.outcome == "inconclusive") == bool(purchase.cause)
    assert purchase.in_doubt == bool(one.paid and purchase.cause not in (None, "our_outage"))


def test_a_purchase_from_before_the_adoption_keeps_its_outcome_and_is_never_doubtful():
    earlier = [*bought(URL, NOW, 202), *bought(URL, NOW, 406), *bought(URL, NOW, 200)]
    old = folded(earlier, Endpoint(V1))
    adopted = Endpoint.of(V2, old.listings, old.probing, old.buying)
    endpoint = folded([*bought(URL, NOW, 202), *bought(URL, NOW, 406)], adopted, len(earlier))
    assert [(p.outcome, p.in_doubt) for p in endpoint.purchases] == [
        ("inconclusive", False),
        ("paid_undelivered", False),
        ("delivered", False),
        ("paid_undelivered", False),
        ("inconclusive", True),
    ]


def test_a_backdated_purchase_stays_in_the_window_of_its_entry():
    def attempts(rules):
        endpoint = Endpoint(rules)
        for seq, event in enumerate(KEPT.events(URL, NOW - 40 * DAY_MS)):
            endpoint = endpoint.after(Entry(seq, NOW, "0" * 64, event))
        return endpoint.quality(NOW).attempts

    assert (attempts(V1), attempts(V2)) == (0, 1)


@pytest.mark.parametrize(
    ("tries", "expected"),
    [
        # The newest payment that moved money.
        ([*[GOOD] * 20, TICKET], "WARN last_payment_undelivered"),
        ([*[GOOD] * 20, Try(200, "too_large", cause="limit")], "WARN last_payment_undelivered"),
        ([*[GOOD] * 20, TICKET, CRASH], "WARN last_payment_undelivered"),
        ([GOOD, CRASH, CRASH, Try(0), Try(paid=None)], "ALLOW"),
        # Over a tenth are doubtful.
        ([TICKET, *[GOOD] * 8], "WARN doubtful_payments"),
        ([TICKET, *[GOOD] * 9], "ALLOW"),
        ([TICKET, CRASH, CRASH, *[GOOD] * 8], "WARN doubtful_payments"),
        ([TICKET, TICKET, KEPT, *[GOOD] * 17], "WARN doubtful_payments"),
        ([REJECTED_GUESS, REJECTED_GUESS, GOOD], "ALLOW"),
        ([REJECTED_GUESS, Try(guess=True)], "WARN doubtful_payments"),
        ([GOOD, REJECTED_GUESS, Try(guess=True)], "WARN doubtful_payments"),
        # The two newest attempts.
        ([*[GOOD] * 20, UNSETTLED, UNSETTLED], "WARN recent_attempts_undelivered"),
        ([GOOD, *[Try(402, paid=False, stated="wallet")] * 2], "WARN recent_attempts_undelivered"),
        ([*[GOOD] * 20, UNSETTLED, CRASH, UNSETTLED], "WARN recent_attempts_undelivered"),
        ([*[GOOD] * 20, UNSETTLED, GOOD, UNSETTLED], "ALLOW"),
        ([*[GOOD] * 20, UNSETTLED, CRASH], "ALLOW"),
        # A wrong value, which neither a reference that is down nor a failure hides.
        ([WRONG] * 3, "WARN wrong_value"),
        ([RIGHT, Try(truth_ppm=999_000)], "WARN wrong_value"),
        ([WRONG, GOOD], "WARN wrong_value"),
        ([WRONG, RIGHT], "ALLOW"),
        # An empty 202 is money kept.
        ([*[GOOD] * 20, *[Try(202, "empty")] * 2], "BLOCK paid_undelivered"),
        ([KEPT, TICKET, KEPT], "BLOCK paid_undelivered"),
    ],
)
def test_the_decision(tries, expected):
    assert said(*tries) == expected


@pytest.mark.parametrize(
    ("tries", "tier"),
    [
        ([TICKET, GOOD, GOOD] * 10, "unrated"),
        ([Try(202, "empty"), GOOD, GOOD] * 10, "ok"),
        ([*[TICKET] * 3, *[GOOD] * 27], "gold"),
        ([*[TICKET] * 3, *[GOOD] * 26], "unrated"),
        ([*[CRASH] * 10, *[GOOD] * 20], "gold"),
        ([*[TICKET] * 10, *[KEPT] * 20], "avoid"),
    ],
)
def test_doubt_withholds_a_good_tier_and_hides_no_bad_one(tries, tier):
    scores = after(*tries).quality(NOW)
    assert (scores.tier, scores.composite_tenths is None) == (tier, tier == "unrated")


def test_every_payment_that_moved_money_is_shown():
    untraced = Try(paid=None).events(URL, NOW)
    used = PaymentUsed(URL, untraced[0].nonce, NOW, 1, 1, OFFER.amount)
    endpoint = folded([*spread([TICKET, CRASH, UNSETTLED, KEPT]), *untraced, used])
    shown = l1_answer(endpoint.purchases, endpoint.quality(NOW), NOW)
    assert [(p.cause, p.doubtful, bool(p.tx_hash)) for p in shown.transactions] == [
        ("ticket", True, True),
        ("our_outage", False, True),
        (None, False, True),
        (None, False, False),
    ]
    assert (shown.paid, shown.doubtful, shown.attempts) == (4, 1, 3)


def test_unpayable_terms_are_warn_until_they_are_put_right():
    good = probed(URL, NOW)
    bad = structs.replace(good, l0=structs.replace(good.l0, notes=("unpayable",)))
    unverified = probed(URL, NOW, verdict="unverified", reason="rate_limited")
    assert decided(folded([*spread([GOOD]), good, bad, unverified])).reasons == ["unpayable"]
    assert decided(folded([*spread([GOOD]), bad, good])).recommendation == "ALLOW"


def test_a_test_network_counts_only_for_quotes_on_it():
    played, lost = Try(offer=SEPOLIA), replace(KEPT, offer=SEPOLIA)
    assert after(*[played] * 25).quality(NOW).tier == "unrated"
    assert said(*[played] * 25) == "WARN no_recent_delivery"
    assert said(played, network=SEPOLIA.network) == "ALLOW"
    assert said(KEPT, played, KEPT, played) == "BLOCK paid_undelivered"
    assert said(GOOD, lost, lost) == said(GOOD, lost, lost, network=OFFER.network) == "ALLOW"
    assert said(GOOD, lost, lost, network=SEPOLIA.network) == "BLOCK paid_undelivered"
    assert said(GOOD, network=SEPOLIA.network) == "WARN network_unseen"


def test_deliveries_on_one_network_make_up_for_nothing_on_another():
    there, lost = Try(offer=POLYGON), replace(KEPT, offer=POLYGON)
    on_base, on_polygon = ({"network": offer.network} for offer in (OFFER, POLYGON))
    washed = [GOOD] * 30
    assert said(there, *washed, **on_polygon) == "ALLOW"
    assert said(there, lost, lost, *washed, **on_polygon) == "BLOCK paid_undelivered"
    assert said(there, lost, *washed, **on_base) == "ALLOW"
    assert "last_payment_undelivered" in said(there, lost, *washed, **on_polygon)
    assert said(*washed, lost, lost, **on_base) == "BLOCK paid_undelivered"
    played = Try(offer=SEPOLIA)
    assert said(KEPT, KEPT, played, network=SEPOLIA.network) == "BLOCK paid_undelivered"


def test_an_amount_is_compared_in_its_own_tokens_units():
    tries = GOOD, Try(offer=structs.replace(POLYGON, amount=str(10**15)))
    assert said(*tries, amount=10**15, network=POLYGON.network) == "ALLOW"
    for network in (OFFER.network, None):
        assert said(*tries, amount=10**9, network=network) == "WARN amount_higher"


def test_a_purchase_on_a_test_network_grades_no_decision():
    assert len(after(GOOD, Try(offer=SEPOLIA)).grades) == 1


async def test_a_scheme_is_judged_and_signed_only_when_given(deployment, clock):
    await deployment.ledger.append(listed(URL), *GOOD.events(URL, clock()), probed(URL, clock()))
    async with api_client(deployment) as client:

        async def asked(**quote):
            return (await client.get("/api/v1/decision", params={"url": URL, **quote})).json()

        assert "scheme" not in (await asked())["signed_payload"]
        seen = await asked(scheme="Exact", transferMethod="EIP-3009")
        assert (seen["recommendation"], seen["checked"]) == ("ALLOW", ["scheme", "transferMethod"])
        assert '"scheme":"Exact","transferMethod":"EIP-3009"}' in seen["signed_payload"]
        for quote in ({"scheme": "upto"}, {"scheme": "exact", "transferMethod": "permit2"}):
            assert (await asked(**quote))["reasons"] == ["scheme_unseen"]


def test_a_mismatch_or_a_wrong_value_fails_the_decision_before_it():
    tries = [GOOD, *[GOOD] * 8, WRONG, RIGHT, Try(l2="mismatch"), GOOD, KEPT]
    events = [probed(URL, NOW - DAY_MS), *spread(tries, apart_ms=HOUR_MS)]
    endpoint = folded(events)

    def graded(one):
        return decisions_graded([tally(one.grades, NOW)])

    allowed = graded(endpoint).by_recommendation["ALLOW"]
    assert (allowed.resolved, allowed.failed) == (11, 3)
    assert (allowed.undelivered, allowed.mismatched, allowed.wrong_value) == (1, 1, 1)
    old = Endpoint.of(V1, endpoint.listings, endpoint.probing, endpoint.buying)
    assert graded(old).by_recommendation["ALLOW"].failed == 1

    nonces = [purchase.nonce for purchase in endpoint.purchases]
    retraction = EvidenceRetracted(URL, "1", purchases=(nonces[-1],), evaluations=(nonces[9],))
    flattered = graded(folded([retraction], endpoint, len(events)))
    assert flattered.allow_adverse_rate == 0.1
    assert flattered.allow_adverse_rate_with_retracted == graded(endpoint).allow_adverse_rate > 0.27
    assert flattered.by_recommendation["ALLOW"].retracted == 2


_RANK = {"BLOCK": 0, "WARN": 1, "ALLOW": 2}
_ENDED = [(one, ending) for one, ending in TABLE if one.paid is not None]
_LOST = [one for one, ending in _ENDED if one.paid and ending != "delivered"]
_OUR_OUTAGES = [
    Try(0),
    *(Try(None, paid=paid, cause=cause) for cause in sorted(OUTAGES) for paid in (True, False)),
    *(Try(402, paid=False, expiry_cause=cause) for cause in sorted(OUTAGES)),
]
_ANY = st.sampled_from([WRONG, RIGHT, Try(l2="mismatch"), *(one for one, _ in _ENDED)])
# Mostly deliveries, so that many histories lie near the edge of ALLOW.
_HISTORIES = st.lists(st.tuples(_ANY, st.integers(0, 12)), max_size=4).map(
    lambda runs: [one for odd, good in runs for one in (odd, *[GOOD] * good)]
)


def _ranks(history, extra, place):
    without = decided(after(*history))
    events = spread(history)
    steps = [n for n, event in enumerate(events) if hasattr(event, "payer")]
    cut = [*steps, len(events)][place % (len(steps) + 1)]
    at = events[cut].observed_at if cut < len(events) else NOW
    more = folded([*events[:cut], *extra.events(URL, at), *events[cut:], probed(URL, NOW)])
    return _RANK[without.recommendation], _RANK[decided(more).recommendation]


@settings(max_examples=150)
@given(_HISTORIES, st.sampled_from(_LOST), st.integers(-1, 50))
@example([TICKET, TICKET, *[GOOD] * 17], KEPT, 0)  # one more payment would dilute the doubt
@example([TICKET, *[GOOD] * 8], CRASH, -1)
def test_a_payment_that_moved_money_and_was_not_delivered_never_improves_a_decision(
    history, lost, place
):
    without, with_it = _ranks(history, lost, place)
    assert with_it <= without


@settings(max_examples=150)
@given(_HISTORIES, st.sampled_from(_OUR_OUTAGES), st.integers(-1, 50))
def test_an_outage_of_ours_never_worsens_a_decision(history, outage, place):
    without, with_it = _ranks(history, outage, place)
    assert with_it == without


@given(_HISTORIES, st.booleans(), st.integers(0, 35 * DAY_MS))
def test_ageing_changes_nothing_before_a_standing_says_so(history, tested, later_ms):
    endpoint = after(*[Try(offer=SEPOLIA)] * tested, *history)

    def standing(at):
        return endpoint.standing(endpoint.quality(at), at)

    first = standing(NOW + later_ms)
    assert first.until > NOW + later_ms
    assert standing(min(first.until, NOW + 100 * DAY_MS) - 1) == first
