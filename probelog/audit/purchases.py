"""For check 6: each purchase is of what its seller asked for, and its steps fit together."""

import json
import re

from msgspec.structs import replace

from ledger.days import SECOND_MS
from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.catalog import SAMPLE
from ledger.events.corrections import EvidenceRetracted
from ledger.events.evaluations import GroundTruth, PurchaseEvaluated
from ledger.events.payments import (
    PaymentAnswered,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentSettled,
    PaymentUsed,
    PurchaseEvent,
    RequestSource,
    WalletEnrolled,
)
from ledger.events.templates import TemplateAdded, TemplateRetired
from ledger.events.tokens import USDC_DECIMALS, Token
from probelog.audit.context import Context
from probelog.audit.excuses import check_answer, check_expiry
from probelog.audit.replaying import Before, Watch
from probers.buying.inputs import Request, source_of
from probers.buying.offers import asked_seconds, check_payee
from probers.buying.refusals import Refused
from probers.chain.settings import token_problem
from probers.challenge import ASKED_AT
from probers.checking.bodies import read_json
from probers.checking.references import reference_name
from probers.offers import read_offer
from projections.folds.attempts import ATTEMPTS, Attempts
from projections.folds.endpoints import ENDPOINTS
from projections.rules.ground_truth import ground_truth_score
from projections.rules.networks import is_usdc, network_title, normalise_address
from projections.rules.rounding import PPM
from projections.rules.urls import endpoint_id

MAX_VALIDITY_S = 3600  # the most that the settings allow
SIGNING_S = 5  # between a signature and its event
MAX_STRANGERS_NAMED = 8
_PLAIN_DECIMAL = re.compile(r"-?[0-9.]{1,300}")


class _Steps(Value, frozen=True, array_like=True):
    signed: PaymentAuthorized | PaymentAuthorizedV2
    answer: PaymentAnswered | PaymentAnsweredV2 | None = None
    evaluation: PurchaseEvaluated | None = None  # the latest, even if it was retracted
    used: bool = False
    resolved: bool = False


