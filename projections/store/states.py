"""Folds' states as stored bytes."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import msgspec

from ledger.errors import damage
from ledger.storage.database import Reader, marks
from projections.folds.base import Fold, State
from projections.store.builds import Build

KEYS_PER_QUERY = 500

encode_state = msgspec.msgpack.Encoder().encode


@cache
def state_decoder(fold: Fold[State]) -> Callable[[bytes], State]:
    decode = msgspec.msgpack.Decoder(fold.state).decode

    def decode_state(stored: bytes) -> State:
        try:
            return decode(stored)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise damage(f"The {fold.name} projection", str(error), durable=False) from error

    return decode_state


async def read_states(
    reader: Reader, build: Build, fold: Fold[Any], keys: Collection[str]
) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    wanted = list(keys)
    for start in range(0, len(wanted), KEYS_PER_QUERY):
        some = wanted[start : start + KEYS_PER_QUERY]
        sql = f"SELECT key, state FROM {build.states(fold)} WHERE key IN ({marks(len(some))})"
        found.update(await reader.fetch(sql, some))
    return found
