"""The Solana sandbox, read and paid by the official clients, whose parsers are the validator's."""

import asyncio
import base64
import json
import time

import httpx
import pytest
import time_machine
from solana.rpc.api import Client
from solders.signature import Signature
from x402.mechanisms.svm.exact.client import ExactSvmScheme
from x402.mechanisms.svm.signers import FacilitatorKeypairSigner, KeypairSigner
from x402.schemas import PaymentRequirements

from sandbox.market.economy import DEFAULT_FUNDS, open_economy
from sandbox.market.shop import shop
from sandbox.solana.market import BUYER, FEE_PAYER, NETWORKS
from sandbox.solana.rpc import decoded
from sandbox.terms import Terms
from sandbox.world import open_world

TERMS = Terms("https://sol.test/data")
pytestmark = pytest.mark.filterwarnings("ignore:Client is deprecated", "ignore:TxOpts is")


@pytest.fixture
async def economy():
    async with open_economy() as economy:
        yield economy


def sign(solana, offer):
    scheme = ExactSvmScheme(KeypairSigner(BUYER), solana.rpc_url)
    return scheme.create_payment_payload(PaymentRequirements.model_validate(offer))


async def test_the_official_client_pays_a_shop_once(economy):
    solana = await economy.add_solana()
    terms = solana.terms(TERMS)
    payload = await asyncio.to_thread(sign, solana, terms.offer())
    payment = json.dumps({"x402Version": 2, "accepted": terms.offer(), "payload": payload})
    headers = {"PAYMENT-SIGNATURE": base64.b64encode(payment.encode()).decode()}
    async with (
        open_world(sellers=economy.sellers([shop(terms, {"a": 1})])) as world,
        httpx.AsyncClient(transport=world.transport) as client,
    ):
        statuses = [(await client.get(terms.url, headers=headers)).status_code for _ in range(2)]
    assert statuses == [200, 402]
    assert solana.balance() == DEFAULT_FUNDS - 1000


async def test_a_payment_is_finalized_and_a_blockhash_expires_as_time_passes(economy):
    solana = await economy.add_solana()
    offer, network = solana.terms(TERMS).offer(), NETWORKS[2]

    def act(traveller):
        node, payer = Client(solana.rpc_url), FacilitatorKeypairSigner(FEE_PAYER, solana.rpc_url)
        first, second = (
            payer.sign_transaction(
                sign(solana, offer)["transaction"], str(FEE_PAYER.pubkey()), network
            )
            for _ in range(2)
        )
        payer.simulate_transaction(first, network)
        payer.confirm_transaction(sent := payer.send_transaction(first, network), network)
        signature = Signature.from_string(sent)
        assert node.get_transaction(signature, max_supported_transaction_version=0).value is None

        traveller.shift(20)
        found = node.get_transaction(signature, max_supported_transaction_version=0).value
        meta = found.transaction.meta
        assert (meta.err, meta.fee) == (None, 10_000)
        held = {int(x.ui_token_amount.amount) for x in meta.post_token_balances}
        assert held == {1000, DEFAULT_FUNDS - 1000}
        assert node.get_signatures_for_address(BUYER.pubkey()).value[0].signature == signature
        assert solana.cluster.simulate(decoded(first)) == "AlreadyProcessed"
        assert solana.cluster.simulate(decoded(second)) is None

        traveller.shift(45)
        with pytest.raises(RuntimeError, match="BlockhashNotFound"):
            payer.simulate_transaction(second, network)

    with time_machine.travel(time.time()) as traveller:
        await asyncio.to_thread(act, traveller)
