"""Routes, one module for each subject. Every Router that a module here holds is served."""

import importlib
import pkgutil

from litestar import Router


def all_routers() -> list[Router]:
    found = {
        id(value): value
        for module in pkgutil.iter_modules(__path__)
        for value in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
        if isinstance(value, Router)
    }
    return list(found.values())
