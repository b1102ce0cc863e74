"""The process in which strangers' schemas run, so that one that never ends can be killed."""

import json
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from ledger.events.evaluations import Conformance
from probers.checking.conformance import Delivery, check_declared, check_template, reading_of
from probers.checking.declarations import Declaration, find_declaration
from probers.checking.documents import number_at, parse

MAX_MEMORY_BYTES = 2 * 1024**3


def gather_declarations(documents: list[bytes]) -> bytes:
    """What these listings or terms declare, as the JSON that is kept."""
    found = []
    for document in documents:
        with suppress(ValueError, RecursionError):
            found.append(msgspec.to_builtins(find_declaration(parse(document))))
    return json.dumps(found, sort_keys=True).encode()


def check_kept(declarations: bytes, delivery: Delivery) -> Conformance:
    return check_declared([Declaration(**one) for one in json.loads(declarations)], delivery)


def declared_schema(listing: bytes) -> dict[str, Any] | None:
    reading = reading_of(find_declaration(parse(listing)))
    return reading[1] if reading else None


JOBS: dict[str, Callable[..., Any]] = {
    job.__name__: job
    for job in (gather_declarations, declared_schema, check_kept, check_template, number_at)
}


def serve(connection: Connection) -> None:
    """Ends when its parent does. The kernel enforces the limits, also inside native code."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS refuses it
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with suppress(EOFError, OSError):
        while True:
            name, arguments, cpu_seconds = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            try:
                reply = (True, JOBS[name](*arguments))
            except Exception as error:
                reply = (False, type(error).__name__)
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send(reply)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