class Purchases(Watch):
    events = (PurchaseEvent, EvidenceRetracted, WalletEnrolled, TemplateAdded, TemplateRetired)

    def __init__(self, context: Context) -> None:
        self._context, store = context, context.store
        self._steps = store.shelf("purchases", _Steps)  # by nonce
        self._templates = store.shelf("templates", TemplateAdded)  # by seq
        self._paid = store.shelf("paid", int)  # by payee, the seq of its first payment
        self._strangers = store.shelf("paid_strangers", int)  # likewise, of those seen nowhere else
        self._accepted = store.shelf("accepted", str)  # by an answer's seq, its URL and input
        self._wallets = store.kept("wallets", set[str])
        self._decimals = store.kept("decimals", dict[str, int])  # by network and token
        self._named = store.kept("strangers", set[str])  # the endpoints that a note has named

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        match event := entry.event:
            case WalletEnrolled():
                if problem := self._enrolled(entry.seq, event.pays_with):
                    return problem
                self._wallets.add(wallet := normalise_address(event.address, event.network))
                if seq := self._strangers.get(wallet):
                    return f"Entry {seq} booked a payment to this wallet as one to a seller."
                if seq := self._paid.get(wallet):
                    self._context.check.note(f"Entry {seq} pays {wallet}, later the prober's own.")
            case TemplateAdded():
                self._templates[str(entry.seq)] = event
            case TemplateRetired() if not self._template(event.template, event.url):
                return "It names no template of that endpoint."
            case PaymentAuthorized():
                return await self._begin(entry, event, before)
            case PurchaseEvent():
                return self._misfiled(event.nonce, event.url) or self._advance(event, entry.seq)
            case EvidenceRetracted():
                nonces = (*event.purchases, *event.evaluations)
                return next(filter(None, (self._misfiled(n, event.url) for n in nonces)), None)
        return None

    def _enrolled(self, seq: int, token: Token) -> str | None:
        name = f"{token.network} {token.asset}"
        if name not in self._decimals and not is_usdc(token.network, token.asset):
            self._context.check.note(
                f"Entry {seq} begins paying with {token.asset} on {network_title(token.network)}. "
                "That it is worth a dollar is the operator's word."
            )
        if self._decimals.setdefault(name, token.decimals) != token.decimals:
            return "Its token had other decimals before."
        return token_problem(token)

    def _template(self, seq: int | None, url: str) -> TemplateAdded | None:
        added: TemplateAdded | None = self._templates.get(str(seq))
        return added if added and added.url == url else None

    async def _begin(self, entry: Entry, signed: PaymentAuthorized, before: Before) -> str | None:
        offer, nonce = signed.offer, signed.nonce
        payee = normalise_address(offer.pay_to, offer.network)
        decimals = self._decimals.get(f"{offer.network} {offer.asset}", USDC_DECIMALS)
        if isinstance(signed, PaymentAuthorizedV2) and signed.decimals != decimals:
            return f"Its token has {decimals} decimals."
        if payee in self._wallets or payee == normalise_address(signed.payer, offer.network):
            return f"It pays {payee}, which is the prober's own wallet."
        if nonce in self._steps or (nonce.lower().startswith("0x") and nonce != nonce.lower()):
            return "Its nonce is another purchase's, or is not in lower case."
        self._steps[nonce] = _Steps(signed)
        self._paid.setdefault(payee, entry.seq)
        if signed.template is not None and not self._template(signed.template, signed.url):
            return "It names no template of that endpoint."
        if not -SIGNING_S <= _validity_s(signed) <= MAX_VALIDITY_S + SIGNING_S:
            return f"It was signed with {_validity_s(signed):,} seconds to go until its expiry."
        if not isinstance(signed, PaymentAuthorizedV2) and self._context.rules_version > 1:
            return "Under the rules in force, a purchase records its challenge."
        return (
            await self._check_terms(entry, signed, before)
            or await self._check_request(entry, signed, before)
            or await self._check_payee(entry, signed, before)
        )

    async def _check_terms(
        self, entry: Entry, signed: PaymentAuthorized, before: Before
    ) -> str | None:
        if isinstance(signed, PaymentAuthorizedV2):
            if signed.challenge is None:
                return "It records no challenge."
            if problem := _check_validity(signed):
                return problem
            if (challenge := await before.blob(signed.challenge)) is not None:
                return _check_challenge(signed, challenge)
        self._context.unchecked("purchases", entry)
        return None

    async def _check_request(
        self, entry: Entry, signed: PaymentAuthorized, before: Before
    ) -> str | None:
        """A seller answers for rejecting its own example, and not for rejecting our guess."""
        if not isinstance(signed, PaymentAuthorizedV2):
            return None
        if (signed.source == "template") != (signed.template is not None):
            return "Its source is `template` exactly if it names one."
        accepted = self._accepted.get(str(signed.accepted_at))
        if signed.accepted_at is not None and accepted != f"{signed.url} {signed.input}":
            return f"Entry {signed.accepted_at} is no answer with content to the same guess."
        if signed.source == "template":
            return None
        if not (sources := await _sources_for(signed, before)):
            self._context.unchecked("requests", entry)
        elif signed.source not in sources:
            return f"Its listing does not make its request's source `{signed.source}`."
        return None

    async def _check_payee(
        self, entry: Entry, signed: PaymentAuthorized, before: Before
    ) -> str | None:
        """The challenge is the operator's own record, so its terms are looked for elsewhere."""
        url, offer, quoted = signed.url, signed.offer, self._context.quoted(signed.url)
        seen, listed = quoted.offers, {one for offers in quoted.listings for one in offers}
        if offer not in (listed or seen):  # a probe is the operator's word too
            self._context.doubt(signed.nonce, "unlisted_terms")
        if offer in seen:
            return None
        what, value = "amount", offer.amount
        if offer.pay_to not in (payees := {one.pay_to for one in seen}):
            what, value = "payee", offer.pay_to
            attempts = await (await before.view()).get(ATTEMPTS, endpoint_id(url)) or Attempts()
            try:
                check_payee(
                    offer, payees if quoted.listed and all(quoted.listings) else (), attempts
                )
            except Refused:
                return f"Its payee {value} is in no listing, probe or refusal of {url}."
            self._strangers.setdefault(value.lower(), entry.seq)
        self._context.check.count(f"{what}s_seen_nowhere_else")
        if len(self._named) < MAX_STRANGERS_NAMED and f"{what} {url}" not in self._named:
            self._named.add(f"{what} {url}")
            self._context.check.note(
                f"Entry {entry.seq} books a payment to {url}, but its {what} {value} appears "
                "nowhere else: no recent listing or probe of that endpoint has it."
            )
        return None

    def _misfiled(self, nonce: str, url: str) -> str | None:
        if (steps := self._steps.get(nonce)) is None:
            return f"No authorization has the nonce {nonce}."
        return None if steps.signed.url == url else f"Its authorization is for {steps.signed.url}."

    def _advance(self, step: PurchaseEvent, seq: int) -> str | None:
        steps, problem = self._steps[step.nonce], None
        signed = steps.signed
        match step:
            case PaymentAnswered():
                problem = (
                    "It has an answer already." if steps.answer else check_answer(signed, step)
                )
                steps = replace(steps, answer=step)
                if isinstance(signed, PaymentAuthorizedV2) and _served(step) and step.has_content:
                    self._accepted[str(seq)] = f"{signed.url} {signed.input}"
            case PurchaseEvaluated():
                problem = _check_history(step, steps) or self._check_evaluation(step)
                steps = replace(steps, evaluation=step)
            case PaymentSettled() | PaymentUsed() | PaymentExpired():
                problem, used = _check_fate(step, steps), isinstance(step, PaymentUsed)
                steps = replace(steps, used=used, resolved=not used)
        self._steps[step.nonce] = steps
        return problem

    def _check_evaluation(self, event: PurchaseEvaluated) -> str | None:
        added, truth = self._template(event.template, event.url), event.ground_truth
        results = (event.declared, event.by_template)
        if event.template is not None and not added:
            return "It names no template of that endpoint."
        if event.by_template and not (added and added.spec.response_schema is not None):
            return "No template gives the schema that it was checked against."
        if any(one and one.mismatches and one.verdict != "mismatch" for one in results):
            return "It lists mismatches, and its verdict is not `mismatch`."
        if event.opinion and (event.opinion.rating_ppm or 0) > PPM:
            return "Its opinion is above the top of the scale."
        if truth is None:
            return None
        if problem := _check_score(truth):
            return problem
        reference = added.spec.ground_truth if added else None
        named = reference and (reference_name(reference), reference.tolerance_ppm)
        if (truth.reference, truth.tolerance_ppm) != named:
            return "Its reference or tolerance is not that of its template."
        return None


