"""Where the current time comes from, in Unix milliseconds."""

import time
from collections.abc import Callable

Clock = Callable[[], int]


def wall_clock() -> int:
    return time.time_ns() // 1_000_000
