"""The generated ledgers that are compared, each made once and kept in its own folder."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import ledgers
from benchmarks.isolation import alone
from probelog.databases import SQLITE
from probelog.deployment import open_deployment
from tests.postgres import Server


@dataclass(frozen=True)
class Subject:
    folder: Path
    events: int
    storage: str = SQLITE

    @property
    def name(self) -> str:
        return f"{'SQLite' if self.storage == SQLITE else 'PostgreSQL'} {self.events:,}"

    def generated(self) -> Path:
        """The data folder. One that was cut short is made again."""
        data, done = self.folder / "data", self.folder / "generated"
        if not done.exists():
            print(f"Generating {self.name} ...", file=sys.stderr)
            shutil.rmtree(data, ignore_errors=True)
            alone(ledgers.generate, data, self.events, self.storage)
            done.touch()
        return data

    def projected(self) -> Path:
        alone(_catch_up, data := self.generated())
        return data

    def exported(self) -> Path:
        if not (self.folder / "export/checkpoint").exists():
            print(f"Exporting {self.name} ...", file=sys.stderr)
            alone(ledgers.export, self.generated(), self.folder / "export")
        return self.folder / "export"


async def _catch_up(data: Path) -> None:
    async with open_deployment(data) as deployment:
        await deployment.projections.catch_up()


@contextmanager
def on_postgres(events: int) -> Iterator[Subject]:
    """In a server of its own, with PostgreSQL's defaults for durability."""
    with Server("shared_buffers=1GB", "max_wal_size=4GB") as server, TemporaryDirectory() as folder:
        yield Subject(Path(folder), events, server.url)
