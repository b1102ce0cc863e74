"""Granian's main process, which starts the API workers and replaces one that dies."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog
from granian import Granian
from granian.constants import Interfaces
from granian.log import LogLevels

from probelog.service.processes import begin_child

FINISH_REQUESTS_S = 10


class _ToStructlog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(record.levelno, "granian", message=record.getMessage())


def run_web(folder: Path, address: str, port: int, workers: int) -> None:
    Granian(
        "probelog",
        address=address,
        port=port,
        interface=Interfaces.ASGI,
        workers=workers,
        websockets=False,
        respawn_failed_workers=True,
        workers_kill_timeout=FINISH_REQUESTS_S,
        log_level=LogLevels.warning,
        log_access=False,  # it would record who asked about what
        log_dictconfig={
            "handlers": {"structlog": {"()": _ToStructlog}},
            "loggers": {"_granian": {"handlers": ["structlog"], "propagate": False}},
        },
    ).serve(target_loader=partial(_load_worker, folder), wrap_loader=False)


def _load_worker(folder: Path) -> Callable[..., object]:
    begin_child()
    from probelog.service.worker import Worker  # the main process needs none of its imports

    return Worker(folder)
