"""Probes one endpoint: three reachability samples, then the L0 challenge."""

from contextlib import suppress
from dataclasses import dataclass

import httpx
import structlog
from msgspec.structs import replace

from ledger.blobs import Blob
from ledger.clock import Clock
from ledger.events.base import Value
from ledger.events.catalog import ExampleInput, Offer
from ledger.events.probes import EndpointProbed, L0Reason, L0ResultV2, Sample, probed
from ledger.events.templates import TemplateSpec
from probers.challenge import CHALLENGE_HEADER, Challenge, parse_challenge
from probers.checking.requests import SecretUnavailable, make_request, secret_names
from probers.liveness.requests import SAFE_METHODS, listed_request, methods_to_try
from probers.liveness.verdicts import doubt, l0_of, not_passed, sample_of
from probers.outbound.client import TIMEOUT_S, TO_GET_STATUSES, Fetched, Outbound
from projections.rules.urls import host_of

SAMPLES = 3
HEAD_REFUSED = (405, 501)  # the sample is then taken with GET
MAX_KEPT_BYTES = 128 * 1024
_KEPT_HEADERS = (CHALLENGE_HEADER.lower().encode(), b"www-authenticate")
_CHANGING_METHODS = ("PUT", "PATCH", "DELETE")
_TEMPLATE_MAY_HELP = ("input_needed", "blocked", "method_unknown", "unsafe_method", "path_template")

log = structlog.get_logger()

_Answer = tuple[L0ResultV2, Blob | None]


class Target(Value, frozen=True):
    """All that a vantage needs to know of an endpoint."""

    url: str
    method: str | None = None
    example: ExampleInput = ExampleInput()
    offers: tuple[Offer, ...] = ()  # as listed
    template: TemplateSpec | None = None
    challenge_only: bool = False  # a retry takes no samples, so a failure is not weighted twice


@dataclass(frozen=True, slots=True)
class Observation:
    event: EndpointProbed
    response: Blob | None = None


@dataclass(frozen=True)
class Prober:
    outbound: Outbound
    vantage: str
    clock: Clock
    timeout_s: float = TIMEOUT_S

    async def probe(self, target: Target) -> Observation:
        """Never raises: a bug of ours that one seller trips must not stop the others' probes."""
        try:
            samples = () if target.challenge_only else await self._samples(target)
            l0, response = await self._challenge(target)
        except Exception:
            log.exception("probe.failed", host=host_of(target.url))
            return self.unobserved(target, "prober_error")
        l0 = replace(l0, response=response.digest) if response else l0
        event = probed(target.url, self.clock(), self.vantage, l0, samples)
        return Observation(event, response)

    def unobserved(self, target: Target, reason: L0Reason) -> Observation:
        samples = () if target.challenge_only else (Sample(error=reason, fault="prober"),)
        l0 = not_passed(reason)
        return Observation(probed(target.url, self.clock(), self.vantage, l0, samples))

    async def _samples(self, target: Target) -> tuple[Sample, ...]:
        request = listed_request(target.url, "HEAD", target.example)
        samples = []
        for _ in range(SAMPLES):
            fetched = await self._headers_of("HEAD", request.url)
            if fetched.status in HEAD_REFUSED:
                fetched = await self._headers_of("GET", request.url)
            samples.append(sample_of(fetched, target.example, placeholder=request.has_placeholder))
        return tuple(samples)

    async def _headers_of(self, method: str, url: str) -> Fetched:
        return await self.outbound.fetch(method, url, timeout_s=self.timeout_s, max_body_bytes=None)

    async def _challenge(self, target: Target) -> _Answer:
        answers = []
        for method in methods_to_try(target.method):
            answers.append(await self._ask_as_listed(target, method))
            if answers[-1][0].verdict == "pass":
                break
        best = min(answers, key=lambda answer: doubt(answer[0]))
        if target.template and best[0].reason in _TEMPLATE_MAY_HELP:
            with suppress(SecretUnavailable):
                templated = await self._ask_by_template(target, target.template)
                if templated[0].status == 402:  # anything else may be the template's mistake
                    return templated
        return best

    async def _ask_as_listed(self, target: Target, method: str) -> _Answer:
        if method not in SAFE_METHODS:
            changing = method in _CHANGING_METHODS
            return not_passed("unsafe_method" if changing else "method_unknown"), None
        request = listed_request(target.url, method, target.example)
        if request.has_placeholder:
            return not_passed("path_template"), None
        fetched = await self.outbound.fetch(
            method,
            request.url,
            headers=request.headers,
            body=request.body,
            timeout_s=self.timeout_s,
        )
        if fetched.status in (404, 410) and (guess := target.example).is_guess:
            # It may be our made-up value that was not found, so ask again without it.
            bare = ExampleInput(guess.path, missing=guess.missing_names)
            return await self._ask_as_listed(replace(target, example=bare), method)
        l0 = l0_of(fetched, method, target.offers, input_known=not target.example.missing)
        if (
            target.method == "POST"
            and l0.status == 404
            and TO_GET_STATUSES & set(fetched.redirects)
        ):
            l0 = not_passed("method_unknown", method, l0.status)  # it was our GET that found none
        return l0, _kept(fetched)

    async def _ask_by_template(self, target: Target, spec: TemplateSpec) -> _Answer:
        request, has_secrets = make_request(spec), bool(secret_names(spec))
        fetched = await self.outbound.fetch(
            request.method,
            request.url,
            secret_headers=request.headers,
            body=request.body,
            timeout_s=self.timeout_s,
            follow_redirects=not has_secrets,  # a 307 would carry the body to another host
        )
        l0 = l0_of(fetched, request.method, target.offers, input_known=True)
        return l0, None if has_secrets else _kept(fetched)  # a challenge echoes the URL, in base64


def _kept(fetched: Fetched) -> Blob | None:
    """A 402 without the headers that change each time, so that an unchanged one is stored once."""
    if fetched.status != 402 or fetched.error:
        return None
    headers = [(name.lower(), value) for name, value in fetched.headers.raw]
    lines = [b"%s: %s\n" % header for header in headers if header[0] in _KEPT_HEADERS]
    content = b"".join([*lines, b"\n", fetched.body])
    return Blob.of(content) if len(content) <= MAX_KEPT_BYTES else None


def kept_challenge(content: bytes) -> Challenge:
    """Reads the 402 that a probe kept, as that probe read it."""
    head, _, body = (b"\n" + content).partition(b"\n\n")
    lines = (line.partition(b": ") for line in head.split(b"\n")[1:])
    return parse_challenge(httpx.Headers([(name, value) for name, _, value in lines]), body)
