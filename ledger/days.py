"""Arithmetic on Unix milliseconds and UTC days. Nothing here reads a clock."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPELLINGS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def day_of(at_ms: int) -> str:
    """The UTC day that holds this moment, as YYYY-MM-DD."""
    return _day_name(at_ms // DAY_MS)


@lru_cache(maxsize=1024)
def _day_name(number: int) -> str:
    return (_EPOCH + timedelta(days=number)).date().isoformat()


def day_start(day: str) -> int:
    return (date.fromisoformat(day) - _EPOCH.date()).days * DAY_MS


def day_end(day: str) -> int:
    """The first millisecond that is no longer in this day."""
    return day_start(day) + DAY_MS


@lru_cache(16)  # answers given together state the same few times
def to_iso(at_ms: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=at_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_iso(text: str) -> int:
    """Raises ValueError unless the text is ISO 8601 with a time zone."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone")
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def typed_day(typed: str, now: int) -> str:
    """The UTC day that a person means. Raises ValueError with the cause, as part of a sentence."""
    text = typed.strip().upper()[:64]
    if text in ("TODAY", "YESTERDAY"):
        return day_of(now - DAY_MS * (text == "YESTERDAY"))
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return (moment.astimezone(UTC) if moment.tzinfo else moment).date().isoformat()
    words, days = " ".join(re.findall(r"\d+|[A-Z]+", re.sub(r"(?<=\d)(ST|ND|RD|TH)", "", text))), []
    for spelling in _SPELLINGS:
        with suppress(ValueError):
            days.append(datetime.strptime(words, spelling).replace(tzinfo=UTC).date().isoformat())
    if len(set(days)) > 1:
        raise ValueError(f"may mean {' or '.join(sorted(days))}. Write one of those")
    if not days:
        raise ValueError("is not a day with its whole year. Write it like 2026-03-25")
    return days[0]
