"""A data folder, opened: its settings, keys, ledger and projections."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from ledger.clock import Clock, wall_clock
from ledger.errors import UsageError
from ledger.events.core import FORMAT, LedgerCreated, RulesAdopted
from ledger.notes import KEY_NAME, Signer
from ledger.scorecards import public_key_of
from ledger.storage.database import Database
from ledger.storage.keyring import Keyring
from ledger.storage.log import Ledger
from ledger.storage.notary import Notary
from ledger.text import is_clean
from probelog.databases import open_database
from probelog.keys import create_first_keys, read_keys
from probelog.settings import FILE_NAME, Settings, load_settings
from projections.rules import RULES_VERSION
from projections.store.runner import Projections

MAX_ORIGIN_CHARS = 200


@dataclass(frozen=True)
class Deployment:
    folder: Path
    settings: Settings
    keys: Keyring
    ledger: Ledger
    notary: Notary
    projections: Projections
    private: Database  # what must never reach the public ledger
    transport: httpx.AsyncBaseTransport | None  # stands in for the network where one is supplied


async def create_deployment(
    folder: Path,
    origin: str,
    settings_text: str,
    *,
    sandbox: bool = False,
    clock: Clock = wall_clock,
) -> LedgerCreated:
    """The only way that a history begins."""
    if not (KEY_NAME.fullmatch(origin) and is_clean(origin)) or len(origin) > MAX_ORIGIN_CHARS:
        raise UsageError(
            f"The origin must be 1 to {MAX_ORIGIN_CHARS} characters with no space or plus sign, "
            "such as probelog.example/log."
        )
    if taken := [name for name in ("keys", "ledger.sqlite") if (folder / name).exists()]:
        raise UsageError(
            f"{folder} already holds {' and '.join(taken)}, and nothing was changed. "
            "Give another folder with --data."
        )
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / FILE_NAME).exists():  # an operator may have written it first
        (folder / FILE_NAME).write_text(settings_text, "utf-8")
    database = await open_database(folder, load_settings(folder).storage, "ledger")
    try:
        await Ledger.require_none(database)  # before there are keys that belong to no ledger
        log_key, scorecard_key = create_first_keys(folder)
        vkey = Signer(origin, log_key).verifier.vkey
        created = LedgerCreated(FORMAT, origin, vkey, public_key_of(scorecard_key), sandbox)
        await Ledger.create(database, created, RulesAdopted(RULES_VERSION), clock=clock)
    finally:
        await database.close()
    return created


@asynccontextmanager
async def open_deployment(
    folder: Path, *, clock: Clock = wall_clock, transport: httpx.AsyncBaseTransport | None = None
) -> AsyncIterator[Deployment]:
    if not (folder / FILE_NAME).is_file():
        raise UsageError(
            f"{folder} is not a Probelog data folder: it has no {FILE_NAME}. Check --data, "
            "or begin a ledger with `probelog init --origin NAME`."
        )
    settings = load_settings(folder)
    async with AsyncExitStack() as stack:
        database = await open_database(folder, settings.storage, "ledger", create=False)
        stack.push_async_callback(database.close)
        ledger = await Ledger.open(database, clock=clock)
        stack.push_async_callback(ledger.close)
        keys = Keyring(ledger, lambda: read_keys(folder))
        await keys.refresh()
        for purpose in ("log", "scorecard"):
            keys.signing(purpose)  # a missing key shows now, not at the first signature
        private = await open_database(folder, settings.storage, "private")
        stack.push_async_callback(private.close)
        store = await open_database(folder, settings.storage, "projections")
        stack.push_async_callback(store.close)
        projections = await Projections.open(store, ledger)
        notary = Notary(ledger, keys)
        yield Deployment(folder, settings, keys, ledger, notary, projections, private, transport)
