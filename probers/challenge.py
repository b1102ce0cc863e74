"""Reads a 402. Probing and buying share this parser, so they never disagree about the terms."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import httpx

from ledger.events.catalog import Offer
from ledger.events.probes import L0NoteV2
from probers.checking.documents import integer, parse
from probers.nesting import is_too_deep
from probers.offers import offer_or_flaws, read_offer, recordable, stated_amounts, unpayable
from projections.rules.networks import BASE, BASE_USDC

CHALLENGE_HEADER = "PAYMENT-REQUIRED"
SIGN_IN_EXTENSION = "sign-in-with-x"
ASKED_AT = "probelog_endpoint"  # the key that a purchase adds to the challenge that it keeps
_OTHER_PROTOCOL = re.compile(r"(?:^|,)\s*(?:L402|LSAT|Payment)(?:\s|$)", re.IGNORECASE | re.ASCII)

Problem = Literal["challenge_invalid", "other_protocol", "over_limit", "sign_in"]


@dataclass(frozen=True, slots=True)
class Accepted:
    offer: Offer
    raw: dict[str, Any]  # as the seller wrote it: a v2 payment must echo it


@dataclass(frozen=True, slots=True)
class Challenge:
    """The header's terms where it has any, else the body's. The two are never merged."""

    problem: Problem | None = None  # set exactly when there is no well-formed offer
    version: int | None = None
    accepted: tuple[Accepted, ...] = ()
    document: Mapping[str, Any] | None = None  # the whole object that holds its `accepts`
    body_offers: tuple[Offer, ...] = ()  # only where the body disagrees with the header
    conflict: bool = False  # the seller states its terms in two ways: nothing may be paid
    nonstandard: bool = False
    malformed: tuple[L0NoteV2, ...] = ()  # the fields at fault, where no offer is well-formed
    unread_header: str | None = None  # likewise: the challenge header, if it holds no document

    @property
    def offers(self) -> tuple[Offer, ...]:
        return recordable(accepted.offer for accepted in self.accepted)

    @property
    def notes(self) -> tuple[L0NoteV2, ...]:
        flags: dict[L0NoteV2, bool] = {
            "nonstandard": self.nonstandard,
            "terms_conflict": self.conflict,
        }
        raised = [note for note, raised in flags.items() if raised]
        return (*raised, *self.malformed, *_why_unpayable(self.accepted))


class _TooDeep(Exception):
    pass


def parse_challenge(headers: Mapping[str, str], body: bytes) -> Challenge:
    """Of a complete 402 response. It never raises."""
    headers = headers if isinstance(headers, httpx.Headers) else httpx.Headers(headers)
    try:
        in_header, in_body = _document(_decoded(headers)), _document(body)
    except _TooDeep:
        return Challenge("over_limit")
    from_header, from_body = _accepted(in_header), _accepted(in_body)
    document, accepted = (in_header, from_header) if from_header else (in_body, from_body)
    if not accepted:
        return _without_offer(headers, in_header, in_body)
    usual_version = 2 if from_header else 1
    version = _version(document, accepted)
    disagree = bool(from_header and from_body) and _disagree(from_header, from_body)
    return Challenge(
        version=version,
        accepted=accepted,
        document=document,
        body_offers=recordable(a.offer for a in from_body) if disagree else (),
        conflict=disagree or any(len(set(stated_amounts(a.raw))) > 1 for a in accepted),
        nonstandard=version != usual_version
        or document.get("x402Version") != version
        or any(nonstandard_field(a.raw, version) for a in accepted),
    )


def _without_offer(headers: httpx.Headers, *documents: dict[str, Any]) -> Challenge:
    if _OTHER_PROTOCOL.search(headers.get("WWW-Authenticate", "")):
        return Challenge("other_protocol")
    document = next((d for d in documents if d.get("accepts")), next(filter(None, documents), {}))
    accepts = document.get("accepts") or None
    if accepts is None and any(map(_asks_for_sign_in, documents)):
        return Challenge("sign_in")
    results = map(offer_or_flaws, accepts if isinstance(accepts, list) else [None])
    flaws = dict.fromkeys(flaw for found in results if isinstance(found, list) for flaw in found)
    unread = None if documents[0] else headers.get(CHALLENGE_HEADER)
    return Challenge(
        "challenge_invalid", document=document, malformed=tuple(flaws), unread_header=unread
    )


def _asks_for_sign_in(document: dict[str, Any]) -> bool:
    extensions = document.get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(SIGN_IN_EXTENSION), dict)


def _why_unpayable(accepted: tuple[Accepted, ...]) -> tuple[L0NoteV2, ...]:
    """`unpayable` with its causes, or nothing if one offer can be paid.

    An ALLOW rests on purchases of USDC on Base, so an offer elsewhere does not make up for those.
    """
    ours = [a for a in accepted if a.offer.network == BASE and a.offer.asset == BASE_USDC]
    causes = [unpayable(a.offer, a.raw) for a in ours or accepted]
    if not causes or None in causes:
        return ()
    return ("unpayable", *dict.fromkeys(filter(None, causes)))


def _decoded(headers: httpx.Headers) -> bytes:
    """Either base64 alphabet, padded or not. Of repeated headers, the first."""
    text = next(iter(headers.get_list(CHALLENGE_HEADER)), "")
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return b""


def _document(content: bytes) -> dict[str, Any]:
    try:
        document = parse(content, parse_int=integer)
    except ValueError:
        return {}
    except RecursionError:
        raise _TooDeep from None
    if is_too_deep(document):
        raise _TooDeep
    return document if isinstance(document, dict) else {}


def _accepted(document: dict[str, Any]) -> tuple[Accepted, ...]:
    accepts = document.get("accepts")
    if not isinstance(accepts, list):
        return ()
    return tuple(Accepted(offer, raw) for raw in accepts if (offer := read_offer(raw)))


def _version(document: dict[str, Any], accepted: tuple[Accepted, ...]) -> int:
    """As stated, or else as the offers' shape says."""
    stated = str(document.get("x402Version"))
    if re.fullmatch(r"[1-9][0-9]{0,2}", stated):
        return int(stated)
    return 1 if "maxAmountRequired" in accepted[0].raw else 2


def nonstandard_field(raw: dict[str, Any], version: int) -> str | None:
    """The first field of a well-formed offer that is not written as its version says."""
    price = "maxAmountRequired" if version == 1 else "amount"
    if not isinstance(raw.get(price), str):
        return price
    if "payTo" not in raw:
        return "payTo"
    return None if (":" in raw["network"]) == (version != 1) else "network"


def _disagree(header: tuple[Accepted, ...], body: tuple[Accepted, ...]) -> bool:
    """A v1 body beside a v2 header often names fewer networks, which is no disagreement."""
    first, second = {a.offer for a in header}, {a.offer for a in body}
    shared = {(o.scheme, o.network) for o in first} & {(o.scheme, o.network) for o in second}
    return not shared or any((o.scheme, o.network) in shared for o in first ^ second)
