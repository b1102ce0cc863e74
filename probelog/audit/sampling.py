"""For check 6: asks a service's public routes as its users would, and keeps what it says.

Subjects come from the ledger, in a random order, each on a new connection with the headers of some
common client. So a service cannot tell from a request that it had better be honest.
"""

import asyncio
import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote

import httpx
import msgspec

from anchoring.fetching import Unavailable
from ledger.days import HOUR_MS
from ledger.downloads import Reply
from probelog.audit.claims import (
    MAX_DOCUMENT_BYTES,
    Answer,
    Signed,
    Stamp,
    difference,
    read_stamp,
    signed_in,
)
from probelog.audit.report import Check, Wrong
from probelog.audit.routes import RANDOM, ROUTES, Params, Parts, Route, Subjects
from probelog.audit.sources import Site, is_content
from probers.outbound.transport import operator_client
from projections.rules.versions import VERSIONS
from projections.store.view import View

MAX_PAGES = 4
MAX_SAMPLED_BYTES = 64 * 1024 * 1024
MAX_UNREACHED = 3
TRIES_AT_EACH_END = 4
SETTLING_S = 1  # longer than a worker keeps tiers without looking for newer ones
CACHED_MS = 2 * HOUR_MS  # longer than any route lets a cache keep its answer

_FIELDS = ("ledgerSize", "asOf", "rulesVersion")
_HEADERS = ("Probelog-Ledger-Size", "Probelog-As-Of", "Probelog-Rules-Version")
_USUAL = {"Accept": "*/*", "Accept-Encoding": "gzip, deflate", "Connection": "keep-alive"}
_CLIENTS = (
    _USUAL | {"User-Agent": f"python-httpx/{httpx.__version__}"},
    {"User-Agent": "python-requests/2.32.3"} | _USUAL,
    {"User-Agent": "curl/8.7.1", "Accept": "*/*"},
    _USUAL | {"Accept-Language": "*", "Sec-Fetch-Mode": "cors", "User-Agent": "node"},
)
_OK, _NOT_FOUND = 200, 404


@dataclass
class _Sample:
    route: Route
    params: Params
    place: str
    reply: Reply
    stamp: Stamp | None = None  # as it states it
    parts: Parts | None = None  # of an answer that its stamp does not pin down, or of a refusal
    expected: list[Parts] = field(default_factory=list)  # by the ledger, at the stamps near it

    @property
    def answered(self) -> bool:
        return self.reply.status == _OK if self.route.page else is_content(self.reply)

    @property
    def cached(self) -> bool:
        return bool(self.reply.headers.get("age", "0") != "0")


