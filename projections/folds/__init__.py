"""Folds: plain functions from a state and an entry to the next state, one module for each."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from projections.folds.base import Fold


@cache
def all_folds() -> tuple[Fold[Any], ...]:
    found = {
        value.name: value
        for module in pkgutil.iter_modules(__path__)
        for value in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
        if isinstance(value, Fold)
    }
    return tuple(found[name] for name in sorted(found))
