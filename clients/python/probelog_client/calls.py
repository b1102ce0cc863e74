"""Each call to the API, written once with no I/O: it yields requests and is sent their answers."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias, TypeVar
from urllib.parse import quote as escaped

import httpx
import msgspec
from msgspec.structs import replace

from probelog_client.answers import (
    Decision,
    Endpoint,
    Explanation,
    Listings,
    Quote,
    Recommendation,
    Score,
    Service,
    Tier,
    Verdict,
)
from probelog_client.errors import ApiError, PaymentRequired, ProbelogError, Unverified
from probelog_client.memory import Memory
from probelog_client.nesting import shallow
from probelog_client.signatures import read_key, verify_inclusion, verify_signed
from probelog_client.spending import Usdc, atomic, in_usdc
from probelog_client.urls import choose_listings, may_mean, public_part, query_of

T = TypeVar("T")
Steps: TypeAlias = Generator[httpx.Request, httpx.Response, T]
Answered: TypeAlias = tuple[list[Decision], Listings]

NO_QUOTE = Quote()
MAX_CANDIDATES = 4
_WORST_FIRST = ("BLOCK", "WARN", "ALLOW")
_AMBIGUOUS = "Several listings share this path, and the query does not choose one of them."


@dataclass
class Calls:
    url: str
    key: str | None = None
    log_key: str | None = None
    api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.url = public_part(self.url).rstrip("/")
        self.api_key = self.api_key and self.api_key.strip()
        if self.key:
            read_key(self.key)

    def decision(
        self, url: str, quote: Quote = NO_QUOTE, *, verify: bool = True
    ) -> Steps[Decision]:
        """Whether to pay this quote at the URL that you are calling.

        The oracle is sent no query but that of one of its own listings.
        """
        plain, key = public_part(url), self._pinned() if verify else None
        if not query_of(url):
            decision = yield from self._decision(plain, quote, key)
            if "?" not in (decision.service or ""):
                return decision
        urls, sure, listings = yield from self._meant(url, key)
        decisions = []
        for meant in urls:
            decisions.append((yield from self._decision(meant, quote, key)))
        return _worst(decisions, sure, listings)

    def decisions(
        self, url: str, quotes: tuple[Quote, ...], memory: Memory[Answered], *, verify: bool
    ) -> Steps[list[Decision]]:
        """The same for each offer of a challenge, in one request unless listings share the path."""
        plain, key = public_part(url), self._pinned() if verify else None
        decisions, listings = yield from self._answered(plain, quotes, key, memory)
        if not query_of(url) and "?" not in (decisions[0].service or ""):
            return decisions
        urls, sure = _chosen(url, listings)
        by_url = []
        for meant in urls:
            if meant == plain:
                by_url.append(decisions)
            else:
                by_url.append((yield from self._answered(meant, quotes, key, memory))[0])
        return [_worst(by_quote, sure, listings) for by_quote in zip(*by_url, strict=True)]

    def score(self, url: str, *, payment: str | None = None) -> Steps[Score | None]:
        """None until a purchase has counted. `payment` is a PAYMENT-SIGNATURE header."""
        key, headers = self._pinned(), {"PAYMENT-SIGNATURE": payment} if payment else {}
        if (meant := (yield from self._surely_meant(url))) is None:
            return None
        if (
            answer := (yield from _or_none(self._object("/score", headers, service=meant)))
        ) is None:
            return None
        score = _converted(verify_signed(answer, key), Score)
        if not (score.service == meant if "?" in meant else may_mean(meant, score.service)):
            raise Unverified("The signed score is about another endpoint.")
        return score

    def tier(self, url: str) -> Steps[Tier | None]:
        """None until a purchase has counted. It is not signed."""
        if (meant := (yield from self._surely_meant(url))) is None:
            return None
        answer = yield from _or_none(self._object(f"/tier/{escaped(meant, safe='')}"))
        return None if answer is None else _converted(answer, _Tiered).tier

    def services(self) -> Steps[list[Service]]:
        """Every endpoint that the oracle has bought from, best first."""
        return _decoded((yield from self._get("/api/services")), list[Service])

    def search(
        self,
        words: str,
        *,
        max_price: Usdc | None = None,
        tier: Tier | None = None,
        decision: Recommendation | None = None,
        capability: str | None = None,
        host: str | None = None,
        limit: int = 100,
    ) -> Steps[list[Endpoint]]:
        """Endpoints that fit these words, in the oracle's order. `max_price` is in USDC."""
        answer = yield from self._object(
            "/api/v1/endpoints",
            q=words,
            maxPrice=None if max_price is None else in_usdc(atomic(max_price, "max_price")),
            tier=tier,
            decision=decision,
            capability=capability,
            host=host,
            limit=limit,
        )
        return _converted(answer.get("endpoints"), list[Endpoint])

    def wallet(
        self, address: str, *, chain: str | None = None, verify: bool = True
    ) -> Steps[Verdict]:
        """Whether to accept this wallet as a customer. Needs an API key."""
        return self._verdict("wallet", address, chain, verify=verify)

    def payee(self, address: str, *, chain: str | None = None) -> Steps[Verdict]:
        """Whether to pay this wallet. Needs an API key."""
        return self._verdict("payee", address, chain)

    def agent(
        self, agent_id: int | str, *, wallet: str | None = None, chain: str | None = None
    ) -> Steps[Verdict]:
        """Whether to accept this ERC-8004 agent. Needs an API key."""
        return self._verdict("agent", str(agent_id), chain, wallet)

    def event(self, seq: int, *, day: str | None = None) -> Steps[dict[str, Any]]:
        """A ledger entry, proved to be under the current checkpoint or that of a sealed `day`."""
        if not self.log_key:
            raise ProbelogError("Proofs need log_key=, the text of /log/vkey.")
        entry = yield from self._get(f"/api/v1/events/{seq:d}")
        proof = yield from self._get(f"/api/v1/events/{seq:d}/proof", day=day)
        if verify_inclusion(entry, proof.decode(errors="replace"), self.log_key) != seq:
            raise Unverified("The proof is for another entry.")
        return _decoded(entry, dict[str, Any])

    def reasons(self) -> Steps[dict[str, dict[str, Explanation]]]:
        """Each reason code in words, by the kind of answer: `decision`, `wallet`, `l0` and more."""
        answer = yield from self._get("/api/v1/reasons")
        return _decoded(answer, dict[str, dict[str, Explanation]])

    def published_key(self) -> Steps[str]:
        """The newest scorecard key, on the oracle's word. Fetch it once, and keep it to pin."""
        pem = yield from self._get("/.well-known/probelog-pubkey", newest="true")
        read_key(key := pem.decode(errors="replace"))
        return key

    def _pinned(self) -> str:
        if not self.key:
            raise ProbelogError("Signed answers need key=, from /.well-known/probelog-pubkey.")
        return self.key

    def _decision(self, url: str, quote: Quote, key: str | None) -> Steps[Decision]:
        answer = yield from self._object("/api/v1/decision", url=url, **msgspec.to_builtins(quote))
        return _decision_in(answer, key, url, quote)

    def _answered(
        self, url: str, quotes: tuple[Quote, ...], key: str | None, memory: Memory[Answered]
    ) -> Steps[Answered]:
        if kept := memory.recall((url, quotes)):
            return kept
        body = {"url": url, "accepts": list(map(_offer_of, quotes)), "listings": True}
        path = f"{self.url}/api/v1/decisions"
        request = httpx.Request("POST", path, json=body, headers=self._authorization())
        answer = _decoded(_content((yield request)), _Decisions)
        if len(answer.decisions) != len(quotes):
            raise Unverified("The answer does not have one decision for each offer.")
        decisions = [
            answer.completed(_decision_in(signed, key, url, quote), key)
            for signed, quote in zip(answer.decisions, quotes, strict=True)
        ]
        listings = _listings_in(answer.listings, key, url)
        until = min(listings.expires_at, *(one.expires_at for one in decisions))
        memory.keep((url, quotes), (decisions, listings), until)
        return decisions, listings

    def _meant(self, url: str, key: str | None) -> Steps[tuple[list[str], bool, Listings]]:
        plain = public_part(url)
        found = _listings_in((yield from self._object("/api/v1/listings", url=plain)), key, plain)
        return *_chosen(url, found), found

    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def _surely_meant(self, url: str) -> Steps[str | None]:
        if not query_of(url):
            return public_part(url)
        urls, sure, _ = yield from self._meant(url, self.key)
        return urls[0] if sure else None

    def _verdict(
        self,
        kind: str,
        name: str,
        chain: str | None,
        wallet: str | None = None,
        verify: bool = True,
    ) -> Steps[Verdict]:
        if not (name := name.strip().lower()).isalnum():
            raise ProbelogError("An address is 0x and 40 hex digits, and an agent's id a number.")
        path = f"/api/v1/{kind}s/{name}/score"
        answer = yield from self._object(path, self._authorization(), chain=chain, wallet=wallet)
        if verify and not self.key:
            self.key = yield from self.published_key()
        signed = _payload(answer, self.key if verify else None)
        about = _converted(signed, _About)
        if (about.subject.kind, about.subject.id.lstrip("0")) != (kind, name.lstrip("0")):
            raise Unverified("The signed verdict is about another subject.")
        if not about.fits(chain, wallet and wallet.strip().lower()):
            raise Unverified(
                f"The signed verdict is for another wallet or chain ({about.chain!r})."
            )
        if kind == "payee":
            flags = _converted(signed.get("signals"), dict[str, Any]).get("flags")
            return _converted(signed | {"wallet": signed.get("payee"), "reasons": flags}, Verdict)
        return _converted(signed | {"score": signed.get("trustScore")}, Verdict)

    def _object(
        self, path: str, headers: dict[str, str] | None = None, /, **query: str | int | None
    ) -> Steps[dict[str, Any]]:
        return _decoded((yield from self._get(path, headers, **query)), dict[str, Any])

    def _get(
        self, path: str, headers: dict[str, str] | None = None, /, **query: str | int | None
    ) -> Steps[bytes]:
        params = {name: value for name, value in query.items() if value is not None}
        try:
            request = httpx.Request("GET", self.url + path, params=params, headers=headers)
        except (httpx.InvalidURL, UnicodeError):
            raise ProbelogError("An argument is too long, or is not valid text.") from None
        return _content((yield request))


