import base64
import json
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from ledger.errors import UsageError
from probelog.settings import Settings, initial_settings, load_settings
from probers.buying.answers import mask_payment
from probers.buying.evm import EvmChain
from probers.buying.offers import Means, choose_offer, validity
from probers.buying.refusals import Refused
from probers.buying.side_effects import side_effect
from probers.buying.wallet import USDC_DOMAIN, payment_of
from tests.deployments import OFFER

KEY = "0x" + "11" * 32


@pytest.mark.parametrize(
    ("method", "path", "description", "acts"),
    [
        ("GET", "/api/mint/xs", "", True),
        ("GET", "/v1/sendEmail", "", True),
        ("GET", "/place_ORDER", "", True),
        ("GET", "/%6Dint", "", True),
        ("POST", "/run", "Tip the author 1 USDC", True),
        ("POST", "/run", "Sends an email", True),
        ("DELETE", "/thing", "", True),
        ("POST", "/tokens", "The newest tokens minted", False),
        ("POST", "/list", "Recent swaps, in order to compare pools", False),
        ("POST", "/tokens", "Gives each mint address, and a buy/sell signal", False),
        ("GET", "/orderbook/better", "Tells you what to buy", False),
        ("GET", "/cid/bafkreia6urbk4bet7xkacbcad4aaaa", "", False),
    ],
)
def test_case_31_acting_is_told_from_reading_by_whole_words(method, path, description, acts):
    assert bool(side_effect(method, path, description)) == acts


@pytest.mark.parametrize(
    ("change", "extra", "reason"),
    [
        ({"scheme": "upto"}, USDC_DOMAIN, "unsupported_scheme"),
        ({"asset": "0x" + "cd" * 20}, USDC_DOMAIN, "domain_mismatch"),
        ({}, None, "domain_mismatch"),
        ({}, {"name": "USDC", "version": "2"}, "domain_mismatch"),
        ({}, USDC_DOMAIN | {"verifyingContract": "0x" + "cd" * 20}, "domain_mismatch"),
        ({}, USDC_DOMAIN | {"paymentFlow": "escrow"}, "unsupported_scheme"),
        ({}, USDC_DOMAIN | {"paymentFlow": ["odd"]}, "unsupported_scheme"),
        ({"amount": "10001"}, USDC_DOMAIN, "over_cap"),
    ],
)
def test_unclear_terms_are_refused_for_the_offer_that_came_closest(change, extra, reason):
    elsewhere = (replace(OFFER, network="eip155:137", amount="1"), {"extra": USDC_DOMAIN})
    odd, good = (replace(OFFER, **change), {"extra": extra}), (OFFER, {"extra": USDC_DOMAIN})
    with pytest.raises(Refused) as refused:
        choose_offer([elsewhere, odd], Means(10_000))
    assert refused.value.reason == reason
    assert choose_offer([elsewhere, odd, good], Means(10_000)) == good


@pytest.mark.parametrize(
    ("asked", "signed"),
    [(60, (60, False)), (1_782_236_662, (300, True)), (float("inf"), (300, True))]
    + [(odd, (300, False)) for odd in (None, 0, -5, "soon", True, float("nan"))],
)
def test_case_28_validity_never_passes_our_cap(asked, signed):
    assert validity({"maxTimeoutSeconds": asked}, 300) == signed


async def test_no_spelling_of_an_echoed_signature_survives_masking():
    chain = EvmChain(Settings().networks[OFFER.network], None)
    signed = await chain.sign(chain.wallet(KEY), OFFER, {}, 60)
    for padding in range(3):
        payment = payment_of(signed, 2, {"note": "?" * padding}, None, {})
        decoded = base64.b64decode(payment.header).decode()
        for echo in (decoded, decoded.upper(), repr(json.loads(decoded))):
            masked = mask_payment(echo.encode(), payment).decode().lower()
            assert not any(payment.signature[n : n + 16] in masked for n in range(2, 110))
        for echo in (payment.header, "AAAA" + payment.header[4:], quote(payment.header)):
            masked = mask_payment(echo.encode(), payment).replace(b"%3D", b"=")
            revealed = base64.b64decode(masked.replace(b"%2F", b"/").replace(b"%2B", b"+"))
            assert not any(payment.signature[n : n + 16].encode() in revealed for n in range(110))
        assert mask_payment(b'{"price": 1}', payment) == b'{"price": 1}'
        assert payment.signature not in repr(payment)


@pytest.mark.parametrize("key", ["hunter2", "0x" + "00" * 32, "ff" * 32, KEY + "1"])
def test_a_bad_key_is_refused_without_being_shown(key):
    with pytest.raises(UsageError, match="PROBELOG_WALLET_KEY must be") as raised:
        EvmChain.wallet(key)
    assert key not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "atomic"),
    [("0.29", 290_000), ('"0.000001"', 1), ("5", 5_000_000), ("1.005", 1_005_000), ("0", 0)]
    + [(bad, None) for bad in ("-1", "0.0000001", "nan", "inf", '"five"', "1e30", "true")],
)
def test_money_settings_are_exact_or_refused_by_name(tmp_path, written, atomic):
    (tmp_path / "probelog.toml").write_text(f"[buying]\ndaily_budget_usdc = {written}\n")
    if atomic is None:
        with pytest.raises(UsageError, match="daily_budget_usdc"):
            load_settings(tmp_path)
    else:
        assert load_settings(tmp_path).buying.daily_budget == atomic


def test_init_raises_the_caps_that_an_upgrade_leaves_alone_and_no_other_default(tmp_path):
    (tmp_path / "probelog.toml").write_text(initial_settings(offline=True))
    settings, absent = load_settings(tmp_path), Settings()
    assert (settings.buying.daily_budget, settings.buying.max_price) == (5_000_000, 250_000)
    caps = {name: getattr(absent.buying, name) for name in ("max_price_usdc", "cohort_per_seller")}
    assert (replace(settings.buying, **caps), settings.chain) == (absent.buying, absent.chain)
    assert absent.buying.max_price == 50_000
