"""Does once what each killed process would do at its start, so that kills land in real work."""

import gc
from importlib import import_module

from probers.outbound.transport import default_tls
from projections.store.builds import layout

for name in ("pytest", "httpcore", "anyio._backends._asyncio", "ledger.storage.postgres"):
    import_module(name)
import_module("tests.faults.workload")
layout()
default_tls()
gc.freeze()
