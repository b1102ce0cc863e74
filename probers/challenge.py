"""Reads a 402. Probing and buying share this parser, so they never disagree about the terms."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import httpx

from ledger.events.catalog import Offer
from ledger.events.probes import L0Note
from probers.checking.documents import integer, parse
from probers.nesting import is_too_deep
from probers.offers import read_offer, recordable, stated_amounts

CHALLENGE_HEADER = "PAYMENT-REQUIRED"
_OTHER_PROTOCOL = re.compile(r"(?:^|,)\s*(?:L402|LSAT|Payment)(?:\s|$)", re.IGNORECASE)

Problem = Literal["challenge_invalid", "other_protocol", "over_limit"]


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
    document: Mapping[str, Any] | None = None  # the whole object that the offers came from
    body_offers: tuple[Offer, ...] = ()  # only where the body disagrees with the header
    conflict: bool = False  # the seller states its terms in two ways: nothing may be paid
    nonstandard: bool = False

    @property
    def offers(self) -> tuple[Offer, ...]:
        return recordable(accepted.offer for accepted in self.accepted)

    @property
    def notes(self) -> tuple[L0Note, ...]:
        flags: dict[L0Note, bool] = {
            "nonstandard": self.nonstandard,
            "terms_conflict": self.conflict,
        }
        return tuple(note for note, raised in flags.items() if raised)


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
        other = _OTHER_PROTOCOL.search(headers.get("WWW-Authenticate", ""))
        return Challenge("other_protocol" if other else "challenge_invalid")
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
        or not all(_is_standard(a.raw, version) for a in accepted),
    )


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


def _is_standard(raw: dict[str, Any], version: int) -> bool:
    price = raw.get("maxAmountRequired" if version == 1 else "amount")
    return isinstance(price, str) and "payTo" in raw and (":" in raw["network"]) == (version != 1)


def _disagree(header: tuple[Accepted, ...], body: tuple[Accepted, ...]) -> bool:
    """A v1 body beside a v2 header often names fewer networks, which is no disagreement."""
    first, second = {a.offer for a in header}, {a.offer for a in body}
    shared = {(o.scheme, o.network) for o in first} & {(o.scheme, o.network) for o in second}
    return not shared or any((o.scheme, o.network) in shared for o in first ^ second)
