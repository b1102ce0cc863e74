"""Each call to the API, written once with no I/O: it yields requests and is sent their answers."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote as escaped

import httpx
import msgspec

from probelog_client.answers import Decision, Endpoint, Quote, Score, Service, Tier, Verdict
from probelog_client.errors import ApiError, PaymentRequired, ProbelogError, Unverified
from probelog_client.nesting import shallow
from probelog_client.proofs import verify_inclusion
from probelog_client.signatures import read_key, verify_signed
from probelog_client.urls import may_mean, public_part

T = TypeVar("T")
Steps: TypeAlias = Generator[httpx.Request, httpx.Response, T]

NO_QUOTE = Quote()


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
        """Whether to pay this quote at the URL that you are calling."""
        url = public_part(url)
        key = self._pinned() if verify else None
        answer = yield from self._object("/api/v1/decision", url=url, **msgspec.to_builtins(quote))
        if key is None:
            return _decoded(str(answer.get("signed_payload")), Decision)
        decision = _converted(verify_signed(answer, key), Decision)
        if (decision.url, decision.quote) != (url, quote):
            raise Unverified("The signed decision is about another URL or quote.")
        return decision

    def score(self, url: str, *, payment: str | None = None) -> Steps[Score | None]:
        """None until a purchase has counted. `payment` is a PAYMENT-SIGNATURE header."""
        url, key = public_part(url), self._pinned()
        headers = {"PAYMENT-SIGNATURE": payment} if payment else {}
        if (answer := (yield from _or_none(self._object("/score", headers, service=url)))) is None:
            return None
        score = _converted(verify_signed(answer, key), Score)
        if not may_mean(url, score.service):
            raise Unverified("The signed score is about another endpoint.")
        return score

    def tier(self, url: str) -> Steps[Tier | None]:
        """None until a purchase has counted. It is not signed."""
        answer = yield from _or_none(self._object(f"/tier/{escaped(public_part(url), safe='')}"))
        return None if answer is None else _converted(answer, _Tiered).tier

    def services(self) -> Steps[list[Service]]:
        """Every endpoint that the oracle has bought from, best first."""
        return _decoded((yield from self._get("/api/services")), list[Service])

    def search(
        self, words: str, *, tier: Tier | None = None, limit: int = 100
    ) -> Steps[list[Endpoint]]:
        """Endpoints with all these words in their URL, name or description, in no useful order."""
        answer = yield from self._object("/api/v1/endpoints", q=words, tier=tier, limit=limit)
        return _converted(answer.get("endpoints"), list[Endpoint])

    def wallet(self, address: str, *, chain: str | None = None) -> Steps[Verdict]:
        """Whether to accept this wallet as a customer. Needs an API key."""
        return self._verdict("wallets", address, chain=chain)

    def payee(self, address: str, *, chain: str | None = None) -> Steps[Verdict]:
        """Whether to pay this wallet. Needs an API key."""
        return self._verdict("payees", address, chain=chain)

    def agent(
        self, agent_id: int | str, *, wallet: str | None = None, chain: str | None = None
    ) -> Steps[Verdict]:
        """Whether to accept this ERC-8004 agent. Needs an API key."""
        return self._verdict("agents", str(agent_id), wallet=wallet, chain=chain)

    def event(self, seq: int, *, day: str | None = None) -> Steps[dict[str, Any]]:
        """A ledger entry, proved to be under the current checkpoint or that of a sealed `day`."""
        if not self.log_key:
            raise ProbelogError("Proofs need log_key=, the text of /log/vkey.")
        entry = yield from self._get(f"/api/v1/events/{seq:d}")
        proof = yield from self._get(f"/api/v1/events/{seq:d}/proof", day=day)
        if verify_inclusion(entry, proof.decode(errors="replace"), self.log_key) != seq:
            raise Unverified("The proof is for another entry.")
        return _decoded(entry, dict[str, Any])

    def published_key(self) -> Steps[str]:
        """The newest scorecard key, on the oracle's word. Fetch it once, and keep it to pin."""
        pem = yield from self._get("/.well-known/probelog-pubkey", newest="true")
        read_key(key := pem.decode(errors="replace"))
        return key

    def _pinned(self) -> str:
        if not self.key:
            raise ProbelogError("Signed answers need key=, from /.well-known/probelog-pubkey.")
        return self.key

    def _verdict(self, kind: str, subject: str, **query: str | None) -> Steps[Verdict]:
        if not (subject := subject.strip()).isalnum():
            raise ProbelogError("An address is 0x and 40 hex digits, and an agent's id a number.")
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        answer = yield from self._object(f"/api/v1/{kind}/{subject}/score", headers, **query)
        if kind == "payees":
            flags = _converted(answer.get("signals"), dict[str, Any]).get("flags")
            return _converted(answer | {"wallet": answer.get("payee"), "reasons": flags}, Verdict)
        return _converted(answer | {"score": answer.get("trustScore")}, Verdict)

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
        response = yield request
        if response.status_code != 200:
            raise _error_in(response)
        return response.content


class _Tiered(msgspec.Struct):
    tier: Tier


class _Failure(msgspec.Struct):
    error: str = ""
    reason: str = "Check that the oracle's URL is that of a running Probelog."


def _error_in(response: httpx.Response) -> ApiError:
    try:
        failure = _decoded(response.content, _Failure)
    except Unverified:
        failure = _Failure()
    if terms := response.headers.get("PAYMENT-REQUIRED"):
        return PaymentRequired(failure.error, failure.reason, terms)
    return ApiError(response.status_code, failure.error, failure.reason)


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
