"""Where a log is read from: a folder, a static host or a running service."""

import asyncio
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import httpx

from anchoring.exporting import CHECKPOINT, blob_path
from anchoring.fetching import Unavailable, Unreachable, fetch, is_url
from ledger.downloads import Reply
from ledger.errors import UsageError
from probelog.audit.report import Wrong

MAX_NOTE_BYTES = 65_536
MAX_BLOB_BYTES = 32 * 1024 * 1024
TIMEOUT_S = 120
RETRY_AFTER_S = (0.25, 1.0)  # after a dropped connection or a server error
MAX_RATE_WAITS = 20
MAX_RATE_WAIT_S = 300


class _Forbidden(Unavailable):
    pass


class Source:
    async def locate(self) -> None:
        """Raises Unavailable if no log is there now."""

    async def find(self, path: str, max_bytes: int) -> bytes | None:
        """None if the source says that it has no such file."""
        raise NotImplementedError

    async def read(self, path: str, max_bytes: int) -> bytes:
        if (content := await self.find(path, max_bytes)) is None:
            raise Wrong(f"{path} is missing, though the checkpoint covers it.", file=path)
        return content

    async def optional(self, path: str, max_bytes: int) -> bytes | None:
        """A file that an honest log may lack. Hosts such as S3 answer 403 for those."""
        with suppress(_Forbidden):
            return await self.find(path, max_bytes)
        return None

    async def blob(self, digest: str) -> bytes | None:
        """None if the source has none: it may be private or redacted."""
        if not re.fullmatch("[0-9a-f]{64}", digest):
            return None
        content = await self.optional(path := blob_path(digest), MAX_BLOB_BYTES)
        if content is not None and sha256(content).hexdigest() != digest:
            raise Wrong(f"{path} does not match its digest.", file=path)
        return content


class Folder(Source):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def locate(self) -> None:
        if not (self._folder / CHECKPOINT).is_file():
            raise Unavailable("The folder holds no checkpoint now.")

    async def find(self, path: str, max_bytes: int) -> bytes | None:
        file = self._folder / path
        try:
            if not file.is_file():
                return None
            if file.stat().st_size > max_bytes:
                raise Wrong(f"{path} is longer than such a file can be.", file=path)
            return file.read_bytes()
        except OSError as error:
            raise Unavailable(f"{path} cannot be read: {error.strerror}.") from None


class Site(Source):
    def __init__(self, url: str, client: httpx.AsyncClient) -> None:
        self._client = client
        self._url = url.rstrip("/").removesuffix(f"/{CHECKPOINT}")
        self._log_url = self._url

    async def locate(self) -> None:
        """A service has its log under /log/, and a static host may have it at the top."""
        for log_url in (f"{self._url}/log", self._url):
            reply = await self._get(f"{log_url}/{CHECKPOINT}", MAX_NOTE_BYTES * 16)
            if is_content(reply):
                self._log_url = log_url
                return
        moved = f", moved to {reply.headers['location']}" if "location" in reply.headers else ""
        raise Unavailable(
            f"Neither /log/checkpoint nor /checkpoint is served there (HTTP {reply.status}{moved})."
            " Check the URL."
        )

    async def find(self, path: str, max_bytes: int) -> bytes | None:
        try:
            reply = await self._get(f"{self._log_url}/{path}", max(max_bytes, MAX_NOTE_BYTES))
        except Unavailable as error:
            reason = f"It answered at first, and then stopped: {path} could not be fetched. {error}"
            raise Unavailable(reason) from None
        if reply.status in (httpx.codes.NOT_FOUND, httpx.codes.GONE):
            return None
        if not is_content(reply):
            kind = _Forbidden if reply.status == httpx.codes.FORBIDDEN else Unavailable
            raise kind(f"{path} could not be fetched: HTTP {reply.status}, not the file.")
        return reply.body

    async def ask(
        self, client: httpx.AsyncClient, route: str, posted: object, max_bytes: int
    ) -> Reply:
        """One of the service's own routes, through another client than the log is read with."""
        url = self._log_url.removesuffix("/log") + route
        return await _request(client, url, max_bytes, posted)

    async def _get(self, url: str, max_bytes: int) -> Reply:
        reply = await _request(self._client, url, max_bytes)
        if httpx.codes.is_server_error(reply.status):
            raise Unreachable(f"The server answered HTTP {reply.status}.")
        return reply


async def _request(
    client: httpx.AsyncClient, url: str, max_bytes: int, posted: object = None
) -> Reply:
    for wait_s in RETRY_AFTER_S:
        with suppress(Unreachable):
            reply = await _request_in_turn(client, url, max_bytes, posted)
            if not httpx.codes.is_server_error(reply.status):
                return reply
        await asyncio.sleep(wait_s)
    return await _request_in_turn(client, url, max_bytes, posted)


async def _request_in_turn(
    client: httpx.AsyncClient, url: str, max_bytes: int, posted: object
) -> Reply:
    method = "GET" if posted is None else "POST"
    for _ in range(MAX_RATE_WAITS):
        reply = await fetch(client, method, url, max_bytes, TIMEOUT_S, json=posted)
        if reply.status != httpx.codes.TOO_MANY_REQUESTS:
            return reply
        asked = reply.headers.get("retry-after", "")[:9]
        if (wait_s := int(asked) if asked.isdecimal() else 5) > MAX_RATE_WAIT_S:
            break
        await asyncio.sleep(wait_s)
    raise Unavailable("The server keeps limiting our requests (HTTP 429). Try again later.")


def is_content(reply: Reply) -> bool:
    """A web page with status 200 is a proxy's or a portal's, and is not evidence."""
    return reply.status == httpx.codes.OK and "html" not in reply.headers.get("content-type", "")


def open_source(place: str, client: httpx.AsyncClient) -> Source:
    return Site(place, client) if is_url(place) else open_folder(place)


def open_folder(place: str) -> Folder:
    for folder in (Path(place), Path(place, "log")):
        if (folder / CHECKPOINT).is_file():
            return Folder(folder)
    raise UsageError(
        f"{place} is neither a folder with a checkpoint in it nor an http(s):// URL. "
        "Give a service's address, or a folder that `probelog export` or `mirror` wrote."
    )