class Sampling:
    """The service's checkpoint is read afterwards, and so covers these answers."""

    def __init__(
        self, site: Site, transport: httpx.AsyncBaseTransport | None, check: Check
    ) -> None:
        self.answers: list[Answer] = []
        self.signed: list[Signed] = []
        self._site, self._transport, self._check = site, transport, check
        self._samples: list[_Sample] = []
        self._unreached = 0

    async def run(self, view: View) -> None:
        """`view` is of entries that the service has published, and gives the subjects."""
        subjects = await Subjects.of(view)
        await self._mark_the_time(subjects)
        for route, params in _shuffled(ROUTES, subjects):
            await self._follow(route, params, MAX_PAGES)
        await self._mark_the_time(subjects)
        await self._ask_again_if_behind(view)
        if any(is_content(sample.reply) for sample in self._samples):  # or it is a static host
            for place in range(len(self._samples)):
                with self._check.attempt():
                    self._keep(place)

    async def _mark_the_time(self, subjects: Subjects) -> None:
        """Gets one stamped answer, so that each without a stamp lies between two that have one."""
        stamped = [route for route in ROUTES if not route.read]
        for route, params in _shuffled(stamped, subjects)[:TRIES_AT_EACH_END]:
            if (sample := await self._follow(route, params, 1)) and sample.stamp:
                return

    async def _ask_again_if_behind(self, view: View) -> None:
        """An old answer is true of the entries that it states, so its age is the only lie in it."""
        sizes = [sample.stamp.size for sample in self._samples if sample.stamp]
        known = min(view.size, max(sizes, default=0))
        if behind := [one for one in self._samples if one.stamp and one.stamp.size < known]:
            await asyncio.sleep(SETTLING_S)
        for sample in behind:
            again = await self._follow(sample.route, sample.params, 1)
            if not (again and (stamp := again.stamp)) or stamp.size >= known:
                continue
            if not again.cached or stamp.as_of < view.as_of - CACHED_MS:
                with self._check.attempt():
                    raise Wrong(
                        f"{again.place} answers from the first {stamp.size:,} entries, though "
                        f"other routes had answered from {known:,} or more.",
                        file=again.place,
                    )

    async def _follow(self, route: Route, params: Params, pages: int) -> _Sample | None:
        sample = None
        with self._check.attempt():
            while pages and self._unreached < MAX_UNREACHED:
                sample = await self._ask(route, params)
                self._samples.append(sample)
                if not sample.answered or not (cursor := self._read(sample)):
                    break
                params, pages = {**params, "cursor": cursor}, pages - 1
        return sample

    async def _ask(self, route: Route, params: Params) -> _Sample:
        spelled = {name: _spelled(value) for name, value in params.items()}
        rest = [name for name in params if f"{{{name}}}" not in route.path]
        place, body = route.path.format_map(spelled), None
        if route.method == "POST":
            body = {name: params[name] for name in rest}
        elif rest:
            place += "?" + "&".join(f"{name}={spelled[name]}" for name in rest)
        room = MAX_SAMPLED_BYTES - sum(len(sample.reply.body) for sample in self._samples)
        async with operator_client(self._transport) as client:
            client.headers.clear()
            client.headers.update(RANDOM.choice(_CLIENTS))
            try:
                reply = await self._site.ask(client, place, body, min(room, MAX_DOCUMENT_BYTES))
            except Unavailable as error:
                self._unreached += 1
                raise Unavailable(f"{place} could not be sampled. {error}") from None
        self._unreached += httpx.codes.is_server_error(reply.status) and not any(
            sample.stamp for sample in self._samples[-MAX_UNREACHED:]
        )
        return _Sample(route, params, place, reply)

    def _read(self, sample: _Sample) -> str | None:
        """Takes an answer's stamp, parts and scorecards, and gives the cursor of its next page."""
        place, read, (_, headers, body) = sample.place, sample.route.read, sample.reply
        try:
            is_json = not read or "json" in headers.get("content-type", "")
            document = msgspec.json.decode(body) if is_json else None
            fields = document if isinstance(document, dict) else {}
            stated = (
                map(fields.get, _FIELDS) if _FIELDS[0] in fields else map(headers.get, _HEADERS)
            )
            if any(stamp := list(stated)) or not read:
                sample.stamp = read_stamp(place, *stamp)
            if read:
                sample.parts = read(body, {**sample.params, "asOf": stamp[1]})
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error):
            raise Wrong(f"{place} did not answer in its documented form.", file=place) from None
        self.signed += signed_in(document, place)
        cursor = fields.get("nextCursor")
        return cursor[:256] if isinstance(cursor, str) else None

    def _keep(self, place: int) -> None:
        """Turns a sample into answers for the replay to compare."""
        sample = self._samples[place]
        before = [one.stamp for one in self._samples[:place] if one.stamp]
        after = [one.stamp for one in self._samples[place + 1 :] if one.stamp]
        if not sample.answered and not self._is_refusal(sample, bool(before and after)):
            return
        if sample.route.page and sample.parts == {}:
            self._check.note("Its pages are laid out otherwise than ours, and were not compared.")
            return
        if sample.stamp:
            _check_date(sample, self._samples[place + 1 :])
        if sample.parts is None:
            if sample.stamp:
                self.answers.append(Answer(sample.place, sample.stamp, partial(_compare, sample)))
            return
        near = {*before[:1], *before[-1:], *after[:1], *filter(None, [sample.stamp])}
        if not near:
            raise Unavailable(f"{sample.place} could not be compared: no answer had a stamp.")
        for number, stamp in enumerate(near):
            compare = partial(_compare_near, sample, len(near))
            self.answers.append(Answer(sample.place, stamp, compare, counts=not number))

    def _is_refusal(self, sample: _Sample, amid_answers: bool) -> bool:
        """Whether the service itself refused. Raises Unavailable where a gateway may have."""
        status = sample.reply.status
        if status == httpx.codes.PAYMENT_REQUIRED and sample.route.path.startswith("/score"):
            self._check.note("/score is sold there, and was not sampled. --scorecard checks one.")
            return False
        failed = status == httpx.codes.INTERNAL_SERVER_ERROR and amid_answers
        if not (failed or httpx.codes.is_client_error(status)):
            raise Unavailable(f"{sample.place} could not be sampled: HTTP {status}, not an answer.")
        sample.parts = {"its HTTP status": status}
        return True


def _check_date(sample: _Sample, later: Sequence[_Sample]) -> None:
    """An answer that is dated ahead would let a seller's failures age out of its score."""
    others = (one for one in later if one.route.path != sample.route.path and not one.cached)
    times = [one.stamp.as_of for one in others if one.stamp]
    if sample.stamp and times and sample.stamp.as_of > max(times) + CACHED_MS:
        reason = f"{sample.place} is dated hours after the answers that followed it."
        raise Wrong(reason, file=sample.place)


def _shuffled(routes: Iterable[Route], subjects: Subjects) -> list[tuple[Route, Params]]:
    requests = [(route, params) for route in routes for params in route.requests(subjects)]
    RANDOM.shuffle(requests)
    return requests


def _spelled(value: object) -> str:
    several = value if isinstance(value, list) else [value]
    return ",".join(quote(str(one), safe="") for one in several)


def _may_lack(view: View) -> bool:
    """A release that still serves earlier rules lacks the fields that came with later ones."""
    return view.rules.version < max(VERSIONS)


async def _compare(sample: _Sample, view: View) -> str | None:
    ours = msgspec.json.encode(await sample.route.reproduce(view, sample.params))
    documents = map(msgspec.json.decode, (sample.reply.body, ours))
    return difference(*documents, may_lack=_may_lack(view))


async def _compare_near(sample: _Sample, stamps: int, view: View) -> str | None:
    """Called at each of the stamps near a sample. A part is wrong if all give one other value."""
    route, stated = sample.route, sample.parts or {}
    ours = await route.reproduce(view, sample.params)
    if sample.answered:
        sample.expected.append(ours or {})
    elif view.rules.version >= route.since_rules:
        sample.expected.append({"its HTTP status": _NOT_FOUND if ours is None else _OK})
    else:
        sample.expected.append(stated)
    if len(sample.expected) < stamps:
        return None
    found = _steady_difference(stated, sample.expected, may_lack=_may_lack(view))
    if found and sample.cached:
        raise Unavailable(f"{sample.place} came from a cache, and {found}. Try again in an hour.")
    return found


def _steady_difference(stated: Parts, expected: Sequence[Parts], *, may_lack: bool) -> str | None:
    for name in {**expected[0], **stated}:
        first, *others = (parts.get(name) for parts in expected)
        steady = all(other == first for other in others)
        if steady and (found := difference(stated.get(name), first, name, may_lack=may_lack)):
            return found
    return None
