"""For check 6: each day's signed digest says what the replay says of that day."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import msgspec

from anchoring.fetching import Unavailable
from ledger import tree
from ledger.errors import BadNote, BadProof
from ledger.events.base import Day
from ledger.key_history import KeyHistory
from probelog.audit.claims import Signed, difference
from probelog.audit.report import Check, Wrong
from probelog.audit.sources import Source
from probelog.audit.store import Store
from projections.answers.digests import (
    LATEST_PATH,
    SCORECARD_KIND,
    day_before,
    digest_of,
    digest_path,
)
from projections.folds.digests import DIGESTS, SealedDay
from projections.store.view import View

MAX_DIGEST_BYTES = 64 * 1024 * 1024


class _File(msgspec.Struct):
    day: Day
    size: int
    consistency: list[str]
    signed_payload: str
    signature: str
    cosignatures: Annotated[list[str], msgspec.Meta(max_length=8)]


class _Checked(msgspec.Struct):
    up_to: str = ""  # a day
    absent: list[str] = []  # days that had no digest, which the source may yet publish


class Digest(NamedTuple):
    day: str
    consistency: list[bytes]
    signed: dict[str, Any]


def signed_digest(content: bytes, path: str, keys: KeyHistory) -> Digest:
    """Raises Wrong unless a scorecard key of the log signed all that the file shows."""
    try:
        file = msgspec.json.decode(content, type=_File)
        shown, signed = msgspec.json.decode(content), msgspec.json.decode(file.signed_payload)
        consistency = list(map(bytes.fromhex, file.consistency))
    except (ValueError, RecursionError) as error:
        raise Wrong(f"{path} is not a signed digest: {error}.", file=path) from None
    if not isinstance(signed, dict) or difference(shown, signed):
        raise Wrong(f"{path} shows something other than what it signs.", file=path)
    # One is enough, since a key may have been added after the checkpoint was read.
    for signature in (file.signature, *file.cosignatures):
        with suppress(BadNote):
            keys.check_scorecard(file.signed_payload, [signature], file.size)
            return Digest(file.day, consistency, signed)
    raise Wrong(f"{path} is not signed by a scorecard key of this log.", file=path)


async def check_digests(
    source: Source, view: View, keys: KeyHistory, check: Check, store: Store
) -> None:
    """Those that no earlier run has checked. A source must have every one up to its latest."""
    checked, latest = store.kept("digests", _Checked), ""
    if not ((days := await view.scan(DIGESTS, after=checked.up_to)) or checked.absent):
        return
    if content := await source.optional(LATEST_PATH, MAX_DIGEST_BYTES):
        digest = signed_digest(content, LATEST_PATH, keys)
        if sealed := await view.get(DIGESTS, latest := digest.day):
            await _reproduce(digest, LATEST_PATH, sealed, view)
        else:
            check.note(f"{LATEST_PATH} is of a day that this checkpoint does not seal: unchecked.")
    late = await view.get_many(DIGESTS, [day for day in checked.absent if day <= latest])
    for day, sealed in sorted((late | days).items()):
        path = digest_path(day)
        read = source.read if day <= latest else source.optional
        if (content := await read(path, MAX_DIGEST_BYTES)) is None:
            checked.absent.append(day)
            check.count("days_without_digest")
            check.note("Some days have no signed digest there. Earlier releases wrote none.")
        else:
            await _reproduce(signed_digest(content, path, keys), path, sealed, view)
            check.count("digests")
            checked.absent = [other for other in checked.absent if other != day]
        checked.up_to = max(checked.up_to, day)


def is_digest(saved: Signed) -> bool:
    return saved.fields.get("kind") == SCORECARD_KIND


async def check_saved_digests(
    saved: Iterable[Signed], view: View, keys: KeyHistory, check: Check
) -> None:
    """Those that a follower kept, who may have been shown others than the auditor is."""
    for one in saved:
        digest = signed_digest(json.dumps(one.fields).encode(), one.place, keys)
        if not (sealed := await view.get(DIGESTS, digest.day)):
            raise Unavailable(f"{one.place} is of a day that this copy of the log does not seal.")
        await _reproduce(digest, one.place, sealed, view)
        check.count("scorecards")


async def _reproduce(digest: Digest, path: str, sealed: SealedDay, view: View) -> None:
    seal, proof = sealed.seal, []
    if before := await day_before(view, seal.day):
        old, new = ((one.size, bytes.fromhex(one.root)) for one in (before.seal, seal))
        try:
            tree.check_consistency(*old, *new, proof := digest.consistency)
        except BadProof as error:
            raise Wrong(f"{path} has a false consistency proof. {error}", file=path) from None
    if problem := difference(digest.signed, await digest_of(view, sealed, proof)):
        reason = f"{path} does not follow from the first {seal.size:,} entries: {problem}."
        raise Wrong(reason, file=path)
