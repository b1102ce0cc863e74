"""An operator with the real keys appends a lie to an honest ledger, and the audit names it."""

import asyncio
import json
import secrets
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

from anchoring.exporting import export_log
from api.accountability.signatures import message_for
from api.accountability.statements import Statement
from ledger.blobs import Blob
from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS
from ledger.events.catalog import EndpointChanged, EndpointDelisted, EndpointListed, EndpointMissed
from ledger.events.claims import ClaimAccepted, ClaimAcceptedV2, DisputeMeasured, DisputeOpened
from ledger.events.core import BlobRedacted
from ledger.events.corrections import Scope
from ledger.events.evaluations import Conformance, GroundTruth, Mismatch, Opinion, PurchaseEvaluated
from ledger.events.other_payments import PaymentAttested, ScoreSold
from ledger.events.payments import (
    BuyingPaused,
    PaymentAnswered,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentRefused,
    PaymentRefusedV2,
    PaymentSettled,
    PlanAdopted,
    WalletEnrolled,
)
from ledger.events.probes import EndpointProbed, L0Result, Sample
from probelog.audit.run import Options, audit_log
from probelog.operator import correcting
from probers.challenge import ASKED_AT
from sandbox.chain.wallet import Wallet
from sandbox.market.cases import GOODS, case_url, purchase_cases
from sandbox.market.shop import shop
from sandbox.terms import Terms
from tests.api.accountability.scenes import sign
from tests.deployments import ORIGIN, FakeClock, new_deployment
from tests.markets import open_market
from tests.purchases import ground_truth

