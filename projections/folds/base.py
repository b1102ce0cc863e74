"""How a fold describes itself to the runner."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ledger.entries import Entry
from ledger.events.base import Event, Value

State = TypeVar("State")

NEVER = 2**53


def seq_key(seq: int) -> str:
    """Sorts as the seqs do."""
    return f"{seq:016d}"


class Columns(Value, frozen=True):
    """One state at one moment, as integers and text that lists filter, sort and count by."""

    until: int  # the first moment at which ageing alone changes these values, or NEVER


@dataclass(frozen=True, eq=False)
class Fold(Generic[State]):
    name: str
    version: int  # raise it whenever the same entries would give another state or other columns
    state: type[State]
    events: tuple[type[Event], ...]  # with their subclasses
    keys: Callable[[Entry], Iterable[str]]  # the states that an entry touches
    apply: Callable[[State | None, Entry, str], State | None]  # None: no state under this key
    columns: type[Columns] | None = None
    derive: Callable[[State, int], Any] | None = None  # the columns of a state at a time
    indexes: tuple[str, ...] = ()  # each a list of columns, in SQL
    history: bool = False  # also remember which entries touched each key
