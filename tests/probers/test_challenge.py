import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probers.challenge import CHALLENGE_HEADER, parse_challenge
from sandbox.terms import Terms, challenge_header

TERMS = Terms("https://a.test/x", description="???>>>???")


def in_body(document):
    return parse_challenge({}, json.dumps(document).encode())


def captured(shared_data, name):
    return json.loads((shared_data / "challenges" / f"{name}.json").read_text())


def test_a_real_v1_body_with_a_caip2_network_is_nonstandard(shared_data):
    challenge = in_body(captured(shared_data, "jpyc-v1-body"))
    [offer] = challenge.offers
    assert (challenge.version, challenge.notes) == (1, ("nonstandard",))
    assert (offer.network, offer.amount) == ("eip155:137", "11000000000000000000")


def test_a_real_v2_header_keeps_the_case_of_its_solana_payee(shared_data):
    real = captured(shared_data, "l402space-v2-header")
    challenge = parse_challenge({"payment-required": real["paymentRequiredHeader"]}, b"{}")
    base, solana = [offer["payTo"] for offer in real["decodedForReference"]["accepts"]]
    assert (challenge.version, challenge.notes) == (2, ())
    assert [offer.pay_to for offer in challenge.offers] == [base.lower(), solana]


def test_a_real_402_of_another_protocol_does_not_pass_by_claiming_x402(shared_data):
    real = captured(shared_data, "mpp-402-claiming-x402v2")
    headers = {"WWW-Authenticate": real["wwwAuthenticate"]}
    assert parse_challenge(headers, json.dumps(real["body"]).encode()).problem == "other_protocol"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("padding", ["", "="])
def test_either_base64_alphabet_is_read_padded_or_not(encode, padding):
    header = encode(json.dumps(TERMS.challenge()).encode()).decode().rstrip(padding)
    assert parse_challenge({CHALLENGE_HEADER: header}, b"").offers


def test_the_same_terms_in_both_versions_are_no_conflict():
    body = json.dumps(Terms(TERMS.url, version=1).challenge()).encode()
    challenge = parse_challenge(challenge_header(TERMS.challenge()), b"\xef\xbb\xbf" + body)
    assert (challenge.version, challenge.notes, challenge.body_offers) == (2, (), ())


@pytest.mark.parametrize(
    "change",
    [{"amount": a} for a in ("$0.01", "0.01", "-1", "", 0.5, True, "1e3", "١٢")]
    + [{"asset": "USDC"}, {"payTo": ""}, {"payTo": "0x12"}, {"network": None}, {"scheme": "\0"}],
)
def test_an_offer_that_leaves_anything_to_guess_is_not_well_formed(change):
    document = {"x402Version": 2, "accepts": [TERMS.offer() | change]}
    assert in_body(document).problem == "challenge_invalid"


@pytest.mark.parametrize("depth", [65, 100_000])
def test_json_past_the_nesting_limit_is_our_limit(depth):
    assert parse_challenge({}, b"[" * depth + b"]" * depth).problem == "over_limit"


JUNK = st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=4)


@given(st.dictionaries(st.sampled_from([*TERMS.offer(), "maxAmountRequired"]), JUNK), JUNK)
def test_a_damaged_offer_never_hides_a_good_one(damage, version):
    challenge = in_body(
        {"x402Version": version, "accepts": [TERMS.offer() | damage, TERMS.offer()]}
    )
    assert in_body(TERMS.challenge()).offers[0] in challenge.offers


def test_a_number_too_long_for_python_does_not_spoil_the_offers():
    offer = {"scheme": "exact", "network": "x", "asset": "a", "payTo": "b", "amount": 7}
    body = f'{{"trace":{"9" * 5000},"accepts":[{json.dumps(offer)}]}}'
    assert [o.amount for o in parse_challenge({}, body.encode()).offers] == ["7"]
