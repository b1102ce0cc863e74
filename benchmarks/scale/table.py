"""Prints a figure for each ledger, with how the second compares to the first."""

import os
from collections.abc import Sequence

LABEL_CHARS = 58
COLUMN_CHARS = 22


def heading(title: str, names: Sequence[str] = ()) -> None:
    print(f"\n{title:{LABEL_CHARS}}{''.join(f'{name:>{COLUMN_CHARS}}' for name in names)}")


def row(label: str, figures: Sequence[float], places: int = 1) -> None:
    cells = "".join(f"{figure:{COLUMN_CHARS},.{places}f}" for figure in figures)
    ratio = f"{figures[1] / figures[0]:8.2f}×" if figures[1:] and figures[0] else ""
    print(f"  {label:{LABEL_CHARS - 2}}{cells}{ratio}", flush=True)


def load() -> None:
    print(f"  (load over the last minute: {os.getloadavg()[0]:.1f})", flush=True)
