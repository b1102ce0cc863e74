"""Folds' states: as stored bytes, and as they wait in memory to be written."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, Generic

import msgspec

from ledger.entries import Entry
from ledger.errors import damage
from ledger.storage.database import Reader, marks
from projections.folds.base import Context, Fold, Projection, State, Tails
from projections.rules.versions import Rules
from projections.store.builds import Build, state_names

KEYS_PER_QUERY = 500
GROWTH_BYTES = 512  # what one entry is taken to add to a state that is not encoded yet
NO_STATE = b""

_encode = msgspec.msgpack.Encoder().encode


def encode_state(state: object) -> bytes:
    return NO_STATE if state is None else _encode(state)


@cache
def state_decoder(fold: Fold[State]) -> Callable[[bytes], State | None]:
    decode = msgspec.msgpack.Decoder(fold.state).decode

    def decode_state(stored: bytes) -> State | None:
        try:
            return decode(stored) if stored else None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise damage(f"The {fold.name} projection", str(error), durable=False) from error

    return decode_state


def state_of(fold: Projection[State], stored: Sequence[bytes], rules: Rules) -> State:
    """From the stored bytes of each part."""
    if not any(stored):
        raise damage(f"The {fold.name} projection", "a state is empty", durable=False)
    parts: list[Any] = [state_decoder(p)(s) for p, s in zip(fold.parts, stored, strict=True)]
    return fold.read(rules, *parts)


async def read_states(
    reader: Reader, build: Build, fold: Projection[Any], keys: Collection[str]
) -> dict[str, Sequence[bytes]]:
    found: dict[str, Sequence[bytes]] = {}
    wanted, states = list(keys), f"{', '.join(state_names(fold))} FROM {build.states(fold)}"
    for start in range(0, len(wanted), KEYS_PER_QUERY):
        some = wanted[start : start + KEYS_PER_QUERY]
        rows = await reader.fetch(f"SELECT key, {states} WHERE key IN ({marks(len(some))})", some)
        found.update((row[0], row[1:]) for row in rows)
    return found


class Held(Generic[State]):
    """One fold's states that are not written yet.

    A key's state is in `decoded` if it was changed lately, and else in `encoded`, where it takes a
    fraction of the memory. Its tail, if it has one, comes after that.
    """

    def __init__(self, fold: Fold[State]) -> None:
        self.fold = fold
        self.encoded: dict[str, bytes] = {}
        self.decoded: dict[str, State | None] = {}
        self.tails = Tails(bytearray)
        self.encoded_bytes = self.decoded_bytes = self.tail_bytes = 0
        self._decode = state_decoder(fold)

    def has(self, key: str) -> bool:
        """Whether its state is here, a tail aside."""
        return key in self.decoded or key in self.encoded

    def keys(self) -> set[str]:
        return {*self.encoded, *self.decoded, *self.tails}

    def load(self, key: str, stored: bytes) -> None:
        self.encoded[key] = stored
        self.encoded_bytes += len(stored)

    def get(self, key: str) -> State | None:
        if key not in self.tails:
            if key in self.decoded:
                return self.decoded[key]
            if key not in self.encoded:
                return None
        self.decoded_bytes += len(self.encoded.get(key, NO_STATE)) + GROWTH_BYTES
        state = self.decoded[key] = self.take(key)
        return state

    def put(self, key: str, state: State) -> None:
        self.take(key)
        self.decoded[key] = state

    def take(self, key: str) -> State | None:
        """Gives a state with its tail compacted, and lets go of both."""
        stored = self.encoded.pop(key, NO_STATE)
        self.encoded_bytes -= len(stored)
        state = self.decoded.pop(key) if key in self.decoded else self._decode(stored)
        if (tail := self.tails.pop(key, None)) and self.fold.tail:
            self.tail_bytes -= len(tail)
            return self.fold.tail.compact(state, tail)
        return state

    def fold_in(self, key: str, earlier: bytes) -> None:
        """Takes a tail that comes before the one held."""
        later, self.tails[key] = self.tails.pop(key, None), bytearray(earlier)
        self.tail_bytes += len(earlier)
        self.get(key)
        if later:
            self.tails[key] = later

    def apply(self, entries: Sequence[Entry], context: Context) -> None:
        """Takes entries of one type."""
        fold = self.fold
        if fold.tail and isinstance(entries[0].event, fold.tail.events):
            self.tail_bytes += fold.tail.append(self.tails, entries)
            return
        for entry in entries:
            for key in fold.keys(entry):
                context.key = key
                self.decoded[key] = fold.apply(self.get(key), entry, context)
                self.decoded_bytes += GROWTH_BYTES

    def encode_decoded(self) -> None:
        while self.decoded:
            key, state = self.decoded.popitem()
            self.load(key, encode_state(state))
        self.decoded_bytes = 0

    def compact(self, keys: Collection[str]) -> None:
        for key in keys:
            self.load(key, encode_state(self.take(key)))
