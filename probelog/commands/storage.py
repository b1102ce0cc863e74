"""Commands that begin, copy, restore or move a data folder."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ledger.days import to_iso
from ledger.errors import UsageError
from ledger.events.core import ClockConfirmed
from ledger.text import clean
from probelog.deployment import CLAIM_FILE, create_deployment, open_deployment, settings_of
from probelog.jobs.admission import admit_lost_payments
from probelog.jobs.copies import keep_backups, keep_export
from probelog.operator.backups import back_up
from probelog.operator.doctor import switched_off
from probelog.operator.migrating import move_to_postgres
from probelog.operator.restoring import Restored, Told, restore_backup, restore_in_place
from probelog.settings import FILE_NAME, initial_settings, load_settings
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, progress_bar, report
from probers.buying.wallet import KEY_VARIABLE


async def init(
    *,
    origin: str,
    copies: Path | None = None,
    offline: Flag = False,
    rehearse: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Begin a ledger: keys, entry 0 and a settings file that needs no account anywhere.

    Parameters
    ----------
    origin
        The log's name for ever, such as probelog.example/log.
    copies
        A folder on another disk, for backups and a copy of every entry.
    offline
        Name no outside service in the settings.
    rehearse
        Buy only on Base Sepolia, a test network whose money is free.
    """
    text = initial_settings(offline=offline, rehearse=rehearse)
    created = await create_deployment(data, origin, text, copies=copies)
    settings = load_settings(data)
    off = {"wallet": f"Nothing is bought without a funded wallet. Set {KEY_VARIABLE}."}
    if rehearse:
        off["wallet"] = (
            f"Set {KEY_VARIABLE} to a new wallet, and fund it on Base Sepolia at faucet.circle.com."
        )
        off["real money"] = "No real money is spent while [buying] daily_budget_usdc is 0."
    off |= {one.check: f"{one.finding} {one.fix}" for one in switched_off(settings)}
    if not settings.storage.copies:
        off["copies"] = "Backups stay on the ledger's disk. Set [storage] copies to another."
    lines = [
        f"Began the ledger {origin} in {data}.",
        f"Give auditors this key: {created.log_key}",
        "\nLeft off:",
        *(f"  {sentence}" for sentence in off.values()),
        f"\nBack up {data / 'keys'}, look over {data / FILE_NAME}, then run `probelog doctor` "
        "and `probelog serve`.",
    ]
    document = {"data": str(data), "origin": origin, "vkey": created.log_key, "off": list(off)}
    report(document, "\n".join(lines), json=json)


