"""Commands about wallets: sanctions lists, the blacklist and the benchmark."""

import re
from pathlib import Path

from ledger.errors import UsageError
from ledger.events.blocklists import OverrideAdded, OverrideRemoved
from ledger.masking import public_url
from ledger.text import clean
from probelog.deployment import Deployment, open_deployment
from probelog.operator.benchmark import Kind, load_labels, read_labels, score_labels
from probelog.operator.sanctions import (
    Found,
    addresses_in,
    append_change,
    change_to,
    doubt_about,
    download,
    read_file,
    sanctions_lists,
)
from probelog.terminal import DEFAULT_DATA, MAX_REASON_CHARS, Data, Flag, Json, progress_bar, report
from probelog.wiring import open_operator_client
from probers.catalog.sources import is_url
from projections.answers.accuracy import Benchmark, Scored, benchmark_of
from projections.answers.blocklist import listing_of, override_log
from projections.folds.blocklist import Blocked
from projections.rules.networks import wallet_spelled
from projections.rules.outcomes import MIN_SAMPLE


async def sanctions(
    source: str | None = None,
    /,
    *,
    name: str = "sanctions",
    dry_run: Flag = False,
    skip_malformed: Flag = False,
    shrink: Flag = False,
    clear: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Load a sanctions list. Each address on it scores 0, and we pay it nothing. This is public.

    Parameters
    ----------
    source
        A file or URL. Every EVM or Solana address in it is listed. With none, show the lists.
    name
        The list that this replaces. Give each publisher's list a name of its own.
    dry_run
        Show what would change, and append nothing.
    skip_malformed
        Load the list although something in it looks like a damaged address.
    shrink
        Allow the load to remove more than half of the list, or to swap an address for a near twin.
    clear
        Empty the list.
    """
    if not re.fullmatch("[a-z0-9][a-z0-9._-]{0,63}", name := name.strip().lower()):
        raise UsageError("Give a --name of up to 64 letters, digits, dots and dashes.")
    if clear and source is not None:
        raise UsageError("Give a file or URL, or --clear, but not both.")
    async with open_deployment(data, appending=bool(source or clear)) as deployment:
        if not (source or clear):
            return await _show_lists(deployment, json)
        content, found = await _read_list(deployment, source) if source else (b"", Found(set(), []))
        if found.malformed and not (skip_malformed and found.addresses):
            raise UsageError(
                f"Not 0x and 40 hex digits, on {found.malformed[0]} ({len(found.malformed):,} such "
                "in all). Nothing was loaded. Correct the list, or give --skip-malformed."
            )
        async with deployment.projections.current() as view:
            change = await change_to(view, name, found.addresses)
        if not (shrink or clear or dry_run) and (doubt := doubt_about(change, content)):
            raise UsageError(
                f"{doubt} Nothing was loaded. If it is another list, give it a --name; if the "
                "removals are right, give --shrink."
            )
        if not dry_run:
            await append_change(deployment.ledger, change, content)
    document = {
        "list": name,
        "addresses": len(found.addresses),
        "added": change.added,
        "removed": change.removed,
        "skipped": found.malformed,
        "dryRun": dry_run,
    }
    added = [f"+ {address}" for address in change.added if dry_run]
    removed = [f"- {address}" for address in change.removed]
    summary = (
        f"{name} {'would hold' if dry_run else 'holds'} {len(found.addresses):,} addresses: "
        f"{len(change.added):,} added, {len(change.removed):,} removed."
    )
    skipped = [f"Skipped {text}" for text in found.malformed]
    return report(document, "\n".join([*added, *removed, *skipped, summary]), json=json)


async def _read_list(deployment: Deployment, source: str) -> tuple[bytes, Found]:
    if is_url(source):
        async with open_operator_client(deployment) as client:
            content = await download(client, source)
    else:
        content = read_file(Path(source))
    try:
        return content, addresses_in(content)
    except UsageError as error:
        raise UsageError(f"{public_url(source)}: {error}") from None


async def _show_lists(deployment: Deployment, json: bool) -> None:
    async with deployment.projections.current() as view:
        sizes = {name: len(held) for name, held in (await sanctions_lists(view)).items()}
    lines = [f"{name}  {size:,} addresses" for name, size in sizes.items()]
    report({"lists": sizes}, "\n".join(lines) or "No sanctions list is loaded.", json=json)


async def override(
    wallet: str | None = None,
    /,
    *,
    reason: str = "",
    undo: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Put a wallet on the network-wide blacklist: it scores 0, and we pay it nothing.

    Parameters
    ----------
    wallet
        An address, in any letter case. With none, print the public log.
    reason
        Required. Published with the change, for ever. Name no person.
    undo
        Take the wallet off the blacklist.
    """
    if wallet is None and not (reason or undo):
        async with open_deployment(data) as deployment, deployment.projections.current() as view:
            log = await override_log(view)
        lines = [
            f"{row.created_at}  {row.action}  {row.wallet}  {row.reason}" for row in log.overrides
        ]
        return report(log, "\n".join(lines) or "No wallet has been overridden.", json=json)
    if not (address := wallet_spelled(wallet or "")):
        raise UsageError("Give the wallet as 0x and 40 hex digits, or as a Solana address.")
    if len(reason) > MAX_REASON_CHARS or not (reason := clean(reason, MAX_REASON_CHARS)):
        raise UsageError(f"Give a --reason of 1 to {MAX_REASON_CHARS} characters. It is public.")
    async with open_deployment(data, appending=True) as deployment:
        async with deployment.projections.current() as view:
            listing = await listing_of(view, address) or Blocked()
        seq = None
        if changed := (listing.override is not None) == undo:
            kind = OverrideRemoved if undo else OverrideAdded
            seq = (await deployment.ledger.append(kind(address, reason))).seq
    sanctioned = [name for name, _ in listing.sanctions]
    document = {"wallet": address, "blacklisted": not undo, "changed": changed, "seq": seq}
    side = "off" if undo else "on"
    text = f"{address} {'is now' if changed else 'was already'} {side} the blacklist."
    if sanctioned:
        text += f" It scores 0 while a sanctions list holds it: {', '.join(sanctioned)}."
    return report({**document, "sanctions": sanctioned}, text, json=json)


async def benchmark(
    file: Path | None = None,
    /,
    *,
    kind: Kind = "payee",
    load_only: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> int:
    """Score labelled addresses on Base. The labels and the result are public.

    Exits with 1 if the chain could not be read for some of them.

    Parameters
    ----------
    file
        A table with the columns address, label (bad or good) and, if you like, category. It
        replaces the labels loaded before. With none, those are scored again.
    kind
        Which score to test.
    load_only
        Score nothing.
    """
    labels = read_labels(file) if file else None
    async with open_deployment(data, appending=True) as deployment:
        settings = deployment.settings
        if not (load_only or (settings.chain.rpc_url and settings.counterparties.explorer_url)):
            raise UsageError(
                "Scoring needs [chain] rpc_url and [counterparties] explorer_url in probelog.toml. "
                "Set them, or give --load-only."
            )
        changed = await load_labels(deployment, labels) if labels else 0
        if not load_only:
            with progress_bar("Scoring") as progress:
                await score_labels(deployment, kind, progress)
        async with deployment.projections.current() as view:
            result = await benchmark_of(view)
    if not result.labelled:
        raise UsageError("No address is labelled yet. Name a file of labels.")
    report(
        {"labelsChanged": changed, "benchmark": result}, _benchmark_text(result, changed), json=json
    )
    return int(result.degraded > 0 and not load_only)


def _benchmark_text(result: Benchmark, changed: int) -> str:
    return "\n".join(
        [
            f"Labelled: {result.labelled:,} ({changed:,} changed). "
            f"Not scored: {result.unscored:,}. Degraded: {result.degraded:,}.",
            f"Bad:  {_counts(result.known_bad)}; {result.caught_by_list_alone:,} by a list alone.",
            f"Good: {_counts(result.known_good)}.",
            f"Detection: {_percent(result.detection_rate)} as BLOCK or WARN, "
            f"{_percent(result.strict_detection_rate)} as BLOCK.",
            f"False positives: {_percent(result.false_positive_rate)} as BLOCK, "
            f"{_percent(result.strict_false_positive_rate)} as BLOCK or WARN.",
        ]
    )


def _counts(scored: Scored) -> str:
    return f"{scored.blocked:,} BLOCK, {scored.warned:,} WARN, {scored.allowed:,} ALLOW"


def _percent(rate: float | None) -> str:
    return f"no rate (under {MIN_SAMPLE} scored)" if rate is None else f"{rate:.1%}"
