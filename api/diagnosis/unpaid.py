"""The flaws that show before any payment: in a probe, in its terms, and in the listing."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any

from api.diagnosis.flaws import DIAGNOSES, MAX_QUOTED_CHARS, Flaw, Look, Stage, quoted
from api.pages.formats import usdc
from api.pages.wording import L0, REFUSALS
from ledger.errors import UsageError
from ledger.events.catalog import Listing, Offer
from ledger.events.payments import PaymentRefused, PaymentRefusedV2
from ledger.events.probes import EndpointProbed, L0Result
from ledger.text import clean
from probers.buying.extensions import echoed_extensions
from probers.buying.inputs import requests_for
from probers.buying.offers import Means, choose_offer, choose_terms
from probers.buying.refusals import Refused
from probers.challenge import CHALLENGE_HEADER, Challenge, nonstandard_field
from probers.checking.documents import dig
from probers.offers import USDC_NAMES, USDC_VERSION, offer_or_flaws, stated_amounts, unpayable
from projections.rules.networks import BASE, USDC_DECIMALS
from projections.rules.urls import split_url

ANY_PRICE = Means(10**78)
MAX_FLAWS = 8  # of one challenge, which may hold hundreds of offers
_DOLLARS = re.compile(
    r"(?=.*(?:\$|USD|\.0*[1-9]))\$?\s*([0-9]{0,9}\.?[0-9]{1,6}) ?(?:USDC?)?", re.I
)
_ATOMIC = "atomic units, as digits"
_MALFORMED = {  # the names that a field goes by, and what it should hold
    "malformed_scheme": (("scheme",), 'a name such as "exact"'),
    "malformed_network": (("network",), 'a name such as "eip155:8453"'),
    "malformed_asset": (("asset",), "the token's address"),
    "malformed_payto": (("payTo",), "your wallet's address"),
    "malformed_amount": (("amount", "maxAmountRequired", "max_amount_required"), _ATOMIC),
}
_NO_ANSWER = {  # for a reason that no status explains
    "dns": ("host", "no address", "an A or AAAA record"),
    "tls": ("certificate", "a failed handshake", "a trusted certificate for this host"),
    "timeout": ("answer", "none complete in time", "a 402 within 8 seconds"),
    "network": ("connection", "refused or cut short", "an HTTP answer"),
    "redirect_limit": ("Location", "over 5 redirects", "a 402"),
    "unsafe_target": ("address", "one that is private or excluded", "a public one"),
    "over_limit": ("answer", "too large or oddly encoded", "a 402 of under 256 KiB"),
    "other_protocol": ("WWW-Authenticate", "another protocol", f"a {CHALLENGE_HEADER} header"),
    "sign_in": ("accepts", "no offer", "at least one offer"),
    "challenge_invalid": ("accepts", "no well-formed offer", "at least one"),
    "unsafe_method": ("method", "PUT, PATCH or DELETE", "GET or POST"),
    "path_template": ("path", "a placeholder with no value", "a sample in pathParams"),
}
# Where the seller's own field is right for another way to pay, only a further offer helps.
_OTHER_WAY = ("asset", "extra.verifyingContract")

Where = tuple[str, str, str]
"""The field, what was found, and what was expected."""


def look_at_probe(
    seq: int,
    probe: EndpointProbed,
    challenge: Challenge | None,
    listing: Listing,
    means: Means = ANY_PRICE,
) -> Look:
    """`challenge` is the 402 that it kept. Without one, the values at fault cannot be quoted."""
    l0, stages = probe.l0, set[Stage]({"probe"})
    if l0.verdict == "pass" or l0.reason == "challenge_invalid":
        stages.add("terms")
    flaws = list(islice(_in_terms(challenge), MAX_FLAWS)) if challenge and "terms" in stages else []
    if l0.verdict == "pass":
        flaws += [*_drifts(l0, listing.offers), *_unbuyable(l0, challenge, means, flaws)]
        flaws += [
            Flaw("terms", "head_failed", DIAGNOSES["head_failed"], "status of HEAD", found, "402")
            for found in {str(s.status or s.error) for s in probe.samples if s.fault == "seller"}
        ]
    named = {"unpayable", *(flaw.code for flaw in flaws)}
    flaws += [
        Flaw("terms", note, L0[note], "accepts", "a value that we did not keep", "valid terms")
        for note in l0.notes
        if challenge is None and note not in named and not note.endswith("_drift")
    ]
    if l0.reason and not flaws:
        by_status = ("status", f"{l0.status} to {l0.method or 'a request'}", "402")
        where = _NO_ANSWER.get(l0.reason, by_status)
        flaws.append(Flaw("probe", l0.reason, L0[l0.reason], *where))
    return Look(seq, probe.observed_at, stages, flaws)


def _in_terms(challenge: Challenge) -> Iterator[Flaw]:
    """Gives each note of a challenge its field and value."""
    document = challenge.document or {}
    accepts = document.get("accepts")
    if "malformed_accepts" in challenge.notes:
        yield _noted("malformed_accepts", *_without_offers(document, challenge.unread_header))
    elif challenge.malformed and isinstance(accepts, list):
        # The offer that is nearest to being right.
        flawed = [(one, codes) for one in accepts if isinstance(codes := offer_or_flaws(one), list)]
        raw, codes = min(flawed, key=lambda pair: len(pair[1]))
        for code in codes:
            yield _malformed(code, raw, _place(document, raw), document.get("x402Version"))
    if "unpayable" in challenge.notes:
        for one in challenge.accepted:
            yield from _unpayable(one.offer, one.raw, _place(document, one.raw))
    if challenge.body_offers:
        in_header, in_body = _summary(challenge.offers), _summary(challenge.body_offers)
        yield _noted("terms_conflict", "accepts in the body", in_body, f"the header's {in_header}")
    elif challenge.conflict:
        raw = next(a.raw for a in challenge.accepted if len(set(stated_amounts(a.raw))) > 1)
        field = f"{_place(document, raw)}.amount and maxAmountRequired"
        yield _noted("terms_conflict", field, quoted(stated_amounts(raw)), "one price")
    if challenge.nonstandard and challenge.version in (1, 2):  # any other is refused by name
        yield _noted("nonstandard", *_nonstandard(challenge, challenge.version))


def _without_offers(document: Mapping[str, Any], unread_header: str | None) -> Where:
    if unread_header is not None:
        return CHALLENGE_HEADER, quoted(unread_header), "the whole challenge as JSON, in base64"
    if wrapper := next((key for key in document if dig(document, key, "accepts")), None):
        field = f"{clean(wrapper, MAX_QUOTED_CHARS)}.accepts"
        return field, f"the challenge inside {quoted(wrapper)}", "accepts at the top level"
    return "accepts", quoted(document.get("accepts")), "a list of offers"


def _nonstandard(challenge: Challenge, version: int) -> Where:
    for one in challenge.accepted:
        if name := nonstandard_field(one.raw, version):
            network = quoted("base" if version == 1 else BASE)
            expected = f"a name such as {network}" if name == "network" else "a string"
            field = f"{_place(challenge.document, one.raw)}.{name}"
            return field, quoted(one.raw.get(name)), f"{expected}, in version {version}"
    expected = f"2 with the challenge in the {CHALLENGE_HEADER} header, or 1 with it in the body"
    return "x402Version", quoted(dig(challenge.document, "x402Version")), expected


def _malformed(code: str, raw: dict[str, Any], place: str, version: object) -> Flaw:
    names, expected = _MALFORMED[code]
    usual = names[1] if code == "malformed_amount" and version == 1 else names[0]
    name = min(names, key=lambda n: (raw.get(n) in (None, ""), n not in raw, n != usual))
    value, said = raw.get(name), L0[code]
    if value in (None, ""):
        said = DIAGNOSES.get(code.replace("malformed", "empty"), said)
    elif code == "malformed_amount" and (dollars := _DOLLARS.fullmatch(str(value))):
        atomic = int(Decimal(dollars[1]).scaleb(USDC_DECIMALS))
        said, expected = DIAGNOSES["amount_in_dollars"], f'"{atomic}", if you mean {usdc(atomic)}'
    return Flaw("terms", code, said, f"{place}.{name}", quoted(value), expected)


def _unpayable(offer: Offer, raw: dict[str, Any], place: str) -> Iterator[Flaw]:
    match code := unpayable(offer, raw):
        case "wrong_domain":
            domain = {"name": USDC_NAMES[offer.network, offer.asset], "version": USDC_VERSION}
            for key, right in domain.items():
                if str((stated := dig(raw, "extra", key)) or right) != right:
                    yield _noted(code, f"{place}.extra.{key}", quoted(stated), quoted(right))
        case "refused_payee":
            yield _noted(code, f"{place}.payTo", quoted(offer.pay_to), "your wallet's address")
        case "no_fee_payer":
            stated = quoted(dig(raw, "extra", "feePayer"))
            yield _noted(code, f"{place}.extra.feePayer", stated, "your facilitator's address")


def _drifts(l0: L0Result, listed: tuple[Offer, ...]) -> Iterator[Flaw]:
    for code, field, name in (
        ("price_drift", "amount", "amount"),
        ("payto_drift", "payTo", "pay_to"),
    ):
        if code in l0.notes:
            live, known = (
                " or ".join(dict.fromkeys(quoted(getattr(offer, name)) for offer in offers[:3]))
                for offers in (l0.offers, listed)
            )
            if live != known:  # else the listing has caught up since
                yield _noted(code, field, live, f"{known}, as listed")


def _unbuyable(
    l0: L0Result, challenge: Challenge | None, means: Means, known: list[Flaw]
) -> Iterator[Flaw]:
    """Why the buyer's own choice refuses these terms, unless a known flaw says it already."""
    try:
        if challenge:
            choose_terms(challenge, means)
            echoed_extensions(challenge.document or {})
        elif l0.offers:
            choose_offer([(offer, None) for offer in l0.offers], means)
    except UsageError:  # the last plan paid on Solana, whose extra has since been removed
        return
    except Refused as refused:
        flaw = _refused_terms(refused, challenge or Challenge())
        if flaw.code not in l0.notes and all(flaw.field != other.field for other in known):
            yield flaw


