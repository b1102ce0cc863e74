"""Reads a source that anyone may submit: one endpoint, or a seller's discovery document.

A URL becomes a listing only by answering with a challenge itself. No request leaves the origin
that was submitted, whether a document or a redirect points elsewhere.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import httpx

from ledger.text import clean
from probers.catalog.discovery import DOCUMENT_PATHS, Draft, drafts_in
from probers.catalog.listings import Unusable, has_own_example, listed_url, read_listing, stated_url
from probers.challenge import Challenge, parse_challenge
from probers.checking.documents import dig, integer, parse
from probers.liveness.requests import SAFE_METHODS, ListedRequest, listed_request, methods_to_try
from probers.outbound.client import MAX_BODY_BYTES, MAX_REDIRECTS, Fetched, Outbound
from projections.rules.urls import BadUrl, normalise_url, split_url

MAX_DOCUMENT_BYTES = 2 * 1024 * 1024
MAX_ENDPOINTS = 100  # of one document
ASKED_AT_ONCE = 10
MAX_SHOWN_CHARS = 200


class Unanswered(Unusable):
    """It may be a passing failure, or ours."""


@dataclass
class Reading:
    items: list[dict[str, Any]] = field(default_factory=list)  # as a catalog would list them
    problems: list[str] = field(default_factory=list)  # for the submitter, and never the ledger
    unsure: bool = False  # something did not answer, so what is absent may not be gone

    def note(self, url: str, error: Unusable) -> None:
        self.problems.append(f"{clean(url, MAX_SHOWN_CHARS)}: {error}.")
        self.unsure |= isinstance(error, Unanswered)


def sources_of(url: str) -> list[str]:
    """What to read for a submitted URL. An origin may also sell at its root."""
    origin, path = split_url(url)
    if path in ("/", *DOCUMENT_PATHS) and "?" not in url:
        return [origin + one for one in (*DOCUMENT_PATHS, "/")]
    return [url]


async def read_source(outbound: Outbound, url: str) -> Reading:
    reading, turns = Reading(), asyncio.Semaphore(ASKED_AT_ONCE)
    origin, path = split_url(url)
    try:
        drafts = await _drafts(outbound, url) if path in DOCUMENT_PATHS else [{"resource": url}]
    except Unusable as error:
        reading.note(url, error)
        return reading
    if len(drafts) > MAX_ENDPOINTS:
        reading.note(url, Unusable(f"only its first {MAX_ENDPOINTS} endpoints are read"))

    async def confirmed(draft: Draft) -> dict[str, Any] | None:
        try:
            async with turns:
                return await _with_terms(outbound, origin, draft)
        except Unusable as error:
            reading.note(stated_url(draft), error)
            return None

    reading.items += filter(None, await asyncio.gather(*map(confirmed, drafts[:MAX_ENDPOINTS])))
    return reading


async def challenge_to(outbound: Outbound, request: ListedRequest) -> Challenge:
    """The terms that the request's own origin answers it with. Raises Unusable."""
    fetched = await _fetch_on_origin(outbound, request)
    if fetched.status != httpx.codes.PAYMENT_REQUIRED:
        raise Unusable(f"it answered {request.method} with {fetched.status}, and not 402")
    if (challenge := parse_challenge(fetched.headers, fetched.body)).problem:
        raise Unusable(f"its 402 holds no offer that we can read ({challenge.problem})")
    return challenge


async def _drafts(outbound: Outbound, url: str) -> list[Draft]:
    fetched = await _fetch_on_origin(outbound, ListedRequest("GET", url), MAX_DOCUMENT_BYTES)
    if fetched.status != httpx.codes.OK:
        raise Unusable(f"it answered with {fetched.status}")

    def read() -> list[Draft]:
        document = parse(fetched.body, parse_int=integer)
        return list(islice(drafts_in(document, url), MAX_ENDPOINTS + 1))

    try:
        drafts = await asyncio.to_thread(read)
    except (ValueError, RecursionError):
        raise Unusable("it is not JSON") from None
    if not drafts:
        raise Unusable("it has no `resources`, and no GET or POST with `x-payment-info` or a 402")
    return drafts


async def _with_terms(outbound: Outbound, origin: str, draft: Draft) -> dict[str, Any]:
    """The draft, completed by the endpoint's challenge. An example in that comes first."""
    if split_url(url := listed_url(draft))[0] != origin:
        raise Unusable("it is on another origin, which must be submitted by itself")
    listing = (await asyncio.to_thread(read_listing, url, draft)).listing
    errors: list[Unusable] = []
    for method in methods_to_try(listing.method):
        request = listed_request(url, method, listing.example)
        if method not in SAFE_METHODS or request.has_placeholder:
            raise Unusable("we send only GET and POST, and need an example for a placeholder")
        try:
            terms = (await challenge_to(outbound, request)).document or {}
        except Unusable as error:
            errors.append(error)
            continue
        return await asyncio.to_thread(_item, draft | {"resource": url, "method": method}, terms)
    raise max(errors, key=lambda error: isinstance(error, Unanswered))


def _item(draft: Draft, terms: Mapping[str, Any]) -> dict[str, Any]:
    said = {key: terms[key] for key in ("x402Version", "accepts") if key in terms}
    said |= {k: v for k in ("description", "mimeType") if (v := dig(terms, "resource", k))}
    said["extensions"] = {"bazaar": dig(terms, "extensions", "bazaar")}
    if "extensions" in draft and not has_own_example(said):
        del said["extensions"]
    read_listing(draft["resource"], item := draft | said)  # it refuses what a sync would skip
    return item


async def _fetch_on_origin(
    outbound: Outbound, request: ListedRequest, max_bytes: int = MAX_BODY_BYTES
) -> Fetched:
    url = request.url
    for _ in range(MAX_REDIRECTS):
        fetched = await outbound.fetch(
            request.method,
            url,
            headers=request.headers,
            body=request.body,
            max_body_bytes=max_bytes,
            follow_redirects=False,
        )
        status = fetched.status or 0
        if fetched.error or status >= 500 or status == httpx.codes.TOO_MANY_REQUESTS:
            raise Unanswered(f"the request failed ({fetched.error or status})")
        if not (httpx.codes.is_redirect(status) and "location" in fetched.headers):
            return fetched
        try:
            url = normalise_url(str(httpx.URL(url).join(fetched.headers["location"])))
        except (BadUrl, httpx.InvalidURL, ValueError):
            raise Unusable("it redirects to something that is no URL") from None
        if split_url(url)[0] != split_url(request.url)[0]:
            raise Unusable("it redirects to another origin, which must be submitted by itself")
    raise Unusable("it redirects too often")
