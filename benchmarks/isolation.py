"""Runs each measurement in a fresh process, so that its time and peak memory are its own."""

import asyncio
import inspect
import logging
import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import structlog

SPAWN = multiprocessing.get_context("spawn")


class Measured(NamedTuple):
    value: Any
    seconds: float
    cpu_s: float
    peak_mb: int


def alone(function: Callable[..., Any], *arguments: object) -> Measured:
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(measured, function, *arguments).result()


def measured(function: Callable[..., Any], *arguments: object) -> Measured:
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),  # stdout is for the JSON alone
    )
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    started, started_cpu = time.perf_counter(), time.process_time()
    value = function(*arguments)
    if inspect.iscoroutine(value):
        value = asyncio.run(value)
    spent, spent_cpu = time.perf_counter() - started, time.process_time() - started_cpu
    return Measured(value, spent, spent_cpu, peak_mb())


def peak_mb(process: int | str = "self") -> int:
    """Not from getrusage, which counts the parent's memory at the fork."""
    [kib] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kib) * 1024 // 10**6