def _refused_terms(refused: Refused, challenge: Challenge) -> Flaw:
    document, code, said = challenge.document or {}, refused.reason, REFUSALS[refused.reason]
    raw = next((one.raw for one in challenge.accepted if one.offer == refused.offer), None)
    place = _place(document, raw)
    if refused.wanted:
        name, wanted = refused.wanted
        found = dig(raw, *name.split(".")) if raw else getattr(refused.offer, name, None)
        said = DIAGNOSES["other_token"] if name in _OTHER_WAY else said
        return Flaw("terms", code, said, f"{place}.{name}", quoted(found), quoted(wanted))
    if code == "over_cap" and refused.offer:
        return Flaw("terms", code, said, *_too_dear(refused.offer, refused.limit))
    if code == "free":
        return Flaw("terms", code, said, f"{place}.amount", '"0"', "more than 0")
    if code == "extension_unknown":
        names = quoted([name for name in document["extensions"] if name != "bazaar"])
        return Flaw("terms", code, said, "extensions", names, "only payment-identifier required")
    if code == "unsupported_scheme":
        version = quoted(challenge.version)
        return Flaw("terms", code, DIAGNOSES["other_version"], "x402Version", version, "1 or 2")
    return Flaw("terms", code, said, place, refused.detail, "terms that we can pay")


