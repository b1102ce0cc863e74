"""The demo: the real jobs, run against the sandbox. Nothing else in the product imports that."""

from importlib.util import find_spec

from ledger.errors import UsageError


def require_sandbox() -> None:
    if not all(map(find_spec, ("eth", "time_machine"))):
        raise UsageError(
            "This needs the sandbox extra. In a clone of Probelog: pip install '.[sandbox]'"
        )
