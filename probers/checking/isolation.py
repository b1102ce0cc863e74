"""Runs a job in a worker process, within limits, while the event loop carries on."""

import asyncio
import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from typing import Any, ParamSpec, TypeVar, cast

CPU_SECONDS = 2.0  # not wall time, so that a busy machine gives the same verdicts
WALL_SECONDS = 30.0
WORKERS = 2

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class JobFailed(Exception):
    """It raised, or passed a limit."""


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "probers.checking.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},  # no secrets
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        atexit.register(self.end)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, name: str, arguments: tuple[Any, ...]) -> Any:
        try:
            self._connection.send((name, arguments, CPU_SECONDS))
            if not self._connection.poll(WALL_SECONDS):
                raise TimeoutError
            finished, result = self._connection.recv()
        except (EOFError, OSError) as error:
            self.end()
            raise JobFailed("over a limit") from error
        if not finished:
            raise JobFailed(result)
        return result

    def end(self) -> None:
        atexit.unregister(self.end)
        self._process.kill()
        self._process.wait()
        self._connection.close()


_threads = ThreadPoolExecutor(WORKERS, "checking")
_own = threading.local()


def _run(name: str, arguments: tuple[Any, ...]) -> Any:
    if not hasattr(_own, "worker") or not _own.worker.alive:
        try:
            _own.worker = _Worker()
        except OSError as error:
            raise JobFailed("no worker could be started") from error
    return _own.worker.run(name, arguments)


async def isolated(
    job: Callable[Arguments, Result], *arguments: Arguments.args, **_: Arguments.kwargs
) -> Result:
    """Takes one of `worker.JOBS`, with positional arguments. Raises JobFailed."""
    loop = asyncio.get_running_loop()
    return cast(Result, await loop.run_in_executor(_threads, _run, job.__name__, arguments))