async def backup(
    folder: Path | None = None,
    /,
    *,
    new_disk: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Copy the ledger, private data, keys and settings, and check the copy. The service may run.

    Parameters
    ----------
    folder
        A new folder. It will hold the signing keys, so keep it secret.
    new_disk
        Instead, fill the empty folder that the setting `copies` names, since its disk is new.
    """
    if bool(folder) == new_disk:
        raise UsageError("Give either a new folder for the backup, or --new-disk.")
    if folder is None:
        place = settings_of(data).storage.place(data)
        (data / CLAIM_FILE).unlink(missing_ok=True)
        async with open_deployment(data) as deployment:
            size = (await keep_export(deployment)).size
            await keep_backups(deployment)
        text = f"{place} holds an export of {size:,} entries, and a backup."
        report({"folder": str(place), "ledgerSize": size}, text, json=json)
        return
    head = await back_up(data, folder)
    report(
        {"folder": str(folder), "ledgerSize": head.size, "root": head.root.hex()},
        f"{folder} holds {head.size:,} entries, with the root {head.root.hex()}\n"
        "It holds the signing keys too, so keep it secret.",
        json=json,
    )


async def restore(
    backup: Path | None = None,
    /,
    *,
    since: Annotated[list[str] | None, Parameter(negative=())] = None,
    nothing_published: Flag = False,
    new_disk: Flag = False,
    new_private: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> int:
    """Bring back a backup, take back what was published after it, and audit it. Buying is paused.

    Parameters
    ----------
    backup
        A folder that `backup` wrote. Leave it out if the ledger has only gone backwards.
    since
        The newest published copy of the log: a URL or an exported folder. May be repeated.
    nothing_published
        Go on without --since, as nobody has seen an entry that the backup lacks.
    new_disk
        Go on without the folder that the setting `copies` names, as its disk is lost.
    new_private
        Begin an empty private store, as it is lost and no backup has it.
    """
    if since and nothing_published:
        raise UsageError("Give either --since or --nothing-published.")
    told = Told(nothing_published, new_disk, new_private)
    with progress_bar("Restoring") as progress:
        if backup:
            done = await restore_backup(backup, data, since or (), progress, told)
        else:
            done = await restore_in_place(data, since or (), progress, told)
    async with open_deployment(data) as deployment:
        payments = await admit_lost_payments(deployment)
        await deployment.adopt_newest_rules()  # last, or it would take the place of a lost entry
    lines = _restore_lines(done, data, bool(backup))
    if payments.admitted:
        lines.append(
            f"Payments that no copy held, now admitted in public: {len(payments.admitted):,}."
        )
    lines += [payments.waiting] if payments.waiting else []
    lines.append("Buying is paused. `probelog buy --resume` lets it go on.")
    document = {
        "data": str(data),
        "ledgerSize": done.audit.size,
        "takenBack": done.taken_back,
        "salvaged": done.salvaged.entries,
        "lost": done.lost,
        "lostBlobs": done.salvaged.lost_blobs,
        "keptPrivate": done.kept_private,
        "revivedKeys": done.revived_keys,
        "admitted": len(payments.admitted),
        "waiting": payments.waiting,
        "paused": True,
        "audit": done.audit,
    }
    report(document, "\n".join(lines), json=json)
    return done.audit.exit_code


def _restore_lines(done: Restored, data: Path, from_backup: bool) -> list[str]:
    lines = [
        f"The audit passed, with the root {done.audit.root}" if done.audit.ok else done.audit.text,
        f"{data} got back {done.audit.size or 0:,} entries. Taken back: {done.taken_back:,}.",
    ]
    if any(saved := done.salvaged):
        lines.append(
            f"Saved from the damaged ledger: {saved.entries:,}. Blobs lost: {saved.lost_blobs:,}."
        )
    elif done.taken_back:
        lines.append("Entries that were taken back lack the blobs that no kept backup held.")
    if done.lost:
        lines.append(f"Lost, since no copy held them: {done.lost:,} entries.")
    if from_backup and done.kept_private:
        lines.append("Its own accounts and other private data were kept, not the backup's.")
    if done.revived_keys:
        lines.append(
            "These API keys are valid in the restored private data. For any that was revoked "
            "since, run `probelog keys revoke ID`:"
        )
        lines += [
            f"  {key.id}  {key.account}  {clean(key.name or '', 80)}" for key in done.revived_keys
        ]
    return lines


async def migrate(*, to: str, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Move a deployment from SQLite to PostgreSQL, for good. Stop the service first.

    Parameters
    ----------
    to
        An empty database, as postgresql://user@host/database. Put its password in PGPASSWORD.
    """
    with progress_bar("Copying rows") as progress:
        moved = await move_to_postgres(data, to, progress)
    async with open_deployment(data) as deployment:
        with progress_bar("Replaying") as progress:
            await deployment.rebuild(progress)
    report(
        {"database": moved.place, "ledgerSize": moved.size, "root": moved.root.hex()},
        f"Moved {moved.size:,} entries to {moved.place}, with the same root: {moved.root.hex()}\n"
        f"{data / FILE_NAME} now names that database. The SQLite files in {data} can no longer "
        "be written to. Delete them once PostgreSQL is backed up.",
        json=json,
    )


async def rebuild(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Replay the projections from entry 0, beside those that a running service reads."""
    async with open_deployment(data, appending=True) as deployment:
        with progress_bar("Replaying") as progress:
            position = await deployment.rebuild(progress)
    report(
        {"ledgerSize": position.size, "asOf": to_iso(position.as_of)},
        f"Rebuilt the projections from {position.size:,} entries.",
        json=json,
    )


async def confirm_clock(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Confirm the clock after more than 7 days without an entry. Ledger time never goes back."""
    async with open_deployment(data) as deployment:
        appended = await deployment.ledger.append(ClockConfirmed())
        await deployment.adopt_newest_rules()
    report(
        {"seq": appended.seq, "at": to_iso(appended.at)},
        f"Ledger time is now {to_iso(appended.at)}.",
        json=json,
    )
