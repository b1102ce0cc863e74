"""Keeps the oracle's answers until they expire."""

from collections.abc import Hashable
from datetime import UTC, datetime
from threading import Lock
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_ANSWERS = 1024


class Memory(Generic[T]):
    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[T, datetime]] = {}
        self._lock = Lock()

    def recall(self, question: Hashable) -> T | None:
        kept = self._kept.get(question)
        return kept[0] if kept and datetime.now(UTC) < kept[1] else None

    def keep(self, question: Hashable, answer: T, until: datetime) -> None:
        """The oldest makes room."""
        with self._lock:
            self._kept.pop(question, None)
            self._kept[question] = answer, until
            if len(self._kept) > MAX_ANSWERS:
                del self._kept[next(iter(self._kept))]
