"""Logs go to stderr: readable on a terminal, JSON lines anywhere else."""

import logging
import sys

import structlog


def configure_logs(level: int = logging.INFO) -> None:
    # Each failure that it would print also reaches us as an error.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    readable = [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
    lines = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *(readable if sys.stderr.isatty() else lines),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # A progress bar swaps sys.stderr while it runs, so look it up for each line.
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