class _Decisions(msgspec.Struct):
    decisions: list[dict[str, Any]]
    listings: dict[str, Any]
    explanations: dict[str, str] = {}
    alternative: dict[str, Any] | None = None

    def completed(self, decision: Decision, key: str | None) -> Decision:
        """With its reasons in words, and the alternative if that has a signed, fresh ALLOW."""
        words = tuple(filter(None, map(self.explanations.get, decision.reasons)))
        other = _converted(_payload(self.alternative, key), Decision) if self.alternative else None
        good = other and other.recommendation == "ALLOW" and other.expires_at > datetime.now(UTC)
        url = other.service if other and good else None
        return replace(decision, explanations=words, alternative=url)


def _offer_of(quote: Quote) -> dict[str, Any]:
    """All that the oracle is told of an offer. The rest may repeat the caller's query."""
    offer: dict[str, Any] = msgspec.to_builtins(quote)
    method = offer.pop("transferMethod")
    return offer | ({"extra": {"assetTransferMethod": method}} if method else {})


def _decision_in(answer: dict[str, Any], key: str | None, url: str, quote: Quote) -> Decision:
    decision = _converted(_payload(answer, key), Decision)
    if (decision.url, decision.quote) != (url, quote):
        raise Unverified("The signed decision is about another URL or quote.")
    return decision


