"""Keeps deeply nested input a RecursionError, and never a crash.

py_ecc, which eth_account imports, raises the recursion limit to 100,000. On Python 3.11 a JSON
parser then overflows the C stack first. That import can come at any time, so the setter is capped.
"""

import sys

MAX_DEPTH = 12 * 1024  # what the sandbox's EVM asks for


def cap_recursion() -> None:
    set_limit = sys.setrecursionlimit

    def capped(limit: int, /) -> None:
        set_limit(min(limit, MAX_DEPTH))

    sys.setrecursionlimit = capped
    capped(sys.getrecursionlimit())