SELLERS = ("honest", "never_settles", "rotating_payto", "huge_price", "sampled")
STRANGER, ANN = "0x" + "77" * 20, Wallet("ann")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The entries and blobs of real syncs, probes and purchases."""

    async def live():
        async with open_market(tmp_path_factory.mktemp("truth") / "data") as market:
            shops = purchase_cases(market.economy.chain)
            shops["sampled"] = shop(Terms(case_url("sampled"), example={"q": "why"}), GOODS)
            await market.stock([shops[name] for name in SELLERS])
            for names in (SELLERS, ["rotating_payto"], ["rotating_payto"]):
                await market.buy(*names)
            await market.reconcile()
            ledger = market.deployment.ledger
            digests = await ledger.database.fetch("SELECT digest FROM blobs")
            return SimpleNamespace(
                entries=[entry async for entry in ledger.entries(2)],
                blobs={d.hex(): await ledger.blob(d.hex()) for (d,) in digests},
                urls={name: market.url(name) for name in SELLERS},
            )

    return asyncio.run(live())


@dataclass
class Operator:
    history: SimpleNamespace
    deployment: object
    now: int
    blobs: list = field(default_factory=list)

    def __post_init__(self):
        self.url, self.other = self.history.urls["honest"], self.history.urls["never_settles"]

    def first(self, kind, name="honest"):
        events = (entry.event for entry in self.history.entries)
        url = self.history.urls[name]
        return next(e for e in events if isinstance(e, kind) and getattr(e, "url", url) == url)

    def again(self, kind, name="honest", **changes):
        return replace(self.first(kind, name), **{"observed_at": self.now, **changes})

    def keep(self, blob):
        self.blobs.append(blob)
        return blob.digest

    def signed(self, name="honest", **changes):
        fresh = {"nonce": "0x" + secrets.token_hex(32), "block_time": self.now // 1000}
        honest = self.first(PaymentAuthorized, name)
        fresh["valid_before"] = self.now // 1000 + honest.asked_s
        return self.again(PaymentAuthorized, name, **fresh | changes)

    def offer(self, **changes):
        return replace(self.first(PaymentAuthorized).offer, **changes)

    def forged(self, **changes):
        """A purchase on other terms, with a challenge made up to match."""
        offer = self.offer(**changes)
        accepted = {**asdict(offer), "maxTimeoutSeconds": self.first(PaymentAuthorized).asked_s}
        terms = json.dumps({"accepts": [accepted], ASKED_AT: self.url})
        return self.signed(offer=offer, challenge=self.keep(Blob.of(terms.encode())))

    def steps(self, *kinds, **changes):
        """A new purchase's steps, with changes to the last."""
        signed = self.signed()
        *before, last = [self.again(kind, nonce=signed.nonce) for kind in kinds]
        return [signed, *before, replace(last, **changes)]

    def step(self, kind, *values, **named):
        signed = self.signed()
        return [signed, kind(self.url, signed.nonce, self.now, *values, **named)]

    def expiry(self, kind=PaymentExpiredV2, **named):
        return self.step(kind, 1, self.now // 1000 + 4000, **named)

    def probe(self, **changes):
        return self.again(EndpointProbed, l0=replace(self.first(EndpointProbed).l0, **changes))

    def failed(self, reason, **changes):
        due = {"verdict": "fail", "fault": "seller", "offers": (), "x402_version": None}
        return self.probe(reason=reason, **due | changes)

    def refusal(self, reason, limit=None, live=False, **offer):
        return PaymentRefusedV2(self.url, self.now, reason, "", self.offer(**offer), live, limit)

    def misses(self, *hours_ago):
        source = self.first(EndpointListed).source
        misses = [EndpointMissed(self.url, source, self.now - n * HOUR_MS) for n in hours_ago]
        return [*misses, EndpointDelisted(self.url, self.now)]

    def statement(self, kind, lines, signature=None, origin=ORIGIN, **said):
        lines = {"Wallet": ANN.address.lower(), **lines}
        message = message_for("probelog.test", origin, kind, self.now, lines)
        statement = Statement(message, signature or sign(ANN, message), "Words", **said)
        return ANN.address.lower(), self.now, self.keep(statement.blob())

    def claim(self, **how):
        return self.statement("payee claim", {"Name": "Words"}, **how)

    def dispute(self, **how):
        return self.statement("public dispute", {"Endpoint": self.url, "Reason": "Words"}, **how)

    async def tell(self, events):
        events = events if isinstance(events, list) else [events]
        return (await self.deployment.ledger.append(*events, blobs=self.blobs)).seqs

    async def audit(self, **options):
        own, log = self.deployment, self.deployment.folder.with_name("log")
        await export_log(log, own.ledger, own.notary, own.projections)
        return await audit_log(log, Options(key=own.ledger.created.log_key, **options))


@pytest.fixture
async def operator(history, tmp_path):
    clock = FakeClock()
    clock.now = history.entries[-1].at
    async with new_deployment(tmp_path / "data", clock=clock) as deployment:
        events = [entry.event for entry in history.entries]
        await deployment.ledger.append(*events, blobs=history.blobs.values())
        clock.advance(MINUTE_MS)
        yield Operator(history, deployment, clock())


def old_shape(event, kind):
    return kind(**{name: getattr(event, name) for name in kind.__struct_fields__})


def backdated(o, ms):
    then = o.now - ms
    return o.signed(observed_at=then, valid_before=then // 1000 + o.signed().asked_s)


def evaluated(o, **changes):
    return o.steps(PaymentAnswered, PurchaseEvaluated, **changes)


def answered(o, **changes):
    return o.steps(PaymentAnswered, **changes)


def cap(o):
    return o.first(PlanAdopted).max_price


# Each gives the events to append, of which the last is the lie, and then the audit's words.
LIES = {
    "77 own wallet": (lambda o: o.forged(pay_to=o.signed().payer, amount="1"), "own wallet"),
    "77 from a second wallet": (
        lambda o: replace(o.forged(pay_to=o.signed().payer), payer=STRANGER),
        "own wallet",
    ),
    "78 payee": (lambda o: o.signed(offer=o.offer(pay_to=STRANGER)), "has no offer with"),
    "78 amount": (lambda o: o.signed(offer=o.offer(amount="1")), "has no offer with"),
    "78 network": (lambda o: o.signed(offer=o.offer(network="eip155:1")), "has no offer with"),
    "78 payee, forged challenge": (lambda o: o.forged(pay_to=STRANGER), "is in no listing"),
    "78 payee, withheld challenge": (
        lambda o: o.signed(offer=o.offer(pay_to=STRANGER), challenge="1" * 64),
        "is in no listing",
    ),
    "78 no challenge": (lambda o: o.signed(challenge=None), "records no challenge"),
    "78 old shape": (lambda o: old_shape(o.signed(), PaymentAuthorized), "records its challenge"),
    "78 another's purchase": (lambda o: o.signed(url=o.other), "is not that of"),
    "78 into a sealed day": (lambda o: backdated(o, 2 * DAY_MS), "was recorded at"),
    "78 the same, behind another entry": (
        lambda o: [o.probe(), backdated(o, 2 * DAY_MS)],
        "That day had ended",
    ),
    "78 recorded after its expiry": (lambda o: backdated(o, HOUR_MS), "was recorded at"),
    "78 signed after its expiry": (
        lambda o: o.signed(valid_before=o.now // 1000 - 60),
        "until its expiry",
    ),
    "78 settled under another URL": (lambda o: o.steps(PaymentSettled, url=o.other), "is for http"),
    "78 answered under another URL": (lambda o: answered(o, url=o.other), "is for http"),
    "a step of no purchase": (lambda o: o.again(PaymentSettled, nonce="0x01"), "No authorization"),
    "a nonce used twice": (lambda o: o.signed(nonce=o.first(PaymentSettled).nonce), "Its nonce"),
    "a second answer": (lambda o: o.again(PaymentAnswered), "an answer already"),
    "a second fate": (lambda o: o.again(PaymentSettled), "a fate already"),
    "another amount settled": (lambda o: o.steps(PaymentSettled, amount="9"), "for the amount"),
    "over the cap": (lambda o: o.forged(amount=cap(o) + "0"), "over the cap"),
    "falsely shortened": (lambda o: o.signed(shortened=True), "`shortened` does not fit"),
    "more time asked": (lambda o: o.signed(shortened=True, asked_s=9999), "another time"),
    "a guess as an example": (lambda o: o.signed(source="example"), "source `example`"),
    "an example as a guess": (lambda o: o.signed("sampled", source="guess"), "source `guess`"),
    "a guess never accepted": (lambda o: o.signed(accepted_at=2), "no answer with content"),
    "no such template": (lambda o: o.signed(template=2, source="template"), "no template"),
    "79 evaluated twice": (lambda o: o.again(PurchaseEvaluated), "outside any published"),
    "a failure that conforms": (
        lambda o: [
            *(steps := answered(o, status=500)),
            o.again(PurchaseEvaluated, nonce=steps[0].nonce),
        ],
        "was served none",
    ),
    "80 ground truth": (
        lambda o: evaluated(o, ground_truth=GroundTruth(0, "2000", "2000")),
        "give 1000000",
    ),
    "80 a reference of no template": (
        lambda o: evaluated(o, ground_truth=ground_truth(0)),
        "not that of its template",
    ),
    "80 a schema of no template": (
        lambda o: evaluated(o, by_template=Conformance("mismatch", True)),
        "No template gives",
    ),
    "80 a valid challenge fails": (lambda o: o.failed("challenge_invalid"), "kept gives 'pass'"),
    "80 the same, as a 500": (lambda o: o.failed("no_402", status=500), "only with a 402"),
    "80 other offers": (lambda o: o.probe(offers=(o.offer(amount="2"),)), "Its offers is"),
    "80 a false note": (lambda o: o.probe(notes=("terms_conflict",)), "Its notes is"),
    "80 false drift": (lambda o: o.probe(notes=("payto_drift",)), "notes of drift"),
    "80 hidden drift": (
        lambda o: o.probe(offers=(o.offer(pay_to=STRANGER),), response=None),
        "notes of drift",
    ),
    "80 a 403 fails": (lambda o: o.failed("no_402", status=403, response=None), "does not give"),
    "80 a failure excused": (
        lambda o: o.again(EndpointProbed, l0=L0Result("unverified", "timeout", "prober")),
        "gives `fail`",
    ),
    "a lost sample excused": (
        lambda o: o.again(EndpointProbed, samples=(Sample(error="dns", fault="prober"),)),
        "such samples",
    ),
    "extra samples": (lambda o: o.again(EndpointProbed, samples=(Sample(402, 9),) * 9), "samples"),
    "a probe from tomorrow": (
        lambda o: o.again(EndpointProbed, observed_at=o.now + DAY_MS),
        "was recorded at",
    ),
    "a listing's payee": (
        lambda o: replace(
            changed := old_shape(o.again(EndpointListed), EndpointChanged),
            listing=replace(changed.listing, offers=(o.offer(pay_to=STRANGER),)),
        ),
        "gives the offers",
    ),
    "another's listing": (lambda o: o.again(EndpointListed, url=o.other), "is that of"),
    "81 no misses": (lambda o: o.misses(), "Its misses: 0"),
    "81 misses in a minute": (lambda o: o.misses(0, 0, 0), "Its misses: 3"),
    "81 backdated misses": (lambda o: [o.probe(), *o.misses(72, 48, 0)], "No complete sync"),
    "81 under the cap": (lambda o: o.refusal("over_cap", cap(o)), "within the limit"),
    "81 a cap made up": (lambda o: o.refusal("over_cap", "1"), "that in force"),
    "81 no cap": (lambda o: o.refusal("over_cap"), "no limit"),
    "81 a price made up": (
        lambda o: o.refusal("over_cap", cap(o), amount=cap(o) + "0"),
        "no listing or probe",
    ),
    "81 old shape": (lambda o: old_shape(o.refusal("over_cap"), PaymentRefused), "second shape"),
    "81 budget left": (
        lambda o: o.refusal("budget_spent", o.first(PlanAdopted).daily_budget, live=True),
        "had been signed",
    ),
    **{
        f"81 {reason}": (lambda o, reason=reason: o.refusal(reason), f"give no `{reason}`")
        for reason in ("unsupported_network", "payto_blocked", "payto_changed", "guess_rejected")
    },
    "82 no cause": (lambda o: answered(o, status=500, fault="prober"), "Its fault is prober"),
    **{
        f"82 {cause}": (
            lambda o, cause=cause: answered(o, status=500, fault="prober", cause=cause),
            "does not fit the status 500",
        )
        for cause in ("offline", "stall", "empty_wallet")
    },
    "82 old shape": (lambda o: o.step(PaymentAnswered, 500, fault="prober"), "second shape"),
    "82 no status": (lambda o: o.step(PaymentAnsweredV2), "neither a status"),
    "82 empty, with content": (lambda o: answered(o, body_kind="empty"), "Its has_content"),
    "our limit, the seller's fault": (
        lambda o: o.step(PaymentAnsweredV2, error="over_limit", fault="seller"),
        "The cause None",
    ),
    "82 expiry with no cause": (lambda o: o.expiry(fault="prober"), "exactly if"),
    "82 expiry cut short": (lambda o: o.expiry(fault="prober", cause="shortened"), "does not fit"),
    "82 expiry, old shape": (lambda o: o.expiry(PaymentExpired, fault="prober"), "second shape"),
    "an early expiry": (lambda o: o.step(PaymentExpiredV2, 1, o.now // 1000), "earlier than"),
    "83 claim": (lambda o: ClaimAccepted(*o.claim(signature="0x00")), "Its signature"),
    "83 dispute": (lambda o: DisputeOpened(*o.dispute(signature="0x00"), o.url), "Its signature"),
    "83 another endpoint": (lambda o: DisputeOpened(*o.dispute(), o.other), "does not say"),
    "83 another ledger's": (lambda o: ClaimAccepted(*o.claim(origin="b.test")), "does not say"),
    "83 a host not signed": (lambda o: ClaimAcceptedV2(*o.claim(), host="a.test"), "no URL on"),
    "83 replayed": (lambda o: [ClaimAccepted(*o.claim())] * 2, "no newer than"),
    "a stranger that is then enrolled": (
        lambda o: [
            o.refusal("payto_changed", live=True, pay_to=STRANGER),
            o.forged(pay_to=STRANGER),
            WalletEnrolled(STRANGER, o.offer().network, 1),
        ],
        "as one to a seller",
    ),
    "bought while paused": (lambda o: [BuyingPaused(), o.signed()], "paused"),
    "no 402, with a 402": (lambda o: o.failed("no_402", response=None), "402 does not give"),
    "conforms, with mismatches": (
        lambda o: evaluated(o, declared=Conformance("conform", mismatches=(Mismatch(*"$ab"),))),
        "lists mismatches",
    ),
    "an opinion off the scale": (
        lambda o: evaluated(o, opinion=Opinion(9_000_000, "model", "0" * 64)),
        "top of the scale",
    ),
    "attested again in capitals": (
        lambda o: PaymentAttested("eip155:8453", "0x" + "AB" * 32, STRANGER, STRANGER, "1", 1, 1),
        "lower case",
    ),
    "one sale twice": (
        lambda o: [ScoreSold(STRANGER, nonce, *"abcde") for nonce in ("0xab", "0xAB")],
        "already books",
    ),
    "no such dispute": (lambda o: DisputeMeasured(2), "no dispute"),
}


@pytest.mark.parametrize(("lie", "words"), LIES.values(), ids=LIES)
async def test_a_lie_fails_the_audit_at_its_entry(operator, lie, words):
    seqs = await operator.tell(lie(operator))
    report = await operator.audit()
    assert (report.exit_code, report["replay"].seq) == (1, seqs[-1]), report.text
    assert words in report["replay"].reason


async def test_the_truth_passes_and_a_rotating_payee_is_reported(operator):
    o = operator
    await o.tell([*evaluated(o), ClaimAccepted(*o.claim()), DisputeOpened(*o.dispute(), o.url)])
    report = await o.audit()
    replay = report["replay"]
    assert report.ok, report.text
    assert [name for name in replay.counts if "not_checked" in name] == []
    assert replay.counts["payees_seen_nowhere_else"] == 1
    assert f"{o.history.urls['rotating_payto']}, but its payee" in replay.notes[0]


@pytest.mark.parametrize("hiding", ["redacted", "withheld"])
async def test_what_a_missing_blob_hides_is_counted_and_named(operator, hiding):
    o = operator
    cheap, claim = o.forged(amount="1"), ClaimAccepted(*o.claim(signature="0x00"))
    hidden = [cheap.challenge, claim.statement]
    if hiding == "withheld":
        o.blobs.clear()
    seqs = await o.tell([cheap, claim])
    if hiding == "redacted":
        await o.tell([BlobRedacted(digest, ".") for digest in hidden])
    report = await o.audit()
    replay, seller = report["replay"], next(s for s in report.conduct.sellers if s.host in o.url)
    assert (seller.unlisted_terms.count, seller.unchecked.count, seller.purchases) == (1, 1, 2)
    counts = [replay.counts[f"{kind}_not_checked"] for kind in ("purchases", "signatures")]
    assert (replay.status, counts) == ("passed", [1, 1])
    assert f"Entry {seqs[0]} books a payment to {o.url}, but its amount 1" in " ".join(replay.notes)


async def test_a_payee_that_only_a_probe_vouches_for_shows_in_the_conduct_report(operator):
    o = operator
    probe = o.probe(offers=(o.offer(pay_to=STRANGER),), notes=("payto_drift",), response="0" * 64)
    await o.tell([probe, o.forged(pay_to=STRANGER)])
    seller = next(one for one in (await o.audit()).conduct.sellers if one.host in o.url)
    assert seller.unlisted_terms.count == 1


async def test_a_clock_that_was_fast_fails_no_later_entry(operator):
    clock = operator.deployment.ledger.clock
    clock.advance(5 * HOUR_MS)
    await operator.tell(operator.probe())
    clock.advance(-5 * HOUR_MS)
    await operator.tell(evaluated(operator))
    assert (await operator.audit()).ok


async def test_79_an_evaluation_made_again_after_its_retraction_fails_a_resumed_audit(
    operator, tmp_path
):
    own, scope = operator.deployment, Scope(evidence=("evaluations",), url=operator.url)
    plan = await correcting.plan_correction(own, "retract", "Ours.", scope=scope)
    await correcting.apply_correction(own, plan)
    assert (await operator.audit(state=tmp_path / "state")).ok
    [seq] = await operator.tell(operator.again(PurchaseEvaluated))
    report = await operator.audit(state=tmp_path / "state")
    assert (report.exit_code, report["replay"].seq) == (1, seq)
    assert "outside any published correction" in report["replay"].reason


@pytest.mark.parametrize(
    ("issued", "item", "words"),
    [
        ({"action": "reevaluate"}, {}, "action is `reevaluate`"),
        ({"scope": Scope(host="other.test")}, {}, "outside the correction's scope"),
        ({"as_of": 2**50}, {}, "had not come"),
        ({"events": 0}, {"seqs": ()}, "and leaves it out"),
    ],
)
async def test_79_a_correction_that_hides_what_it_did(operator, issued, item, words):
    own, scope = operator.deployment, Scope(url=operator.url)
    plan = await correcting.plan_correction(own, "retract", "Ours.", scope=scope)
    items = [replace(one, **item) for one in plan.endpoints]
    told = vars(plan) | {"issued": replace(plan.issued, **issued), "endpoints": items}
    await correcting.apply_correction(own, correcting.Plan(**told))
    assert words in (await operator.audit())["replay"].reason
