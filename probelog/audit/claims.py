"""Statements to reproduce: answers sampled from a service, and signed scorecards."""

import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from ledger.checkpoints import Checkpoint
from ledger.days import from_iso
from ledger.errors import TooOld, UsageError
from ledger.key_history import KeyHistory
from probelog.audit.answers import SCORECARDS, Scorecard
from probelog.audit.checkpoints import read_given_file
from probelog.audit.entries import LAST_AT
from probelog.audit.report import Wrong, blaming
from projections.rules.versions import VERSIONS
from projections.store.view import View

MAX_DOCUMENT_BYTES = 16 * 1024 * 1024
MAX_SHOWN_CHARS = 120
_ABSENT = object()
_Cosignatures = Annotated[list[str], msgspec.Meta(max_length=8)]


class Stamp(NamedTuple):
    size: int
    as_of: int
    rules_version: int


class _Stated(NamedTuple):
    size: Annotated[int, msgspec.Meta(ge=1)]
    as_of: str
    rules_version: int


def read_stamp(place: str, size: object, as_of: object, rules_version: object) -> Stamp:
    try:
        stated = msgspec.convert((size, as_of, rules_version), _Stated, strict=False)
        stamp = Stamp(stated.size, min(from_iso(stated.as_of), LAST_AT), stated.rules_version)
    except (ValueError, OverflowError):
        reason = f"{place} does not state its ledger size, time and rules version."
        raise Wrong(reason, file=place) from None
    if stamp.rules_version not in VERSIONS:
        raise TooOld(f"{place} uses rules version {stamp.rules_version}. Upgrade Probelog.")
    return stamp


@dataclass(frozen=True)
class Answer:
    place: str
    stamp: Stamp
    compare: Callable[[View], Awaitable[str | None]]  # says how the ledger's answer differs
    counts: bool = True  # one that is compared at several stamps counts once

    counted_as = "answers"

    async def problem(self, view: View, _: Checkpoint) -> str | None:
        if view.rules.version != self.stamp.rules_version:
            return f"the ledger then had rules version {view.rules.version}"
        return await self.compare(view)


@dataclass(frozen=True)
class Card:
    place: str
    stamp: Stamp
    reproduce: Scorecard
    payload: str
    signatures: list[str]

    counted_as, counts = "scorecards", True

    def verify(self, keys: KeyHistory) -> None:
        with blaming(self.place):
            keys.check_scorecard(self.payload, self.signatures, self.stamp.size)

    async def problem(self, view: View, head: Checkpoint) -> str | None:
        stated = json.loads(self.payload)
        if (ours := await self.reproduce(view, stated, head)) is None:
            return f"the ledger supports no such statement as {_shown(stated)}"
        found = difference(stated, json.loads(ours))
        return found and f"{found}, in the scorecard {_shown(stated)}"


@dataclass(frozen=True)
class Signed:
    """An object with a `signed_payload`, wherever it stood in a document."""

    place: str
    fields: dict[str, Any]

    def card(self) -> Card:
        payload, place = self.fields["signed_payload"], self.place
        try:
            others = msgspec.convert(self.fields.get("cosignatures", []), _Cosignatures)
            stated = msgspec.json.decode(payload, type=dict[str, Any])
        except (ValueError, RecursionError) as error:
            raise Wrong(f"{place}: {error}", file=place) from None
        for name in sorted(stated.keys() & self.fields.keys()):
            if not _shows(self.fields[name], stated[name]):
                reason = f"{place} shows {name} as {_shown(self.fields[name])}, but signs "
                raise Wrong(f"{reason}{_shown(stated[name])}.", file=place)
        if (kind := str(stated.get("kind"))) not in SCORECARDS:
            raise TooOld(f"{place} has a scorecard of the kind {kind!r}. Upgrade Probelog.")
        stamp = read_stamp(place, *map(stated.get, ("ledger_size", "as_of", "rules_version")))
        return Card(
            place, stamp, SCORECARDS[kind], payload, [str(self.fields.get("signature")), *others]
        )


def signed_in(document: object, place: str) -> Iterator[Signed]:
    waiting = [document]
    while waiting:
        match waiting.pop():
            case dict(members) if isinstance(members.get("signed_payload"), str):
                yield Signed(place, members)
            case dict(members):
                waiting += reversed(members.values())
            case list(items):
                waiting += reversed(items)


def read_scorecards(path: Path) -> list[Signed]:
    """One signed row, or a whole saved answer with any number of them."""
    try:
        found = list(signed_in(json.loads(read_given_file(path, MAX_DOCUMENT_BYTES)), str(path)))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--scorecard {path} is not JSON: {error}.") from None
    if not found:
        raise UsageError(
            f"--scorecard {path} holds no signed_payload. Save a signed answer, such as "
            "/rankings/paid, or one of its rows."
        )
    return found


def difference(stated: Any, ours: Any, where: str = "", *, may_lack: bool = False) -> str | None:
    """The first of our values that is stated otherwise. A later release may add fields."""
    if stated == ours or (may_lack and stated is _ABSENT):
        return None
    if isinstance(stated, dict) and isinstance(ours, dict):
        parts = [(stated.get(k, _ABSENT), v, f"{where}.{k}") for k, v in ours.items()]
        parts = [part for part in parts if part[2] != ".disclaimer"]
    elif isinstance(stated, list) and isinstance(ours, list):
        parts = [(*pair, f"{where}[{n}]") for n, pair in enumerate(zip(stated, ours, strict=False))]
        parts.append((len(stated), len(ours), f"{where}.length"))
    else:
        name = where.lstrip(".") or "the answer"
        return f"{name} is {_shown(stated)}, but the ledger gives {_shown(ours)}"
    return next(filter(None, (difference(*part, may_lack=may_lack) for part in parts)), None)


def _shows(shown: object, signed: object) -> bool:
    """Whether an answer shows what was signed. At any depth it may add fields that were not."""
    if isinstance(shown, dict) and isinstance(signed, dict):
        return all(name in shown and _shows(shown[name], signed[name]) for name in signed)
    return shown == signed


def _shown(value: object) -> str:
    return "absent" if value is _ABSENT else json.dumps(value)[:MAX_SHOWN_CHARS]
