"""What our figures are compared with. Each gives events a second."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, DomainEvent, datetime_now_with_tzinfo, event

from benchmarks.history import some_events
from ledger.tiles import ENTRIES, decode_bundle, tiles_between

BATCH = 256
STREAM = UUID(int=402)


@dataclass(frozen=True)
class Observed(DomainEvent):
    observation: dict[str, Any]


@contextmanager
def _application(path: Path) -> Iterator[Application[UUID]]:
    env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}
    application: Application[UUID] = Application(env=env)
    try:
        yield application
    finally:
        application.close()


def eventsourcing_append(path: Path, events: int) -> float:
    """The same events in durable batches. One stream, which is the library's quickest case."""
    numbered, count, spent_s = enumerate(some_events(events), 1), 0, 0.0
    path.unlink(missing_ok=True)
    with _application(path) as application:
        while batch := [(n, msgspec.to_builtins(e)) for n, e in islice(numbered, BATCH)]:
            started = time.perf_counter()
            now = datetime_now_with_tzinfo()
            application.events.put([Observed(STREAM, n, now, fields) for n, fields in batch])
            spent_s += time.perf_counter() - started
            count += len(batch)
    return count / spent_s


def eventsourcing_replay(path: Path) -> float:
    """Reads and decodes every event and counts them by URL. It verifies and scores nothing."""
    by_url: dict[str, int] = {}
    with _application(path) as application:
        count, started = 0, time.perf_counter()
        while page := application.recorder.select_notifications(count + 1, 2048):
            for stored in page:
                url = application.mapper.to_domain_event(stored).observation.get("url", "")
                by_url[url] = by_url.get(url, 0) + 1
            count += len(page)
        return count / (time.perf_counter() - started)


class Subject(Aggregate):
    def __init__(self) -> None:
        self.observations = 0

    @event("Observed")
    def observe(self, observation: dict[str, Any]) -> None:
        self.observations += 1


def aggregates(path: Path, events: int) -> tuple[float, float]:
    """Appending and replaying as the library's manual does, with an aggregate for each URL.

    It is slower than the baselines above, so it is shown beside them and sets no target.
    """
    coming, spent_s = some_events(events), 0.0
    subjects: dict[str, Subject] = {}
    path.unlink(missing_ok=True)
    with _application(path) as application:
        while batch := [msgspec.to_builtins(e) for e in islice(coming, BATCH)]:
            urls = [fields.get("url", "") for fields in batch]
            if new := {url: Subject() for url in set(urls).difference(subjects)}:
                application.save(*new.values())
                subjects |= new
            started = time.perf_counter()
            for url, fields in zip(urls, batch, strict=True):
                subjects[url].observe(fields)
            application.save(*[subjects[url] for url in set(urls)])
            spent_s += time.perf_counter() - started
        started = time.perf_counter()
        replayed = sum(application.repository.get(s.id).version for s in subjects.values())
        return events / spent_s, replayed / (time.perf_counter() - started)


def bare_verify(export: Path, size: int) -> float:
    """Decodes each entry, and hashes one leaf and one node for it."""
    decode, node, started = msgspec.json.Decoder().decode, bytes(32), time.perf_counter()
    for tile in tiles_between(0, size):
        if tile.level == ENTRIES:
            for entry in decode_bundle((export / tile.path).read_bytes()):
                decode(entry)
                node = sha256(b"\x01" + node + sha256(b"\x00" + entry).digest()).digest()
    return size / (time.perf_counter() - started)