def _listings_in(answer: dict[str, Any], key: str | None, url: str) -> Listings:
    found = _converted(_payload(answer, key), Listings)
    if found.url != url:
        raise Unverified("The signed listings are about another URL.")
    return found


def _chosen(url: str, found: Listings) -> tuple[list[str], bool]:
    """The URLs to ask about, and whether `url` surely means them."""
    if len(found.listings) < 2:
        return [public_part(url)], True
    urls, sure = choose_listings(url, found.listings)
    whole = found.complete or query_of(urls[0]) == query_of(url)
    return urls[:MAX_CANDIDATES], sure and whole and len(urls) <= MAX_CANDIDATES


def _worst(decisions: Sequence[Decision], sure: bool, listings: Listings) -> Decision:
    """Of the decisions on the listings that a URL may mean, with every reason that is as bad."""
    worst = min(decisions, key=lambda one: _WORST_FIRST.index(one.recommendation))
    if not sure:
        found: Recommendation = "BLOCK" if worst.recommendation == "BLOCK" else "WARN"
        worst = replace(worst, recommendation=found, tier="unrated")
        worst = replace(worst, reasons=("ambiguous_endpoint",), explanations=(_AMBIGUOUS,))
    alike = [worst, *(one for one in decisions if one.recommendation == worst.recommendation)]
    return replace(
        worst,
        reasons=tuple(dict.fromkeys(code for one in alike for code in one.reasons)),
        explanations=tuple(dict.fromkeys(words for one in alike for words in one.explanations)),
        expires_at=min(listings.expires_at, *(one.expires_at for one in decisions)),
    )


