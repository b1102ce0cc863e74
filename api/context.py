"""What routes are given. A handler asks for it with the parameter `context: Injected[Context]`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from litestar.di import NamedDependency
from litestar.params import SkipValidation

from api.health import Health
from api.settings import ApiSettings
from ledger.storage.database import Database
from ledger.storage.log import Ledger
from ledger.storage.notary import Notary
from projections.store.runner import Projections

T = TypeVar("T")

Injected: TypeAlias = NamedDependency[SkipValidation[T]]
"""The dependency with this parameter's name: `context`, or one that a feature provides."""


@dataclass(frozen=True)
class Context:
    ledger: Ledger
    notary: Notary
    projections: Projections
    private: Database
    settings: ApiSettings
    health: Callable[[], Awaitable[Health]]
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # long responses end on it
