"""The options that commands share, and how they print."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from ledger.errors import UsageError
from ledger.text import clean, printable

DEFAULT_DATA = Path("probelog-data")
MAX_REASON_CHARS = 500

Data = Annotated[Path, Parameter(env_var="PROBELOG_DATA", help="The data folder.")]
Json = Annotated[bool, Parameter(negative=(), help="Print one JSON document.")]
Copy = Annotated[
    str | None, Parameter(help="A mirror or an export to verify and read, in place of --data.")
]
CopyKey = Annotated[
    str | None, Parameter(help="The verifier key that must have signed --log, or a file with it.")
]
Flag = Annotated[bool, Parameter(negative=())]


def short_reason(typed: str) -> str:
    """A --reason, fit to be published."""
    if len(typed) > MAX_REASON_CHARS:
        raise UsageError(f"The reason may be at most {MAX_REASON_CHARS} characters long.")
    return clean(typed, MAX_REASON_CHARS)


def report(document: object, text: str, *, json: bool) -> None:
    """A command's result, on stdout. It may quote a seller, so control characters are escaped."""
    print(printable(msgspec.json.encode(document).decode() if json else text), flush=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total). The bar is on stderr, and only on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns,
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
        transient=True,
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
