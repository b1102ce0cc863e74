"""Joins the vantages to a deployment: their work, their enrolment and their revocation."""

from collections.abc import Sequence

import msgspec
from nacl.bindings import crypto_core_ed25519_is_valid_point

from ledger.days import SECOND_MS
from ledger.entries import Entry
from ledger.errors import BadNote, UsageError
from ledger.events.base import Event
from ledger.events.vantages import VantageEnrolled, VantageName, VantageRevoked
from ledger.notes import decode_base64
from ledger.text import clean
from probelog.deployment import Deployment
from probelog.network import user_agent
from probers.fleet.dispatch import Dispatch
from probers.fleet.leases import Leases
from projections.folds.vantages import VANTAGES

KEY_BYTES = 32
MAX_REASON_CHARS = 500


async def open_dispatch(deployment: Deployment) -> Dispatch:
    settings, ledger = deployment.settings, deployment.ledger
    lease_ms = settings.probing.lease_seconds * SECOND_MS
    return Dispatch(
        ledger,
        deployment.projections,
        await Leases.open(deployment.private, ledger.clock, lease_ms),
        settings.probing,
        user_agent(deployment),
        settings.network.control_urls,
    )


async def enrol_vantage(deployment: Deployment, name: str, public_key: str) -> None:
    """Enrolling the same name and key again changes nothing."""
    try:
        msgspec.convert(name, VantageName)
    except msgspec.ValidationError:
        raise UsageError(
            "A vantage's name is 1 to 40 letters, digits, dots, hyphens or underscores, and "
            "begins with a letter or digit, such as eu-west."
        ) from None
    if name == deployment.settings.probing.vantage:
        raise UsageError(f"{name} is this host's own name, in [probing] vantage. Choose another.")
    if not _is_key(public_key):
        raise UsageError("That is not a public key. `probelog vantage key` prints a vantage's.")
    async with deployment.projections.current() as view:
        known = await view.scan(VANTAGES)

    def decide(_: int, unseen: Sequence[Entry]) -> Sequence[Event]:
        keys = {
            e.vantage: e.public_key for u in unseen if isinstance(e := u.event, VantageEnrolled)
        }
        keys |= {other: vantage.public_key for other, vantage in known.items()}
        if keys.get(name) == public_key and not (name in known and known[name].revoked_at):
            return []
        for other, key in keys.items():
            if other == name or key == public_key:
                raise UsageError(
                    f"That name or key was already enrolled, as {other}, and neither is ever "
                    "used twice. Give a new name, and the key of a new folder."
                )
        return [VantageEnrolled(name, public_key)]

    await deployment.ledger.append_if(decide, types=[VantageEnrolled], since=view.size)


async def revoke_vantage(deployment: Deployment, name: str, reason: str) -> None:
    if len(reason) > MAX_REASON_CHARS:
        raise UsageError(f"The reason may be at most {MAX_REASON_CHARS} characters long.")
    async with deployment.projections.current() as view:
        vantage = (await view.scan(VANTAGES)).get(name)
    if vantage is None:
        raise UsageError("No vantage has that name. `probelog vantage list` gives the names.")
    if vantage.revoked_at is None:
        await deployment.ledger.append(VantageRevoked(name, clean(reason, MAX_REASON_CHARS)))


def _is_key(text: str) -> bool:
    try:
        key = decode_base64(text, "key")
    except BadNote:
        return False
    return len(key) == KEY_BYTES and crypto_core_ed25519_is_valid_point(key)
