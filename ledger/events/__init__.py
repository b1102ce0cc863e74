"""Event types, one module for each family.

A released shape never changes: a new shape gets a new name (`….v2`) and the old one stays.
"""

import importlib
import pkgutil

from ledger.events.base import Event


def _find_event_types() -> dict[str, type[Event]]:
    found = {}
    for family in pkgutil.iter_modules(__path__):
        for value in vars(importlib.import_module(f"{__name__}.{family.name}")).values():
            if isinstance(value, type) and issubclass(value, Event) and "." in value.type_name():
                found[value.type_name()] = value
    return found


EVENT_TYPES = _find_event_types()
"""Every type that this release can read, by its stored name."""
