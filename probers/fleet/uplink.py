"""A vantage's signed requests to the service. It keeps the service's time, not its own."""

import secrets
import time
from collections import deque
from collections.abc import Sequence
from typing import TypeVar

import httpx
import msgspec
from nacl.signing import SigningKey

from ledger.batches import sign_batch
from ledger.errors import ProbelogError
from ledger.scorecards import public_key_of, sign_payload
from ledger.text import clean
from probers.fleet.dispatch import Revoked
from probers.fleet.messages import (
    PATH,
    SCHEME,
    Batch,
    Call,
    Lease,
    Receipt,
    Reported,
    Roster,
    Terms,
    Work,
    request_statement,
)

MAX_REASON_CHARS = 300

Answer = TypeVar("Answer")


class Unanswered(ProbelogError):
    """Worth trying again."""


class _Failure(msgspec.Struct):
    error: str
    reason: str


class Uplink:
    def __init__(self, client: httpx.AsyncClient, urls: Sequence[str], key: SigningKey) -> None:
        self.name = ""
        self._client = client
        self._urls = deque(url.rstrip("/") for url in urls)
        self._key = key
        self._run = secrets.token_hex(8)
        self._origin = ""
        self._offset_ms = 0

    def clock(self) -> int:
        """Never ahead of the service's, since each reading of that arrives late."""
        return _monotonic_ms() + self._offset_ms

    async def greet(self) -> Terms:
        """Learns the name that our key is enrolled under, and how to probe."""
        roster, ours = await self._ask("GET", "", Roster), public_key_of(self._key)
        if not (name := next((v.name for v in roster.vantages if v.public_key == ours), None)):
            raise Unanswered(
                f"This key is not enrolled. On the main host: probelog vantage enrol NAME {ours}"
            )
        self.name, self._origin = name, roster.origin
        terms = await self._post("terms", {}, Terms)
        self._offset_ms = terms.now - _monotonic_ms()
        return terms

    async def take(self) -> Work:
        work = await self._post("work", Call(self._run, self.clock()), Work)
        self._offset_ms = work.now - _monotonic_ms()
        return work

    async def renew(self) -> Lease:
        return await self._post("lease", Call(self._run, self.clock()), Lease)

    async def send(self, probes: list[Reported]) -> Receipt:
        report = sign_batch(self._origin, self.name, [p.event for p in probes], self._key)
        return await self._post("batches", Batch(report, probes), Receipt)

    async def _post(self, action: str, message: object, kind: type[Answer]) -> Answer:
        body = msgspec.json.encode(message)
        statement = request_statement(self._origin, self.name, action, body)
        headers = {
            "Authorization": f"{SCHEME} {self.name} {sign_payload(statement, self._key)}",
            "Content-Type": "application/json",
        }
        return await self._ask("POST", f"/{action}", kind, body, headers)

    async def _ask(
        self,
        method: str,
        path: str,
        kind: type[Answer],
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
    ) -> Answer:
        """Tries each address in turn, beginning with the one that last answered."""
        for _ in range(len(self._urls)):
            url = self._urls[0]
            try:
                response = await self._client.request(
                    method, url + PATH + path, content=body, headers=headers
                )
                if response.is_success:
                    return msgspec.json.decode(response.content, type=kind)
                failure = msgspec.json.decode(response.content, type=_Failure)
                if failure.error == "vantage_revoked":
                    raise Revoked(self.name)
                problem = f"answered {response.status_code}: {failure.reason}"
            except httpx.HTTPError as error:
                problem = f"could not be reached: {str(error) or type(error).__name__}"
            except (msgspec.DecodeError, UnicodeDecodeError):
                problem = f"answered {response.status_code}, not as this release of Probelog would."
            self._urls.rotate(-1)
        raise Unanswered(f"{url} {clean(problem, MAX_REASON_CHARS)}")


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000
