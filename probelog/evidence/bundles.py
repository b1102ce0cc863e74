"""A bundle is one file with the entries behind an endpoint's verdict, and their proofs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import msgspec

from anchoring.exporting import digest_files
from anchoring.proofs import Proof
from ledger import tree
from ledger.checkpoints import Checkpoint
from ledger.days import to_iso
from ledger.entries import Entry, decode_entry
from ledger.errors import BadProof, TooOld, UsageError
from ledger.events.base import EndpointEvent, Event
from ledger.events.blocklists import OverrideAdded, OverrideRemoved, SanctionsChanged
from ledger.events.catalog import ListingEvent
from ledger.events.claims import ClaimAccepted
from ledger.events.core import HostExcluded, HostIncluded, LedgerCreated, RulesAdopted
from ledger.events.corrections import EvidenceRetracted
from ledger.events.payments import PurchaseEvent
from ledger.key_history import KEY_EVENTS, KeyHistory
from ledger.notes import Verifier
from ledger.storage.database import marks
from ledger.storage.keyring import Signature, signature_of
from probelog.audit.checkpoints import SignedHead, founding, read_given_file
from probelog.audit.claims import difference
from probelog.audit.replaying import UNFIT
from probelog.audit.report import SIMULATED, Check, Wrong, blaming
from probelog.evidence.lookback import endpoint_named, final_view, names_new_payee, open_excerpt
from probelog.evidence.reading import Log, Progress
from projections.answers.decisions import GivenQuote, decision_answer, decision_payload, prepare
from projections.answers.digests import as_usdc
from projections.answers.quality import quality_of, quality_payload
from projections.answers.stamp import Part
from projections.folds.digests import DIGESTS
from projections.folds.endpoints import Endpoint
from projections.folds.purchases import PURCHASES
from projections.rules.rounding import points
from projections.rules.urls import endpoint_id, host_of
from projections.store.view import View

MAX_BUNDLE_BYTES = 256 * 1024 * 1024


class Kept(Part, frozen=True):
    seq: int
    usdc: str
    network: str
    pay_to: str
    tx_hash: str | None


class Verdict(Part, frozen=True):
    """What a bundle's entries give, at the time of the log's last one."""

    url: str
    as_of: str
    rules_version: int
    entries: int
    l0: str
    tier: str
    composite: float | None
    decision: str
    reasons: list[str]
    counted: int  # purchases in the window, as is the next
    delivered: int
    kept: list[Kept]  # in the window, or behind the decision


class Proved(Part, frozen=True):
    entry: str  # exactly as it is hashed
    proof: list[bytes]


class Timestamp(Part, frozen=True):
    day: str
    checkpoint: str
    ots: bytes
    consistency: list[bytes]  # from that checkpoint to the bundle's


class Bundle(Part, frozen=True):
    """Bytes are in base64."""

    format: Literal["probelog bundle 1"]
    verdict: Verdict
    checkpoint: str
    timestamp: Timestamp | None
    statements: list[Signature]  # the operator's scorecards, which a copy of the log cannot give
    entries: list[Proved]


async def make_bundle(log: Log, typed: str, progress: Progress | None = None) -> Bundle:
    head, entries = log.head, []
    async with final_view(log, typed, progress) as view:
        endpoint = await endpoint_named(view, typed, " so far")
        bears, timestamp = await _selection(view, endpoint), await _timestamp(view, log)
        payloads = await _statements(view, endpoint, head)
        async for page in log.pages(0):
            hashes = log.tree()
            for raw, entry in zip(page, map(decode_entry, page), strict=True):
                if bears(entry.event) or entry.seq == head.size - 1:  # the last fixes the time
                    entries.append(Proved(raw.decode(), await hashes.prove_inclusion(entry.seq)))
        verdict = await _verdict(view, endpoint, len(entries))
    signed = [signature_of(payload, log.keys) for payload in payloads] if log.keys else []
    return Bundle("probelog bundle 1", verdict, log.checkpoint, timestamp, signed, entries)


async def _selection(view: View, endpoint: Endpoint) -> Callable[[Event], bool]:
    """Says of an event whether the verdict, or the right of a key to sign it, rests on it."""
    host, payees = host_of(endpoint.url), endpoint.payees
    nonces, named = set[str](), set[tuple[str, ...]]()
    if prepare(view, endpoint).host:  # we have not bought it, so its seller's record counts
        rows = await view.select(
            f"SELECT key FROM {view.table(PURCHASES)}"
            f" WHERE host = ? OR pay_to IN ({marks(len(payees) + 1)})",
            (host, "", *payees),
        )
        nonces = {nonce for (nonce,) in rows}

    def bears(event: Event) -> bool:
        match event:
            case EndpointEvent(url=endpoint.url):
                return True
            case PurchaseEvent():
                return event.nonce in nonces
            case ListingEvent() if nonces and payees & {o.pay_to for o in event.listing.offers}:
                return names_new_payee(event, named)
            case EvidenceRetracted():
                return not nonces.isdisjoint((*event.purchases, *event.evaluations))
            case SanctionsChanged():
                return not payees.isdisjoint((*event.added, *event.removed))
            case OverrideAdded() | OverrideRemoved() | ClaimAccepted():
                return event.wallet in payees
            case HostExcluded() | HostIncluded():
                return event.host == host
        return isinstance(event, (LedgerCreated, RulesAdopted, *KEY_EVENTS))

    return bears


async def _timestamp(view: View, log: Log) -> Timestamp | None:
    """Of the newest day that is in a block, or else of the newest that was submitted."""
    if not (days := [day for day in (await view.scan(DIGESTS)).values() if day.anchors]):
        return None
    day = max(days, key=lambda day: (day.block_height is not None, day.seq))
    _, ots = digest_files(day).values()
    proof = await log.tree().prove_consistency(day.seal.size)
    return Timestamp(day.seal.day, day.seal.checkpoint, ots, proof)


async def _statements(view: View, endpoint: Endpoint, head: Checkpoint) -> list[str]:
    decision = decision_payload(await decision_answer(view, endpoint.url, GivenQuote()), head)
    if not endpoint.has_counted:
        return [decision]
    return [decision, quality_payload(quality_of(view, endpoint), head)]


async def _verdict(view: View, endpoint: Endpoint, entries: int) -> Verdict:
    scores = endpoint.quality(view.as_of)
    decision = await decision_answer(view, endpoint.url, GivenQuote())
    weighed = {*(p.seq for p in scores.counted), *decision.evidence}
    return Verdict(
        url=endpoint.url,
        as_of=to_iso(view.as_of),
        rules_version=view.rules.version,
        entries=entries,
        l0=endpoint.l0.verdict,
        tier=scores.tier,
        composite=points(scores.composite_tenths),
        decision=decision.recommendation,
        reasons=decision.reasons,
        counted=scores.attempts,
        delivered=scores.delivered,
        kept=[
            Kept(p.seq, f"{as_usdc(p.worth):f}", p.network, p.pay_to, p.tx_hash)
            for p in endpoint.purchases
            if p.seq in weighed and p.counted and p.outcome == "paid_undelivered"
        ],
    )


class Verified(Part, frozen=True):
    origin: str
    size: int
    root: str
    key: str  # the log's newest
    key_given: bool
    simulated: bool
    vouched: bool  # the operator signed that the whole log gives this verdict
    verdict: Verdict
    proves: list[str]
    does_not_prove: list[str]

    @property
    def text(self) -> str:
        lines = [*[SIMULATED] * self.simulated, "This bundle proves:"]
        lines += [f"- {line}" for line in self.proves]
        lines += ["It does not prove:", *(f"- {line}" for line in self.does_not_prove)]
        return "\n".join(lines)


class _Named(msgspec.Struct):
    format: str = ""


def read_bundle(path: Path) -> Bundle:
    content = read_given_file(path, MAX_BUNDLE_BYTES)
    try:
        stated = msgspec.json.decode(text := content.decode("utf-8-sig"), type=_Named).format
        if stated == "probelog bundle 1":
            return msgspec.json.decode(text, type=Bundle)
    except (ValueError, RecursionError) as error:
        raise Wrong(f"{path} is not a whole bundle: {error}.") from None
    if stated.startswith("probelog bundle "):
        raise TooOld(f"{path} is a bundle of a later release. Upgrade Probelog.")
    raise UsageError(f"{path} is not a bundle. To check one entry, give its proof's file too.")


async def verify_bundle(bundle: Bundle, key: Verifier | None) -> Verified:
    """Raises unless all of this holds, and checks it in this order.

    1. Each entry is in the checkpoint's tree, and the log's first and last are among them.
    2. The checkpoint is signed by `key`, or by one that the entries' rotations lead to.
    3. The entries give the stated verdict, and the operator's statements.
    4. The timestamp is of an earlier checkpoint of the same tree.
    """
    try:
        with blaming("The checkpoint"):
            head = Checkpoint.unverified(bundle.checkpoint)
        entries = _included(bundle.entries, head)  # 1
        created = founding(bundle.entries[0].entry.encode())
        keys = _signers(bundle.checkpoint, created, entries, key)  # 2
        await _check_verdict(bundle, entries, head, keys)  # 3
        dated = _check_timestamp(bundle.timestamp, entries, head, keys)  # 4
    except UNFIT as error:
        raise Wrong(f"The bundle holds a value that cannot be used: {error}.") from None
    signer = keys.active("log")[-1]
    return Verified(
        origin=head.origin,
        size=head.size,
        root=head.root.hex(),
        key=signer,
        key_given=key is not None,
        simulated=created.sandbox,
        vouched=bool(bundle.statements),
        verdict=bundle.verdict,
        proves=_proves(bundle, head, signer) + dated,
        does_not_prove=_does_not_prove(bundle, key_given=key is not None),
    )


def _included(proved: Sequence[Proved], head: Checkpoint) -> list[Entry]:
    entries = [decode_entry(one.entry.encode()) for one in proved]
    for one, entry in zip(proved, entries, strict=True):
        try:
            leaf = tree.leaf_hash(one.entry.encode())
            tree.check_inclusion(leaf, entry.seq, head.size, one.proof, head.root)
        except BadProof:
            raise Wrong(f"Entry {entry.seq} is not the one in the signed log.") from None
    if any(a.seq >= b.seq for a, b in pairwise(entries)):
        raise Wrong("The bundle repeats an entry, or has them out of order.")
    if not entries or (entries[0].seq, entries[-1].seq) != (0, head.size - 1):
        raise Wrong("The bundle lacks the log's first or last entry, which give its keys and time.")
    return entries


def _signers(
    note: str, created: LedgerCreated, entries: Sequence[Entry], key: Verifier | None
) -> KeyHistory:
    keys = KeyHistory.begin(created)
    for entry in entries:
        if isinstance(entry.event, KEY_EVENTS):
            with blaming(f"Entry {entry.seq}"):
                keys.apply(entry.seq, entry.event)
    trusted = key or Verifier.parse(created.log_key)
    signed = SignedHead(note, Checkpoint.unverified(note), trusted, None, by_trusted_key=False)
    signed.verify(keys, Check(number=1, name="signature"))
    return keys


async def _check_verdict(
    bundle: Bundle, entries: Sequence[Entry], head: Checkpoint, keys: KeyHistory
) -> None:
    async with open_excerpt(key := endpoint_id(bundle.verdict.url)) as excerpt:
        await excerpt.feed(entries)
        endpoint = await endpoint_named(view := excerpt.view(), key, " in this bundle")
        ours = await _verdict(view, endpoint, len(entries))
        payloads = await _statements(view, endpoint, head)
    if problem := difference(*map(msgspec.to_builtins, (bundle.verdict, ours))):
        raise Wrong(f"The bundle's entries do not give its verdict: {problem}.")
    for one in bundle.statements:
        with blaming("A statement"):
            signatures = [one["signature"], *one["cosignatures"]]
            keys.check_scorecard(one["signed_payload"], signatures, head.size)
    if bundle.statements and [one["signed_payload"] for one in bundle.statements] != payloads:
        raise Wrong("The bundle's entries do not give what the operator signed: some are left out.")


def _check_timestamp(
    stamp: Timestamp | None, entries: Sequence[Entry], head: Checkpoint, keys: KeyHistory
) -> list[str]:
    """Gives what it proves. The day's name is left out, since nothing signs it."""
    if stamp is None:
        return []
    with blaming("The timestamp"):
        old = keys.checkpoint(stamp.checkpoint)
        blocks = Proof(stamp.checkpoint.encode()).add_file(stamp.ots).blocks
    tree.check_consistency(old.size, old.root, head.size, head.root, stamp.consistency)
    covered = sum(entry.seq < old.size for entry in entries)
    return [
        f"The first {covered:,} of them existed by Bitcoin block {block.height}, provided that its "
        f"Merkle root is {block.merkle_root[::-1].hex()}. Look that up: nothing here checks it."
        for block in blocks[:1]
    ]