async def _sources_for(signed: PaymentAuthorizedV2, before: Before) -> set[RequestSource]:
    """What the listing that it names allows. A redirect may have dropped the example's body."""
    endpoint = await (await before.view()).get(ENDPOINTS, endpoint_id(signed.url))
    sources: set[RequestSource] = set()
    if signed.source == "sample" or str(signed.listing).startswith(SAMPLE):
        if not (endpoint and endpoint.listing and endpoint.listings.sample):
            return {"guess"}
        # Another sample, or none, may have come into force since the buyer read this one.
        return {"sample", "guess"} if endpoint.listing.fingerprint == signed.listing else set()
    for one in endpoint.sources if endpoint else ():
        if one.listing.fingerprint == signed.listing:
            if (raw := await before.blob(one.raw)) is None:
                return set()
            requests = (Request("POST", signed.url, body) for body in (b"{}", None))
            sources |= {source_of(r, one.listing, read_json(raw), False) for r in requests}
    return sources


def _validity_s(signed: PaymentAuthorized) -> int:
    return signed.valid_before - signed.observed_at // SECOND_MS


def _check_validity(signed: PaymentAuthorizedV2) -> str | None:
    """`shortened` excuses a seller, and its absence blames one."""
    if signed.asked_s is None:
        return "It shortens a time that was never asked for." if signed.shortened else None
    less_s = signed.asked_s - _validity_s(signed)
    if less_s > 0 if signed.shortened else abs(less_s) <= SIGNING_S:
        return None
    return f"`shortened` does not fit {_validity_s(signed)} seconds, of {signed.asked_s} asked for."