def listing_flaws(url: str, listing: Listing) -> Iterator[Flaw]:
    """Why we cannot make its request, or must guess it."""
    try:
        requests_for(url, listing, None)
    except Refused as refused:
        code, said = refused.reason, REFUSALS[refused.reason]
        if code == "side_effects":
            sign = refused.detail.partition(": ")[2].partition(". A template")[0]
            field = "method" if "method" in sign else "path or description"
            yield Flaw("listing", code, said, field, sign, "a call that only reads")
        else:
            yield _no_sample(code, listing.example.missing_names or (split_url(url)[1],))
    else:
        if listing.example.missing:
            yield _no_sample("no_sample", listing.example.missing_names)


def _no_sample(code: str, names: tuple[str, ...]) -> Flaw:
    found = f"no example for {', '.join(map(quoted, names))}"
    expected = (
        "a working value in extensions.bazaar.info.input, or in version 1 as the field's example "
        "in outputSchema.input"
    )
    return Flaw("listing", code, DIAGNOSES[code], "input", found, expected)


def refusal_flaw(refusal: PaymentRefused) -> Flaw:
    """For a refusal that rests on more than the seller's own words, such as our cap."""
    code, offer = refusal.reason, refusal.offer
    where = ("request", refusal.detail or code, "one that we can buy")
    if code == "over_cap" and offer:
        limit = refusal.limit if isinstance(refusal, PaymentRefusedV2) else None
        where = _too_dear(offer, limit)
    elif code in ("payto_blocked", "own_wallet", "payto_changed") and offer:
        expected = "the listed one" if code == "payto_changed" else "another wallet"
        where = ("payTo", quoted(offer.pay_to), expected)
    return Flaw("refusal", code, REFUSALS[code], *where)


def _too_dear(offer: Offer, cap: int | str | None) -> Where:
    return "amount", usdc(offer.amount), "less" if cap is None else f"at most {usdc(cap)}"


def _noted(code: str, field: str, found: str, expected: str) -> Flaw:
    return Flaw("terms", code, L0[code], field, found, expected)


def _place(document: Any, raw: object) -> str:
    return f"accepts[{document['accepts'].index(raw)}]" if raw is not None else "accepts[*]"


def _summary(offers: tuple[Offer, ...]) -> str:
    return " or ".join(f"{o.amount} of {o.asset} on {o.network} to {o.pay_to}" for o in offers[:2])
