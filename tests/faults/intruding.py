"""Damage, made on purpose."""

import sqlite3
from contextlib import closing

import psycopg


def intrude(deployment, name, sql):
    """Changes a database behind Probelog's back, and past its triggers."""
    url = deployment.settings.storage.url
    if url == "sqlite:":
        with closing(sqlite3.connect(deployment.folder / f"{name}.sqlite")) as file:
            triggers = file.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
            file.executescript("".join(f"DROP TRIGGER {t};" for (t,) in triggers.fetchall()) + sql)
    else:
        with psycopg.connect(url) as server:
            server.execute(f"SET search_path = probelog_{name}")
            server.execute(f"SET session_replication_role = replica; {sql}")