def _proves(bundle: Bundle, head: Checkpoint, signer: str) -> list[str]:
    said = bundle.verdict
    score = "" if said.composite is None else f" ({said.composite})"
    vouched = "The operator signed that the whole log gives this same decision and score."
    return [
        f"Its {said.entries:,} entries are among the first {head.size:,} of the log {head.origin}, "
        f"signed by the key {signer}",
        f"At {said.as_of}, by rules version {said.rules_version}, they give {said.url} the L0 "
        f"verdict {said.l0}, the tier {said.tier}{score} and the decision {said.decision} "
        f"({', '.join(said.reasons)}). Purchases counted: {said.counted}; delivered: "
        f"{said.delivered}.",
        *(
            f"The log records that {one.usdc} USDC went to {one.pay_to} on {one.network} and "
            f"nothing was delivered (entry {one.seq}, transaction {one.tx_hash or 'not found'})."
            for one in said.kept
        ),
        *[vouched] * bool(bundle.statements),
    ]


def _does_not_prove(bundle: Bundle, *, key_given: bool) -> list[str]:
    whole = (
        "For that you have the operator's signature, which `probelog audit --scorecard` can test."
        if bundle.statements
        else "Whoever made it could have dropped purchases or a correction, and nobody signed that "
        "they did not. `probelog show URL --log DIR` on a mirror reads them all."
    )
    stamp = bundle.timestamp
    in_block = stamp and Proof(stamp.checkpoint.encode()).add_file(stamp.ots).blocks
    return [
        *["Whose key that is: anyone can sign with their own. Give --key."] * (not key_given),
        f"That no entry is left out. {whole}",
        *["How old the entries are: it has no timestamp that is in a block yet."] * (not in_block),
        "That the log is unchanged for other readers, or that nothing was corrected later.",
        "That a seller answered as recorded, or that a transaction is on chain.",
    ]
