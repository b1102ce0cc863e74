"""What the rules of check 6 share: the store, the report, and facts that several of them need."""

from dataclasses import dataclass

from msgspec import msgpack

from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.catalog import Offer
from ledger.events.core import RulesAdopted
from ledger.events.payments import PaymentAuthorizedV2
from probelog.audit.report import Check
from probelog.audit.store import Store

UNCHECKED = {
    "listings": "this source lacks the raw listing",
    "probes": "they kept no response, or this source lacks it",
    "purchases": "they kept no challenge, or this source lacks it",
    "requests": "the listing that they name is not in force, or this source lacks it",
    "refusals": "the ledger does not show the limit that was in force",
    "signatures": "this source lacks the statement",
    "contract_signatures": "only the chain can say what a contract wallet accepts: see check 7",
}
"""Why entries of each kind can go unchecked. A blob may be private, redacted, lost or withheld."""

Offers = tuple[Offer, ...]


class Quoted(Value, frozen=True, array_like=True):
    """An endpoint's last few terms. Work that is under way may still go by earlier ones."""

    listed: dict[str, tuple[Offers, ...]]  # by source
    probed: tuple[Offers, ...] = ()

    @property
    def listings(self) -> list[Offers]:
        return [offers for versions in self.listed.values() for offers in versions]

    @property
    def offers(self) -> set[Offer]:
        return {offer for offers in (*self.listings, *self.probed) for offer in offers}


_decode_quoted = msgpack.Decoder(Quoted).decode


@dataclass
class _Adopted:
    version: int = 0
    upgraded_at: int | None = None  # from version 1


class Context:
    def __init__(self, origin: str, store: Store, check: Check) -> None:
        self.origin, self.store, self.check = origin, store, check
        self._adopted = store.kept("adopted", _Adopted)
        self._quoted = store.shelf("quoted", bytes)  # encoded, they take a fifth of the memory
        self.doubts = store.shelf("doubts", tuple[str, ...])  # by nonce, for the conduct report

    @property
    def rules_version(self) -> int:
        return self._adopted.version

    def adopt(self, event: RulesAdopted, at: int) -> None:
        if self._adopted.version == 1 < event.version:
            self._adopted.upgraded_at = at
        self._adopted.version = event.version

    def first_release_may_write(self, entry: Entry) -> bool:
        """Under its rules, and for a day after, while its last process finishes its work."""
        upgraded_at = self._adopted.upgraded_at
        return self.rules_version < 2 or bool(upgraded_at and entry.at < upgraded_at + DAY_MS)

    def quoted(self, url: str) -> Quoted:
        return _decode_quoted(stored) if (stored := self._quoted.get(url)) else Quoted({})

    def quote(self, url: str, quoted: Quoted) -> None:
        self._quoted[url] = msgpack.encode(quoted)

    def doubt(self, nonce: str, kind: str) -> None:
        """Counts a purchase in one of its seller's rates of conduct."""
        self.doubts[nonce] = tuple({*self.doubts.get(nonce, ()), kind})

    def unchecked(self, kind: str, entry: Entry) -> None:
        """Counts an entry whose facts are missing, and names the first of its kind."""
        if (name := f"{kind}_not_checked") not in self.check.counts:
            what = kind.replace("_", " ")
            self.check.note(
                f"Some {what} were not checked, the first in entry {entry.seq}: {UNCHECKED[kind]}."
            )
        self.check.count(name)
        if isinstance(entry.event, PaymentAuthorizedV2):
            self.doubt(entry.event.nonce, "unchecked")