class _Tiered(msgspec.Struct):
    tier: Tier


class _Subject(msgspec.Struct):
    kind: str
    network: str
    id: str
    claimed_wallet: str | None = None  # given for an agent whose registered wallet it is not


class _About(msgspec.Struct):
    """What a signed verdict answers."""

    kind: Literal["verdict"]
    subject: _Subject
    chain: str
    wallet: str | None = None

    def fits(self, chain: str | None, wallet: str | None) -> bool:
        """True if it is on this chain and, for an agent, weighs this claim of its wallet."""
        asked = re.sub(r"[\s_]+", "-", str(chain or "base").strip().lower()).removesuffix(
            "-mainnet"
        )
        if asked != self.chain and self.subject.network not in (asked, f"eip155:{asked}"):
            return False
        if self.subject.claimed_wallet:
            return self.subject.claimed_wallet == wallet
        return wallet is None or self.wallet in (None, wallet)


class _Failure(msgspec.Struct):
    error: str = ""
    reason: str = "Check that the oracle's URL is that of a running Probelog."


def _payload(answer: dict[str, Any], key: str | None) -> dict[str, Any]:
    """What the answer signs, verified if there is a key."""
    if key:
        return verify_signed(answer, key)
    return _decoded(str(answer.get("signed_payload")), dict[str, Any])


def _content(response: httpx.Response) -> bytes:
    if response.status_code == 200:
        return response.content
    try:
        failure = _decoded(response.content, _Failure)
    except Unverified:
        failure = _Failure()
    if terms := response.headers.get("PAYMENT-REQUIRED"):
        raise PaymentRequired(failure.error, failure.reason, terms)
    raise ApiError(response.status_code, failure.error, failure.reason)


def _or_none(steps: Steps[T]) -> Steps[T | None]:
    try:
        return (yield from steps)
    except ApiError as error:
        if error.code == "not_found":
            return None
        raise


def _decoded(text: bytes | str, shape: type[T]) -> T:
    try:
        return _converted(msgspec.json.decode(shallow(text)), shape)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise Unverified("The answer is not JSON. Check the oracle's URL.") from None


def _converted(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise Unverified(f"The answer is not in Probelog's shape: {error}.") from None