def _check_challenge(signed: PaymentAuthorizedV2, challenge: bytes) -> str | None:
    terms = json.loads(challenge)
    asked = [asked_seconds(one) for one in terms["accepts"] if read_offer(one) == signed.offer]
    if not asked:
        return "The challenge that it records has no offer with its payee, amount and network."
    if signed.asked_s not in asked:
        return "The challenge that it records asks for another time."
    if terms.get(ASKED_AT) != signed.url:
        return f"The challenge that it records is not that of {signed.url}."
    return None


def _check_fate(fate: PaymentSettled | PaymentUsed | PaymentExpired, steps: _Steps) -> str | None:
    """A used nonce may yet be traced to its transaction, or to a cancellation."""
    traced = isinstance(fate, PaymentSettled) or getattr(fate, "canceled", False)
    if steps.resolved or (steps.used and not traced):
        return "Its purchase has a fate already."
    if isinstance(fate, PaymentExpired):
        return check_expiry(steps.signed, steps.answer, fate)
    offer = steps.signed.offer
    if fate.amount == offer.amount or (
        offer.scheme != "exact" and int(fate.amount) < int(offer.amount)
    ):
        return None
    return f"Its authorization is for the amount {offer.amount}."


def _served(answer: PaymentAnswered | None) -> bool:
    return bool(answer and answer.status and 200 <= answer.status < 300 and answer.status != 202)


def _check_history(event: PurchaseEvaluated, steps: _Steps) -> str | None:
    """An evaluation is made once, of what was delivered. A correction starts from the same."""
    earlier, results = steps.evaluation, (event.declared, event.by_template)
    judged = any(one and one.verdict in ("conform", "mismatch") for one in results)
    if (judged or event.ground_truth or event.opinion) and not _served(steps.answer):
        return "It judges a response, and its purchase was served none."
    if event.correction is None:
        if earlier:
            return "It changes evidence outside any published correction."
        return None if event.template == steps.signed.template else "It names another template."
    if earlier is None:
        return "It corrects an evaluation that was never made."
    if (event.body, event.declaration) != (earlier.body, earlier.declaration):
        return "It starts from another response or declaration than the evaluation before it."
    then = earlier.ground_truth or GroundTruth(None)
    value = event.ground_truth.reference_value if event.ground_truth else None
    if value not in (None, then.reference_value) or event.opinion not in (None, earlier.opinion):
        return "It has a reference value or an opinion that the evaluation before it lacks."
    return None


def _check_score(truth: GroundTruth) -> str | None:
    if truth.score_ppm is None and truth.value is None:  # reading the response took too long
        return None
    if not all(
        _PLAIN_DECIMAL.fullmatch(one or "0") for one in (truth.value, truth.reference_value)
    ):
        return "Its ground truth rests on a value that is no decimal."
    due = ground_truth_score(truth.value, truth.reference_value, truth.tolerance_ppm)
    if truth.score_ppm != due:
        return f"Its ground truth is {truth.score_ppm}, and its value and reference give {due}."
    return None
