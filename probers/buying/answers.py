"""What is kept of a seller's answer to a paid request. Our signature and secrets never are."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx

from ledger.blobs import Blob
from ledger.events.payments import (
    Cause,
    PaymentAnsweredV2,
    PaymentAuthorized,
    StatedReason,
    WaitEnd,
)
from ledger.events.templates import TemplateSpec
from probers.buying.waiting import Received
from probers.buying.wallet import RECEIPT_HEADERS, Payment
from probers.challenge import CHALLENGE_HEADER
from probers.checking.bodies import read_json
from probers.checking.documents import words_of
from probers.checking.evaluation import Answer
from probers.checking.masks import mask_secrets
from projections.rules.networks import normalise_transaction

PIECE_CHARS = 24  # a whole number of base64 groups, and too long to match by chance
MAX_REASON_CHARS = 500
MAX_REASONS = 20
_CLAIM = re.compile(rb'"(?:transaction|txHash)"\s*:\s*"(0x[0-9a-fA-F]{64}|[1-9A-Za-z]{64,88})"')
_REASON_KEY = re.compile(r"err|reason|message|msg|detail|code|title", re.IGNORECASE)
_TERMS_KEYS = frozenset({"accepts", "extensions", "resource", "input", "example"})
_NOT_CHARGED = re.compile(
    r"payment (?:\w+ )?not (?:been |be )?(?:charged|collected|taken)|payment will not be \w+"
)
# An input that is named after payments, as in "monthly_payment is required".
_INPUT_NAME = re.compile(
    r"\b(?:(?!(?:x|bad|duplicate|invalid|missing|no)_)[a-z]{1,20}_payment\b|payment_?(?:id|hash|type|count)\b)",
    re.IGNORECASE,
)
_NEAR = r"(?: \w+){0,4} "
_US = r"(?:payer|sender|buyer|wallet|address|account)"
_REFUSED = (
    r"(?:banned|blacklisted|blocked|blocklisted|denied|denylisted|flagged|frozen|sanctioned"
    r"|refuse[ds]|reject(?:ed|s)|restricted|not (?:allowed|permitted|eligible))"
)
_FAILED = (
    r"(?:declined|denied|error|expired|fail\w*|invalid|malformed|missing|not|refused|rejected"
    r"|required|unable|unsupported)"
)
_REASONS: tuple[tuple[StatedReason, str], ...] = (
    # These sound like ours, but are about the seller's own wallet or its facilitator's.
    ("payment", r"to address kyt|insufficient funds for gas"),
    ("payment", rf"(?:recipient|payee|pay to|relayer){_NEAR}(?:{_REFUSED}|insufficient)"),
    ("wallet", r"kyt|ofac|aml|blocked by location|risk rejected"),
    ("wallet", r"(?:sanctions?|compliance) (?:check|policy|screening)"),
    ("wallet", rf"{_US}(?: (?!payment|signature)\w+){{0,4}} {_REFUSED}"),
    ("wallet", rf"{_REFUSED}(?: the| this| your)? {_US}"),
    ("funds", r"(?:insufficient|not enough)(?: usdc| token| wallet)? (?:funds|balance|usdc)"),
    ("funds", r"exceeds balance|balance (?:is )?too low"),
    ("validity", rf"valid before|(?:validity|authori[sz]ation){_NEAR}(?:too short|expire[ds])"),
    ("validity", rf"(?:deadline|expiry|expiration|timeout){_NEAR}too (?:short|soon)"),
    ("validity", rf"validity{_NEAR}(?:at least|insufficient|minimum)|payment (?:has )?expired"),
    ("payment", r"invalid exact|settle exact|facilitator|nonce already used|extension echo"),
    ("payment", r"invalid transaction state|unexpected (?:settle|verify)"),
    ("payment", r"no matching payment|invalid x version|(?:verify|settle) (?:\w+ )?payment"),
    ("payment", r"(?:bad|duplicate|replayed) payment|x (?:verification|settlement) failed"),
    ("payment", rf"(?:payment|settlement)(?! (?:amount|date|term|period)){_NEAR}{_FAILED}"),
    ("payment", rf"{_FAILED} (?:x )?payment(?! (?:amount|date|term|period))"),
)


def kept_answer(received: Received, payment: Payment, spec: TemplateSpec | None) -> Answer | None:
    def masked(content: bytes) -> bytes:
        content = mask_payment(content, payment)
        return mask_secrets(content, spec) if spec else content

    if (fetched := received.fetched).status is None:
        return None
    content_type = masked(fetched.headers.get("Content-Type", "").encode()).decode()
    whole, failed = not fetched.error, received.kind in ("empty", "error", "not_json")
    return Answer(fetched.status, content_type, masked(fetched.body), whole, failed)


def answer_event(
    signed: PaymentAuthorized,
    payment: Payment,
    received: Received,
    cause: Cause | None,
    body: Blob | None,
    now: int,
) -> PaymentAnsweredV2:
    fetched, has_content = received.fetched, received.kind == "content"
    served = has_content and httpx.codes.is_success(fetched.status or 0)
    our_end: WaitEnd = "prober" if signed.shortened else "deadline"
    return PaymentAnsweredV2(
        signed.url,
        signed.nonce,
        now,
        status=fetched.status,
        error=fetched.error,
        fault="prober" if cause else "seller" if fetched.error and not served else None,
        latency_us=fetched.latency_us,
        has_content=has_content,
        body=body.digest if body else None,
        claimed_tx=_claimed_transaction(fetched.headers, payment),
        body_kind=received.kind,
        stated=None if served else stated_reason(fetched.headers, fetched.body),
        ended_by=our_end if received.timed_out else "seller",
        ticket=received.ticket,
        cause=cause,
    )


def _claimed_transaction(headers: httpx.Headers, payment: Payment) -> str | None:
    for receipt in _decoded(headers, *RECEIPT_HEADERS):
        if claim := _CLAIM.search(mask_payment(receipt, payment)):
            return normalise_transaction(claim[1].decode())
    return None


def stated_reason(headers: httpx.Headers, body: bytes) -> StatedReason | None:
    """What a seller that did not serve us says of the payment. Its words are never kept."""
    documents = [read_json(one) for one in _decoded(headers, CHALLENGE_HEADER, *RECEIPT_HEADERS)]
    if (document := read_json(body)) is None and not body.lstrip().startswith(b"<"):
        document = body[:MAX_REASON_CHARS].decode(errors="replace")
    texts = [text for one in (*documents, document) for text in _reasons_in(one)][:MAX_REASONS]
    texts = [_INPUT_NAME.sub("input", text[:MAX_REASON_CHARS]) for text in texts]
    sentences = [one for text in texts for one in text.split(". ")]
    said = _NOT_CHARGED.sub(".", " . ".join(" ".join(words_of(one)) for one in sentences))
    return next((code for code, words in _REASONS if re.search(rf"\b(?:{words})\b", said)), None)


def _reasons_in(node: Any, depth: int = 4) -> Iterator[str]:
    """Only under keys that name a reason: the terms beside them may speak of anything."""
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict):
        inner = [v for k, v in node.items() if isinstance(v, dict) and k not in _TERMS_KEYS]
        named = [v for k, v in node.items() if _REASON_KEY.search(k) and not isinstance(v, dict)]
        yield from _reasons_in(named + inner, depth)
    elif isinstance(node, list) and depth:
        for part in node[:MAX_REASONS]:
            yield from _reasons_in(part, depth - 1)


def _decoded(headers: httpx.Headers, *names: str) -> Iterator[bytes]:
    for name in names:
        with suppress(ValueError):
            yield base64.urlsafe_b64decode(headers.get(name, "") + "==")


def mask_payment(content: bytes, payment: Payment) -> bytes:
    """Zeroes an echo of our header, or of its signature, plain or in base64, whole or cut."""
    content = content.replace(payment.header.encode(), b"0" * len(payment.header))
    digits = payment.signature.removeprefix("0x").encode()
    for start in range(0, len(digits) - PIECE_CHARS + 1, PIECE_CHARS):
        piece = digits[start : start + PIECE_CHARS]
        # Base64 spells a text in three ways, depending on where it begins.
        encoded = [base64.b64encode(piece[shift:][: PIECE_CHARS - 3]) for shift in range(3)]
        for spelling in (piece, piece.lower(), piece.upper(), *encoded):
            content = content.replace(spelling, b"0" * len(spelling))
    return content
