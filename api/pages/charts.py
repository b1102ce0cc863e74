"""Where the marks of a daily chart go, in percent of its box, so that it fits any width."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import floor, log10
from typing import NamedTuple, TypeVar

from api.pages.formats import number, shares

Href = Callable[[str], str]
OfDay = TypeVar("OfDay")

MIN_DAYS = 7
DAY_PIXELS = 28  # on a phone, so that a finger can hit a bar
DAYS_ON_A_PHONE = 10


class Block(NamedTuple):
    kind: str
    top: float
    height: float


class Column(NamedTuple):
    """One day that has data. All of it is a link to that day's entries."""

    left: float
    label: str
    href: str
    blocks: Sequence[Block] = ()
    point: float | None = None  # from the top


class Chart(NamedTuple):
    days: Sequence[str]
    columns: list[Column]
    ticks: tuple[str, str, str]  # top, middle and bottom
    kinds: Sequence[str] = ()
    segments: Sequence[tuple[Column, Column]] = ()

    @property
    def width(self) -> float:
        return 100 / len(self.days)

    @property
    def pixels(self) -> int | None:
        """The width of bars that a phone must scroll through."""
        crowded = self.kinds and len(self.days) > DAYS_ON_A_PHONE
        return DAY_PIXELS * len(self.days) if crowded else None


def bars(counts: Mapping[str, Mapping[str, int]], kinds: Sequence[str], href: Href) -> Chart:
    """Stacks each day's counts of these kinds, the first at the bottom."""
    totals = {day: sum(of_day.get(kind, 0) for kind in kinds) for day, of_day in counts.items()}
    counts = _from_first(counts, lambda day: totals[day] > 0)
    top, columns = _round_up(max(2, *totals.values())), []
    for index, (day, of_day) in enumerate(counts.items()):
        level, blocks = 100.0, []
        for kind, height in shares([(kind, of_day.get(kind, 0)) for kind in kinds], top):
            level -= height
            blocks.append(Block(kind, level, height))
        if blocks:
            said = ", ".join(f"{of_day[b.kind]:,} {b.kind.replace('_', ' ')}" for b in blocks)
            columns.append(Column(100 * index / len(counts), f"{day}: {said}", href(day), blocks))
    drawn = {block.kind for column in columns for block in column.blocks}
    return Chart(list(counts), columns, _ticks(top), [kind for kind in kinds if kind in drawn])


def line(
    values: Mapping[str, float | None],
    unit: str,
    href: Href,
    top: float | None = None,
    labels: Mapping[str, str] | None = None,
) -> Chart:
    """From zero. A day with no value leaves a gap."""
    values = _from_first(values, lambda day: values[day] is not None)
    top = top or _round_up(max(filter(None, values.values()), default=1))
    marks = [
        None
        if value is None
        else Column(
            left=100 * index / len(values),
            label=f"{day}: {labels[day] if labels else _plain(value) + unit}",
            href=href(day),
            point=100 - 100 * value / top,
        )
        for index, (day, value) in enumerate(values.items())
    ]
    joined = [(one, other) for one, other in pairwise(marks) if one and other]
    return Chart(list(values), list(filter(None, marks)), _ticks(top), segments=joined)


def _from_first(days: Mapping[str, OfDay], has_data: Callable[[str], bool]) -> dict[str, OfDay]:
    """Without the empty days before the first mark, so that a young record fills its box."""
    first = next((index for index, day in enumerate(days) if has_data(day)), 0)
    return dict(list(days.items())[max(0, min(first, len(days) - MIN_DAYS)) :])


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    magnitude = 10.0 ** floor(log10(value))
    steps = (1, 2, 3, 4, 5, 6, 8, 10) if value > 10 else (1, 2, 4, 6, 8, 10)
    return next(step * magnitude for step in steps if step * magnitude >= value)


def _ticks(top: float) -> tuple[str, str, str]:
    return _tick(top), _tick(top / 2), "0"


def _tick(value: float) -> str:
    if value >= 10**7:
        return f"{value:.0e}"
    return f"{number(round(value / 1000))}k" if value >= 10_000 else _plain(value)


def _plain(value: float) -> str:
    return f"{value:,.7f}".rstrip("0").rstrip(".")
