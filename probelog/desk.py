"""Joins claims, disputes and outcome reports to a deployment."""

from collections.abc import Mapping

from api.accountability.desk import Desk, prepare_tables
from probelog.deployment import Deployment
from probers.wallets.observer import Observer


async def open_desk(
    deployment: Deployment, observers: Mapping[str, Observer] | None = None
) -> Desk:
    """Only signatures and agents need a scorer's `observers`."""
    settings, ledger = deployment.settings, deployment.ledger
    return Desk(
        ledger=ledger,
        projections=deployment.projections,
        private=deployment.private,
        limits=settings.keyless,
        public_url=(settings.api.public_url or "").rstrip("/"),
        secret=await prepare_tables(deployment.private),
        observers=observers or {},
    )
