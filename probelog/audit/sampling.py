"""Asks a service's free routes. Its checkpoint is read afterwards, and so covers them."""

from collections.abc import Iterable
from itertools import islice
from typing import Any
from urllib.parse import quote, urlencode

import httpx
import msgspec

from anchoring.fetching import Unavailable
from probelog.audit.claims import MAX_DOCUMENT_BYTES, Answer, Signed, read_stamp, signed_in
from probelog.audit.replays import all_of
from probelog.audit.replays.base import Params, Route
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import Site, is_content

MAX_PAGES = 4
MAX_REQUESTS_PER_ROUTE = 8
MAX_SAMPLED_BYTES = 64 * 1024 * 1024
_FIELDS = ("ledgerSize", "asOf", "rulesVersion")
_HEADERS = ("Probelog-Ledger-Size", "Probelog-As-Of", "Probelog-Rules-Version")


class Sampling:
    def __init__(self, check: Check) -> None:
        self.answers: list[Answer] = []
        self.signed: list[Signed] = []
        self._check = check
        self._first_pages: dict[str, Any] = {}
        self._unserved: dict[str, int] = {}

    async def run(self, site: Site) -> None:
        for route in sorted(all_of(Route), key=lambda route: "{" in route.path):
            with self._check.attempt():
                for params in self._requests(route):
                    await self._follow(site, route, params)
        if self._unserved and self._first_pages:
            path, status = next(iter(self._unserved.items()))
            raise Unavailable(f"{path} could not be sampled: HTTP {status}, not an answer.")

    def _requests(self, route: Route) -> Iterable[Params]:
        try:
            asked = islice(route.requests(self._first_pages), MAX_REQUESTS_PER_ROUTE)
            return [msgspec.convert(params, dict[str, str]) for params in asked]
        except (LookupError, TypeError, ValueError):
            return []  # the answer that they come from is absent or malformed, and is reported

    async def _follow(self, site: Site, route: Route, params: Params) -> None:
        for _ in range(MAX_PAGES):
            document = await self._ask(site, route, params)
            cursor = document.get("nextCursor") if isinstance(document, dict) else None
            if not isinstance(cursor, str):
                return
            params = {**params, "cursor": cursor[:256]}

    async def _ask(self, site: Site, route: Route, params: Params) -> object:
        path = route.path.format_map({k: quote(v[:4096], safe="") for k, v in params.items()})
        query = {k: v for k, v in params.items() if f"{{{k}}}" not in route.path}
        place = f"{path}?{urlencode(query)}" if query else path
        room = MAX_SAMPLED_BYTES - sum(len(answer.body) for answer in self.answers)
        try:
            reply = await site.ask(path, query, min(room, MAX_DOCUMENT_BYTES))
        except Unavailable as error:
            raise Unavailable(f"{place} could not be sampled. {error}") from None
        if not is_content(reply):
            if reply.status == httpx.codes.NOT_FOUND and self._first_pages:
                self._check.note(f"{place} is not served there.")
            else:
                self._unserved[place] = reply.status
            return None
        try:
            document = msgspec.json.decode(reply.body)
        except (ValueError, RecursionError):
            raise Wrong(f"{place} did not answer with JSON.", file=place) from None
        self._first_pages.setdefault(route.path, document)
        in_fields = isinstance(document, dict) and _FIELDS[0] in document
        stated = map(document.get, _FIELDS) if in_fields else map(reply.headers.get, _HEADERS)
        self.answers.append(Answer(place, read_stamp(place, *stated), route, params, reply.body))
        self.signed += signed_in(document, place)
        return document
