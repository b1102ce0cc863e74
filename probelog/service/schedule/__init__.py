"""Scheduled work. Every Job that a module here holds is run by `serve` and watched by `status`.

API workers import these modules too, so name the work with `on_first_run`.
"""

import importlib
import pkgutil
from functools import cache

from probelog.service.job import Job


@cache
def all_jobs() -> tuple[Job, ...]:
    found = {
        value.name: value
        for module in pkgutil.iter_modules(__path__)
        for value in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
        if isinstance(value, Job)
    }
    return tuple(found[name] for name in sorted(found))
