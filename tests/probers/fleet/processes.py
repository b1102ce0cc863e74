"""Starts, watches and kills the processes of a fleet."""

import asyncio
import os
import signal
import struct
import subprocess
import sys
import time
from contextlib import suppress

import time_machine

PATIENCE_S = 200


class Processes:
    """Each has a name, a log, and a process group that takes in its workers."""

    def __init__(self, folder, traveller):
        self.running, self.killed = {}, []
        self._folder, self._traveller, self._clock = folder, traveller, folder / "clock"
        self._clock.touch()
        self.move_clock(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.running):
            with suppress(ProcessLookupError):
                self.kill(name)

    def start(self, name, module, *arguments, **env):
        with (self._folder / f"{name}.log").open("w") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                env={**os.environ, "TEST_CLOCK": str(self._clock), **env},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name):
        process = self.running.pop(name)
        self.killed.append(name)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    async def exit_code(self, name):
        await asyncio.to_thread(self.running[name].wait, PATIENCE_S)
        return self.running.pop(name).returncode

    def doing(self, job):
        pid = int((self._folder / f"{job}.pid").read_text())
        return next(name for name, process in self.running.items() if process.pid == pid)

    def move_clock(self, seconds):
        """Here and in the service. Vantages keep the real time, which is wrong by days."""
        self._traveller.shift(seconds)
        with self._clock.open("r+b") as file:
            file.write(struct.pack("q", time.time_ns() - time_machine.escape_hatch.time.time_ns()))

    def logs(self):
        return "\n".join(f"{p.stem}:\n{p.read_text()}" for p in sorted(self._folder.glob("*.log")))

    async def until(self, holds):
        deadline = time.monotonic() + PATIENCE_S
        while not await holds():
            assert all(process.poll() is None for process in self.running.values()), self.logs()
            assert time.monotonic() < deadline, f"{holds.__name__} never held.\n{self.logs()}"
            await asyncio.sleep(0.25)
