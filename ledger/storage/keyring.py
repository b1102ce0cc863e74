"""The keys that sign now. It follows the ledger, so every process sees a rotation at once."""

from collections.abc import Callable, Iterable
from typing import TypedDict

from nacl.signing import SigningKey

from ledger.errors import BadNote, DamagedStorage, MissingKey
from ledger.events.keys import Purpose
from ledger.key_history import KEY_EVENTS, KeyHistory
from ledger.scorecards import ALGORITHM, sign_payload
from ledger.storage.log import Ledger


class Keyring:
    def __init__(self, ledger: Ledger, read_secrets: Callable[[], Iterable[SigningKey]]) -> None:
        self.history = KeyHistory.begin(ledger.created)
        self.known_size = 1  # no key event before this is missing from the history
        self._ledger, self._read_secrets = ledger, read_secrets
        self._secrets: dict[str, SigningKey] = {}

    async def refresh(self) -> None:
        async for entry in self._ledger.entries(self.known_size, types=KEY_EVENTS):
            # Another task may have taken it meanwhile.
            if entry.seq >= self.known_size and isinstance(entry.event, KEY_EVENTS):
                try:
                    self.history.apply(entry.seq, entry.event)
                except BadNote as error:
                    raise DamagedStorage(
                        f"Entry {entry.seq} is no valid change of key, so nothing more is signed. "
                        f"{error} Restore a backup."
                    ) from None
                self.known_size = entry.seq + 1

    def signing(self, purpose: Purpose) -> list[SigningKey]:
        """The old key first, as of the last refresh."""
        active = self.history.active(purpose)
        if not self._secrets.keys() >= set(active):
            self._secrets |= {self.history.public(purpose, s): s for s in self._read_secrets()}
        if missing := [key for key in active if key not in self._secrets]:
            raise MissingKey(
                f"The keys in the data folder are not this ledger's: none is its {purpose} key "
                f"{missing[0]}. Restore keys/, or copy it from the host that rotated."
            )
        return [self._secrets[key] for key in active]

    @property
    def scorecard(self) -> SigningKey:
        """The key that makes an answer's `signature`."""
        return self.signing("scorecard")[0]


class Signature(TypedDict):
    signed_payload: str
    signature: str
    signature_alg: str
    cosignatures: list[str]


def signature_of(payload: str, keys: Keyring) -> Signature:
    """During a rotation `signature` stays the old key's, since other tools read only that."""
    first, *others = (sign_payload(payload, key) for key in keys.signing("scorecard"))
    return Signature(
        signed_payload=payload, signature=first, signature_alg=ALGORITHM, cosignatures=others
    )
