"""Finds the EVM and Solana addresses in a sanctions list, and makes the ledger's list match.

The layout may be lines, CSV, JSON or OFAC's XML. Addresses are ASCII, so the bytes are searched as
they are and never decoded.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

import httpx

from ledger.downloads import request_bounded
from ledger.entries import Entry
from ledger.errors import ProbelogError, UsageError
from ledger.events.base import Event
from ledger.events.blocklists import SanctionsChanged, SanctionsChangedV2
from ledger.files import read_bounded
from ledger.storage.log import Ledger
from projections.folds.blocklist import ALL, BLOCKLIST, SANCTIONS_LISTS
from projections.rules.networks import BASE58, is_solana_address
from projections.store.view import View

MAX_BYTES = 256 * 2**20  # OFAC's advanced XML, of about 130 MB, is the largest that we know of
MAX_ADDRESSES = 100_000
DOWNLOAD_DEADLINE_S = 900
HEAD_BYTES = 4096
MAX_SOUGHT = 100
ADDRESSES_PER_EVENT = 250
_TOO_LARGE = f"A list may be at most {MAX_BYTES // 2**20} MiB. Keep only its addresses."

# A transaction hash or a key has 64 digits or more, and is no mistake.
_WHOLE = re.compile(rb"(0x[0-9a-f]{40})(?![0-9a-f])|0x[0-9a-f]{63,}", re.IGNORECASE)
_DAMAGED = re.compile(
    rb"""^[\s"']*+0x[^,;"<]{0,80}  # a line that sets out to be an address
    | (?<![a-z0-9])[0o]\ ?x(?:[^0-9a-f,;"<]{0,3}+[0-9a-f]){12,80}  # cut, spaced or mistyped
    | (?<![0-9a-f])[0-9a-f]{39,41}(?![0-9a-f])  # without its 0x
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A whole word, which in JSON may follow an escape. Bitcoin's and Tron's are told apart by size.
_BASE58_WORD = re.compile(rb"(?:\\[nrt]|(?<![^\W_]|\\))(%b{32,44}+)(?![^\W_])" % BASE58.encode())
_COMMENT = re.compile(rb"[\s\x80-\xff]*+(?:#(?![,;\t|])|//)")
_XML = re.compile(rb"[\s\x80-\xff]*+<(?:\?xml|sdnList)")
_JSON = re.compile(rb'[\s\x80-\xff]*+[\[{]\s*+[\[{"]')
_NOT_HEX = bytes(set(range(256)).difference(b"0123456789abcdef"))
_SDN_HEAD = re.compile(
    rb"<Publish_Date>(\d\d)/(\d\d)/(\d{4})</Publish_Date>\s*<Record_Count>(\d{1,9})<"
)
# OFAC ends a remark in SDN.CSV at 1,000 characters, and puts the rest in SDN_COMMENTS.CSV.
_OFAC_CSV = re.compile(
    rb'-0- ?,"[^"\n]{1000}"\r?$|^\d++,"(?=[^"\n]*+"\r?$)[^"\n]*?Digital Currency Address - ',
    re.MULTILINE,
)


class Found(NamedTuple):
    addresses: set[str]
    malformed: list[str]  # each with its line


def addresses_in(content: bytes) -> Found:
    """Raises UsageError for a file that may hide addresses, or is known to be only a part."""
    _require_whole(content)
    found = Found(set(), [])
    for number, line in _lines(content):
        found.addresses.update(a.decode().lower() for a in _WHOLE.findall(line) if a)
        found.addresses.update(a.decode() for a in _solana_addresses(line))
        rest = _BASE58_WORD.sub(lambda word: b"," if _solana_addresses(word[0]) else word[0], line)
        damaged = _DAMAGED.findall(_WHOLE.sub(b",", rest))
        found.malformed.extend(f"line {number}: {repr(text.strip())[2:-1]}" for text in damaged)
        if len(found.addresses) + len(found.malformed) > MAX_ADDRESSES:
            raise UsageError(f"A list may hold at most {MAX_ADDRESSES:,} addresses. Split it.")
    if not found.addresses and not found.malformed:
        raise UsageError(
            "The list holds no address of 0x and 40 hex digits, nor one of Solana's. Give text, "
            "CSV, JSON or XML."
        )
    return found


def published_on(content: bytes) -> str:
    """The day that OFAC's SDN.XML states in its first lines. Raises UsageError for another file."""
    if not (day := _stated_day(content)):
        raise UsageError("This is not OFAC's SDN.XML: it states no Publish_Date and Record_Count.")
    return day


def _stated_day(content: bytes) -> str:
    head = _SDN_HEAD.search(content[:HEAD_BYTES])
    return b"-".join(head.group(3, 1, 2)).decode() if head else ""


def _lines(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Those that may hold an address. In XML, digits with no 0x are something else."""
    is_xml = _XML.match(content)
    for number, line in enumerate(content.splitlines(), 1):
        if b"0x" in line.lower() if is_xml else not _COMMENT.match(line):
            yield number, line
        elif is_xml and (addresses := _solana_addresses(line)):
            yield number, b",".join(addresses)


def _solana_addresses(line: bytes) -> list[bytes]:
    return [word for word in _BASE58_WORD.findall(line) if is_solana_address(word.decode())]


def _require_whole(content: bytes) -> None:
    if b"\0" in content:
        raise UsageError(
            "The list is not UTF-8 text, so no address in it can be trusted. A workbook, an "
            "archive or UTF-16 must be saved as UTF-8 text or CSV first."
        )
    if _XML.match(content):
        _require_whole_xml(content)
    elif _JSON.match(content):
        _require_whole_json(content)
    elif _OFAC_CSV.search(content):
        raise UsageError(
            "OFAC divides its addresses between SDN.CSV and SDN_COMMENTS.CSV, and may cut one in "
            "two. Nothing was loaded. Load its SDN.XML."
        )


def _require_whole_json(content: bytes) -> None:
    """Brackets are counted first, so that JSON Lines and a stray comma still load."""
    if sum(map(content.count, b"[{")) > sum(map(content.count, b"]}")):
        try:
            json.loads(content)
        except (ValueError, RecursionError):
            raise UsageError("The list's JSON is cut off. Fetch it again.") from None


def _require_whole_xml(content: bytes) -> None:
    parser, elements = expat.ParserCreate(), Counter[str]()

    def count(name: str, _: object) -> None:
        elements[name] += 1

    parser.StartElementHandler = count
    try:
        parser.Parse(content.lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UsageError(f"The list is cut off, or is not XML ({error}). Fetch it again.") from None
    if (head := _SDN_HEAD.search(content[:HEAD_BYTES])) and int(head[4]) > elements["sdnEntry"]:
        raise UsageError(
            f"The list holds {elements['sdnEntry']:,} of the {int(head[4]):,} entries that it "
            "announces. Fetch it again."
        )


def read_file(path: Path) -> bytes:
    return read_bounded(path, MAX_BYTES, _TOO_LARGE)


async def download(client: httpx.AsyncClient, url: str, enough: int = MAX_BYTES) -> bytes:
    """Stops once it has more than `enough` bytes. No message holds the URL, which may have a key.

    OFAC's service redirects to a signed address, and refuses a client with no User-Agent.
    """
    try:
        reply = await request_bounded(
            client, "GET", url, enough, DOWNLOAD_DEADLINE_S, _require_ok, follow_redirects=True
        )
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise ProbelogError(f"The list could not be fetched ({type(error).__name__}).") from None
    if len(reply.body) > MAX_BYTES:
        raise UsageError(_TOO_LARGE)
    return reply.body


def _require_ok(response: httpx.Response) -> None:
    if response.status_code != httpx.codes.OK:
        raise ProbelogError(f"The list's URL answered with HTTP {response.status_code}.")


class Change(NamedTuple):
    name: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    held: int  # before it
    ledger_size: int
    published: str = ""  # the date that the ledger has from its publisher, if any


async def sanctions_lists(view: View) -> dict[str, set[str]]:
    lists = defaultdict(set)
    for address, blocked in (await view.scan(BLOCKLIST)).items():
        for name, _ in blocked.sanctions:
            lists[name].add(address)
    return dict(sorted(lists.items()))


async def change_to(view: View, name: str, addresses: set[str]) -> Change:
    held = (await sanctions_lists(view)).get(name, set())
    added, removed = tuple(sorted(addresses - held)), tuple(sorted(held - addresses))
    loaded = (await view.get(SANCTIONS_LISTS, ALL) or {}).get(name)
    published = loaded.list.date if loaded and loaded.list.stated else ""
    return Change(name, added, removed, len(held), view.size, published)


def doubt_about(change: Change, content: bytes) -> str | None:
    """Why its removals look like a mistake, if they do."""
    if 2 * len(change.removed) > change.held:
        return (
            f"This would remove {len(change.removed):,} of the {change.held:,} addresses on "
            f"{change.name}."
        )
    added = {half: address for address in change.added for half in _halves(address)}
    for address in change.removed:
        if twin := next((added[half] for half in _halves(address) if half in added), None):
            return f"This would remove {address} and add {twin}, which looks like a typing slip."
    if shown := _still_shown(content, change.removed):
        return f"This would remove {shown}, which the list still shows in a damaged form."
    return None


def _still_shown(content: bytes, removed: Sequence[str]) -> str | None:
    """One of these addresses, if half of it is still there in a form that cannot be loaded."""
    if not removed:
        return None
    rest = b"".join(_WHOLE.sub(b"", line) for _, line in _lines(content))
    digits = rest.lower().translate(None, _NOT_HEX).decode()
    return next((a for a in removed[:MAX_SOUGHT] if any(h in digits for h in _halves(a))), None)


def _halves(address: str) -> list[str]:
    """Two real addresses never share a half, unless it is mostly one digit, as in 0x00…01."""
    return [half for half in (address[2:22], address[22:]) if len(set(half)) > 4]


async def append_change(ledger: Ledger, change: Change, content: bytes) -> None:
    """A newer date is recorded even if no address changed, since each verdict gives it."""
    digest, published = sha256(content).hexdigest(), _stated_day(content)
    size = max(len(change.added), len(change.removed), int(published > change.published))

    def decide(_: int, unseen: Sequence[Entry]) -> Sequence[Event]:
        if unseen:
            raise ProbelogError("Another load changed the lists meanwhile. Run this one again.")
        shape = partial(SanctionsChangedV2, published=published) if published else SanctionsChanged
        parts = [slice(at, at + ADDRESSES_PER_EVENT) for at in range(0, size, ADDRESSES_PER_EVENT)]
        return [shape(change.name, digest, change.added[p], change.removed[p]) for p in parts]

    await ledger.append_if(decide, types=[SanctionsChanged], since=change.ledger_size)
