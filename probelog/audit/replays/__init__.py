"""What check 6 reproduces. Each Route, Scorecard, Derived and Watcher here is found by import."""

import importlib
import pkgutil
from typing import TypeVar

Found = TypeVar("Found")


def all_of(kind: type[Found]) -> list[Found]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    values = (value for module in modules for value in vars(module).values())
    return list({id(value): value for value in values if isinstance(value, kind)}.values())
