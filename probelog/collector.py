"""Python's cycle collector, set for processes that keep thousands of requests in flight."""

import gc

NEW_OBJECTS_PER_COLLECTION = 50_000


def collect_less_often() -> None:
    """At the default of 700 it mostly walks objects that are about to be freed anyway."""
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
