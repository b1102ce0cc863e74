"""Throwaway PostgreSQL servers on loopback, and empty databases in them.

TEST_STORAGE=postgres puts every test's deployment there. `python -m tests.postgres COMMAND` runs a
command beside one server, which it names in TEST_POSTGRES_URL, so that no test skips.
"""

import atexit
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

PASSWORD = "never-printed"


def programs():
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        if "TEST_POSTGRES_URL" in os.environ:
            pytest.fail("PostgreSQL's initdb was not found")
        pytest.skip("PostgreSQL is not installed: apt-get install postgresql")
    return Path(initdb).resolve().parent


class Server:
    """Sorts text as English does and not by bytes, like most servers, so that this can show."""

    def __init__(self, *options):
        self._programs, self.env = programs(), dict(os.environ)
        self.folder = Path(tempfile.mkdtemp(prefix="probelog-postgres-"))
        self.data = self.folder / "data"
        self._user = {}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            self._user = {"user": "postgres", "group": "postgres", "extra_groups": []}
            shutil.chown(self.folder, "postgres")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://probelog:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        self._run("initdb", "-N", "-k", "-Uprobelog", "-Apassword", "--pwfile=password", *locale)
        lines = [f"port={self.port}", "listen_addresses='127.0.0.1'", "unix_socket_directories=''"]
        lines += ["max_connections=300", "shared_buffers=32MB", *options]
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.write("\n".join(lines) + "\n")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--timeout=200", "--log=log")

    def stop(self, mode="fast", check=True):
        """The mode "immediate" is a crash: the next start replays the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}", check=check)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop("immediate", check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "-D", self.data, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, **self._user
        )
        assert not (check and done.returncode), done.stdout + done.stderr


@cache
def _shared_server_url():
    if url := os.environ.get("TEST_POSTGRES_URL"):
        return url
    server = Server("fsync=off")
    atexit.register(server.__exit__)
    return server.url


def new_database(server_url=None):
    """The URL of an empty database, by default in a server that lasts as long as this process."""
    import psycopg

    server_url, name = server_url or _shared_server_url(), f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


def storage_table(url):
    return f'\n[storage]\nurl = "{url}"\n'


def with_storage(settings):
    if os.environ.get("TEST_STORAGE") != "postgres" or "[storage]" in settings:
        return settings
    return settings + storage_table(new_database())


if __name__ == "__main__":
    with Server("fsync=off") as shared:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, "TEST_POSTGRES_URL": shared.url}))
