"""What claims, disputes, submissions and reports need of a deployment, and their private tables."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from api.accountability.settings import KeylessSettings
from ledger.storage.database import Database
from ledger.storage.log import Ledger
from probers.wallets.observer import Observer
from projections.store.runner import Projections

_TABLES = (
    "desk_secret (id INTEGER PRIMARY KEY, secret BLOB NOT NULL)",
    "unsigned_disputes (id TEXT PRIMARY KEY, at INTEGER NOT NULL, about TEXT NOT NULL,"
    " reason TEXT NOT NULL, contact TEXT, finding TEXT, answer TEXT, answered_at INTEGER)",
    "dispute_contacts (dispute INTEGER PRIMARY KEY, contact TEXT NOT NULL)",
    "dispute_tickets (ticket TEXT PRIMARY KEY, at INTEGER NOT NULL)",
    "submissions (id TEXT PRIMARY KEY, at INTEGER NOT NULL, client TEXT NOT NULL,"
    " host TEXT NOT NULL, url TEXT NOT NULL, status TEXT NOT NULL, listed TEXT NOT NULL,"
    " problems TEXT NOT NULL)",
    "outcome_looks (verdict INTEGER PRIMARY KEY, next_at INTEGER NOT NULL)",
)


@dataclass(frozen=True)
class Desk:
    ledger: Ledger
    projections: Projections
    private: Database
    limits: KeylessSettings
    public_url: str  # with no final slash; where it is not set, empty, and links are relative
    secret: bytes
    observers: Mapping[str, Observer]  # by network

    def keyed_hash(self, text: str) -> str:
        """Only this deployment can make one, or tell what it stands for."""
        return hmac.digest(self.secret, text.encode(), "sha256").hex()


async def prepare_tables(private: Database) -> bytes:
    """Returns the secret, which the first call makes."""
    async with private.write() as tx:
        for table in _TABLES:
            await tx.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        await tx.execute(
            "INSERT INTO desk_secret VALUES (1, ?) ON CONFLICT DO NOTHING",
            (secrets.token_bytes(32),),
        )
        [(secret,)] = await tx.fetch("SELECT secret FROM desk_secret")
    return bytes(secret)
