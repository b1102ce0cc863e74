"""One purchase, from accepted terms to its evaluation. Reconciliation finds its fate later.

The process may die at any line. Before `reserve` returns, nothing has left it. After that, the
payment's id is on disk, and the chain will say what became of it.
"""

import json
from dataclasses import dataclass

import httpx

from ledger.blobs import Blob, Redacted
from ledger.days import SECOND_MS
from ledger.events.payments import Lane, PaymentAnsweredV2, PaymentAuthorizedV2
from ledger.events.templates import TemplateSpec
from ledger.events.tokens import PaymentId
from ledger.storage.log import Ledger
from probers.buying.answers import answer_event, kept_answer
from probers.buying.budget import SIGNED_BEFORE, reserve
from probers.buying.faults import Attribution
from probers.buying.inputs import source_of
from probers.buying.offers import asked_seconds, validity
from probers.buying.prospects import Prospect
from probers.buying.purse import Purse
from probers.buying.quotes import Quote
from probers.buying.records import record_once
from probers.buying.refusals import Skipped
from probers.buying.settings import BuyingSettings
from probers.buying.shares import Draws
from probers.buying.stops import check_clock
from probers.buying.waiting import Wait
from probers.buying.wallet import payment_of
from probers.challenge import ASKED_AT
from probers.checking.bodies import read_json
from probers.checking.declarations import promise_of
from probers.checking.evaluation import Answer, evaluate
from probers.checking.masks import mask_secrets
from probers.checking.requests import secret_names
from probers.checking.settings import JudgeSettings
from probers.liveness.controls import Controls
from probers.outbound.client import Outbound
from projections.folds.attempts import ATTEMPTS, Attempts
from projections.folds.exclusions import EXCLUSIONS
from projections.folds.purchases import PURCHASES
from projections.rules.urls import endpoint_id, host_of
from projections.store.runner import Projections


@dataclass(frozen=True)
class Buyer:
    ledger: Ledger
    projections: Projections
    purse: Purse  # on the network of the quotes that it is given
    draws: Draws
    outbound: Outbound
    services: httpx.AsyncClient  # reaches the references and the judge
    controls: Controls
    settings: BuyingSettings
    judge: JudgeSettings

    async def buy(self, prospect: Prospect, quote: Quote, lane: Lane | None) -> PaymentAnsweredV2:
        """Raises Refused, Skipped, ChainUnreadable or Stopped, and then nothing was sent."""
        source = prospect.endpoint.best_source
        spec = prospect.template.spec if prospect.template else None
        listing = await self.ledger.blob(source.raw) if source else None
        listed = read_json(listing.content) if isinstance(listing, Blob) else None
        promised = promise_of([quote.document, listed])
        wait = Wait(self.outbound, quote.request, promised)
        challenge = _kept_challenge(prospect.url, quote, spec)

        chain, wallet, funds = self.purse.chain, self.purse.wallet, await self.purse.funds()
        await self.draws.catch_up(self.ledger, funds.size)
        bought_at = await self._last_purchase(prospect.url)
        validity_s, shortened = validity(quote.written, self.settings.max_authorization_seconds)
        clock, resource = self.ledger.clock, quote.document.get("resource")
        lasts_s = min(validity_s, chain.lifetime_s)
        attribution = Attribution(clock, self.controls, funds.head, lasts_s, shortened)
        signed = await chain.sign(wallet, quote.offer, quote.written, validity_s)
        check_clock((signed.valid_before - validity_s) * SECOND_MS, funds.head, chain.network)
        await self._check_new(signed.nonce)
        payment = payment_of(signed, quote.version, quote.written, resource, quote.extensions)
        origin = source_of(quote.request, prospect.listing, listed, spec is not None)
        guessed = origin == "guess"
        authorized = PaymentAuthorizedV2(
            prospect.url,
            signed.nonce,
            clock(),
            payer=wallet.address,
            offer=quote.offer,
            valid_before=signed.valid_before,
            x402_version=quote.version,
            shortened=shortened,
            template=prospect.template.seq if prospect.template else None,
            lane=lane,
            block_number=funds.head.number,
            block_time=funds.head.time,
            source=origin,
            transfer_method=chain.transfer_method,
            asked_s=asked_seconds(quote.written),
            listing=prospect.listing.fingerprint or None,
            input=None if spec else prospect.input_digest,
            accepted_at=prospect.attempts.accepted_at(prospect.input_digest) if guessed else None,
            challenge=challenge.digest,
            decimals=chain.token.decimals,
            blockhash=signed.blockhash,
            blockhash_slot=signed.blockhash_slot,
            last_valid_height=signed.last_valid_height,
        )
        budget = self.settings.budget_on(chain.network)
        await reserve(self.ledger, authorized, funds, self.draws, bought_at, budget, [challenge])

        received = await wait.for_goods(payment, validity_s)
        cause = await attribution.cause(received)
        answer, body = kept_answer(received, payment, spec), None
        if answer and answer.whole and self.purse.preconditions.may_keep(answer.body):
            body = Blob.of(answer.body, private=True)
        answered = answer_event(authorized, payment, received, cause, body, clock())
        if await record_once(self.ledger, answered, funds.size, [body] if body else []):
            # The evaluation masks a template's secrets itself, after checking the body as sent.
            as_sent = kept_answer(received, payment, None)
            await self._evaluate(prospect, quote, listing, answered, as_sent)
        return answered

    async def _last_purchase(self, url: str) -> int | None:
        """With `reserve`, which sees later entries, this misses no purchase and no exclusion."""
        async with self.projections.view() as view:
            if await view.get(EXCLUSIONS, host_of(url)):
                raise Skipped("Its host is excluded.")
            return (await view.get(ATTEMPTS, endpoint_id(url)) or Attempts()).bought_at

    async def _check_new(self, nonce: PaymentId) -> None:
        """Where no random nonce is signed, the same terms could make the same payment twice."""
        async with self.projections.view() as view:
            if await view.get(PURCHASES, nonce):
                raise Skipped(SIGNED_BEFORE)

    async def _evaluate(
        self,
        prospect: Prospect,
        quote: Quote,
        listing: Blob | Redacted | None,
        answered: PaymentAnsweredV2,
        answer: Answer | None,
    ) -> None:
        evaluated = await evaluate(
            prospect.url,
            answered.nonce,
            answered.observed_at,
            listing=listing,
            terms=quote.document,
            template=prospect.template,
            answer=answer,
            client=self.services,
            settings=self.judge,
        )
        await self.ledger.append(evaluated.event, blobs=evaluated.blobs)


def _kept_challenge(url: str, quote: Quote, spec: TemplateSpec | None) -> Blob:
    """The live terms, with the endpoint that gave them, since sellers often misname their own.

    It is private if the request held a secret, which the terms may repeat in any form.
    """
    terms = json.dumps({**quote.document, ASKED_AT: url}, separators=(",", ":")).encode()
    if spec and secret_names(spec):
        return Blob.of(mask_secrets(terms, spec), private=True)
    return Blob.of(terms)
