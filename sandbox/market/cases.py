"""One paid seller for each thing that goes wrong with purchases in the field."""

from functools import partial
from typing import Any

from sandbox import behaviours
from sandbox.chain import usdc
from sandbox.chain.networks import Network
from sandbox.chain.node import Chain
from sandbox.chain.wallet import Wallet
from sandbox.market import conduct as act
from sandbox.market.paywall import Conduct
from sandbox.market.shop import Shop, shop
from sandbox.terms import Json, Terms, address_of
from sandbox.web import Seller

GOODS: Json = {"answer": "forty-two", "confidence": 0.9}
REDIRECT_TARGET = "https://elsewhere.test/goods"
LARGE_BODY_BYTES = 350_000
OVERSIZED_BODY_BYTES = 9 * 1024 * 1024
MADE_UP_TRANSACTION = "0x" + "ab" * 32
# An unsettled payment is a failure only if the request was the seller's own example.
_UNPAID = (
    "made_up_receipt",
    "borrowed_receipt",
    "never_settles",
    "fails_unsettled",
    "hangs_unsettled",
)
_QUERY: Json = {"q": "tides"}
_USDC_DOMAIN = {"name": "USD Coin", "version": "2"}
_UNSUPPORTED: dict[str, Json] = {
    "permit2": {"extra": _USDC_DOMAIN | {"assetTransferMethod": "permit2"}},
    "gateway": {
        "extra": {
            "name": "GatewayWalletBatched",
            "version": "1",
            "verifyingContract": address_of("gateway wallet"),
        }
    },
    "other_chain": {"network": "eip155:137", "asset": address_of("USDC on Polygon")},
    "unknown_flow": {"extra": _USDC_DOMAIN | {"paymentFlow": "layaway"}},
}


def case_url(name: str) -> str:
    return f"https://{name.replace('_', '-')}.paid.test/answer"


def purchase_cases(chain: Chain, version: int = 2) -> dict[str, Shop]:
    """Offers that exist only in v2 are v2 whatever the version."""
    conducts = _conducts(chain)
    cases = {
        name: _case(name, conduct, version=version, example=_QUERY if name in _UNPAID else None)
        for name, conduct in conducts.items()
    }
    cases["redirects_elsewhere"].neighbours = (
        Seller(REDIRECT_TARGET, behaviours.answers(200, GOODS)),
    )
    return cases | _odd_terms(version) | _odd_offers()


def receipt_cases(chain: Chain, version: int = 2) -> dict[str, Shop]:
    """More sellers that settle and deliver, and do not say in which transaction."""
    strangers = partial(_strangers_payment, chain, "strangers_receipt")
    conducts = {
        "no_receipt": act.gives_no_receipt(GOODS),
        "blank_receipt": act.claims_transaction(GOODS, lambda: "", settles=True),
        "strangers_receipt": act.claims_transaction(GOODS, strangers, settles=True),
    }
    return {name: _case(name, conduct, version=version) for name, conduct in conducts.items()}


def move_to(case: Shop, network: Network) -> Shop:
    """Makes the shop ask for the same prices on another EVM network."""
    moved = network.terms(case.paywall.version)
    del moved["version"]
    for offer in _offers(case):
        price = "amount" if "amount" in offer else "maxAmountRequired"
        offer |= moved | {price: str(int(offer[price]) * 10**network.decimals // usdc.ONE_USDC)}
    return case


def _strangers_payment(chain: Chain, seller: str) -> str:
    stranger = Wallet("stranger")
    usdc.mint(chain, stranger.address, 1000)
    return usdc.pay(chain, stranger, Terms(case_url(seller)).offer()["payTo"], 1000).hash


def _case(name: str, conduct: Conduct | None = None, **terms: Any) -> Shop:
    return shop(Terms(terms.pop("url", case_url(name)), **terms), GOODS, conduct=conduct)


def _conducts(chain: Chain) -> dict[str, Conduct]:
    strangers_payment = partial(_strangers_payment, chain, "borrowed_receipt")

    def padded(size: int) -> Conduct:
        # The declared fields come last, where a cut read loses them.
        return act.delivers(lambda: {"padding": "x" * size} | GOODS)

    return {
        "honest": act.delivers(GOODS),
        **{f"settles_then_{status}": act.keeps_the_money(status) for status in (402, 431, 500)},
        "settles_later": act.settles_later(GOODS),
        "made_up_receipt": act.claims_transaction(
            GOODS, lambda: MADE_UP_TRANSACTION, settles=False
        ),
        "borrowed_receipt": act.claims_transaction(GOODS, strangers_payment, settles=False),
        "wrong_receipt": act.claims_transaction(GOODS, lambda: MADE_UP_TRANSACTION, settles=True),
        "never_settles": act.never_settles(GOODS),
        "fails_unsettled": act.never_settles({"error": "overloaded"}, 500),
        "rejects_input": act.never_settles({"error": "bad input"}, 400),
        "accepted_202": act.delivers({"job": "queued"}, 202),
        "empty_body": act.delivers({}),
        "rotating_payto": act.rotates_payee(act.delivers(GOODS)),
        "redirects_elsewhere": act.redirects(REDIRECT_TARGET),
        "large_body": padded(LARGE_BODY_BYTES),
        "oversized_body": padded(OVERSIZED_BODY_BYTES),
        "hangs_settled": act.hangs(settles=True),
        "hangs_unsettled": act.hangs(settles=False),
    }


def _odd_terms(version: int) -> dict[str, Shop]:
    case = partial(_case, version=version)
    cases = {
        "needs_input": case("needs_input", method="POST", example={"question": "why"}),
        "input_unknown": case("input_unknown", method="POST", version=1),
        "huge_price": case("huge_price", amount=str(100_000 * usdc.ONE_USDC)),
        "huge_timeout": case("huge_timeout"),
        "payto_changed": case("payto_changed"),
        "impersonator": case("impersonator"),
        "acts": case("acts", url="https://acts.paid.test/mint", method="POST"),
        "only_reads": case("only_reads", description="The newest tokens minted"),
    }
    cases["needs_input"].gate = partial(behaviours.requires, "question")
    for offer in _offers(cases["input_unknown"]):
        fields = {"photo": {"type": "file", "required": True}}
        offer["outputSchema"]["input"] |= {"bodyType": "json", "bodyFields": fields}
    for offer in _offers(cases["huge_timeout"]):
        offer["maxTimeoutSeconds"] = 1_782_236_662
    cases["payto_changed"].paywall.pay_to(address_of("a new treasury"))
    disguise = case("honest").paywall
    disguise.pay_to(cases["impersonator"].listing["accepts"][0]["payTo"])
    cases["impersonator"].paywall = disguise
    return cases


def _odd_offers() -> dict[str, Shop]:
    """Each unsupported offer, first and cheapest before a good one, and then alone."""
    cases = {}
    for kind, difference in _UNSUPPORTED.items():
        for name, keeps_good in ((f"{kind}_first", True), (f"{kind}_only", False)):
            cases[name] = case = _case(name)
            for document in (case.listing, case.paywall.challenge):
                good = document["accepts"]
                odd = good[0] | difference | {"amount": "1"}
                document["accepts"] = [odd, *good] if keeps_good else [odd]
    return cases


def _offers(case: Shop) -> list[Json]:
    return [*case.listing["accepts"], *case.paywall.challenge["accepts"]]
