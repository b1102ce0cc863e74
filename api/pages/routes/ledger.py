"""The record: entries with their proofs, sealed days, and what the operator answers for."""

from datetime import date
from typing import Any

import msgspec
from litestar import get
from litestar.params import FromPath, FromQuery

from api.accountability.fields import seq_in
from api.context import Context, Injected
from api.diagnosis.findings import misses
from api.errors import not_found
from api.pages.entry_lists import entry_list, purchase_list
from api.pages.site import Page, Visit
from api.pages.wording import OPERATOR_ACTS
from api.parameters import SeqCursor, Text
from api.rendering import BRIEFLY
from ledger.blobs import Blob
from ledger.entries import decode_entry
from ledger.events import EVENT_TYPES
from ledger.events.payments import PurchaseEvent
from ledger.key_history import Key
from ledger.notes import Note, Verifier
from ledger.storage.keyring import Keyring
from projections.answers.corrections import correction_list, corrections_of
from projections.answers.digests import digest_answer
from projections.answers.stamp import stamp
from projections.folds.digests import DIGESTS
from projections.folds.purchases import PURCHASES

DIGESTS_SHOWN = 60
_BLOB_FIELDS = ("raw", "response", "statement", "answer", "declaration", "body")

CORRECTIONS_SHOWN = 20
FEED_ENTRIES_PER_KIND = 30
# Read apart, so that a day of many delistings cannot push a correction out of the feed.
FEED_KINDS = (
    ("correction.issued",),
    ("override.added", "override.removed"),
    ("endpoint.delisted",),
    ("day.sealed",),
)


@get("/ledger", cache_control=BRIEFLY)
async def entries(
    visit: Injected[Visit],
    type: Text = None,
    endpoint: Text = None,
    day: FromQuery[date | None] = None,
    outcome: Text = None,
    network: Text = None,
    before: SeqCursor = None,
) -> Page:
    query: dict[str, object] = {"type": type, "endpoint": endpoint, "day": day}
    if outcome or network:
        query = dict.fromkeys(query) | {"outcome": outcome, "network": network}
        found = await purchase_list(visit.context, outcome, network, before)
    else:
        found = await entry_list(visit.context, type, endpoint, day, before)
    return visit.page(
        "ledger.html", query=query, paged=before, types=sorted(EVENT_TYPES), **found._asdict()
    )


@get("/ledger/{seq:str}")
async def entry(visit: Injected[Visit], seq: FromPath[str]) -> Page:
    number, size = seq_in(seq), await visit.context.ledger.size()
    if number is None or number >= size:
        raise not_found(f"The ledger has no such entry. Its entries run from 0 to {size - 1:,}.")
    [raw] = await visit.context.ledger.pick_raw([number])
    event = (decoded := decode_entry(raw)).event
    async with visit.view() as view:
        first = await view.select(
            f"SELECT key FROM {view.table(DIGESTS)} WHERE size > ? ORDER BY key LIMIT 1", (number,)
        )
        sealed = await view.get(DIGESTS, first[0][0]) if first else None
        bought = (
            await view.get(PURCHASES, event.nonce) if isinstance(event, PurchaseEvent) else None
        )
        marks = (await corrections_of(view, [number])).get(number, ())
    fields = msgspec.json.decode(raw)["event"]
    proof = await visit.context.notary.prove(number, sealed.seal.checkpoint if sealed else None)
    return visit.page(
        "entry.html",
        entry=decoded,
        raw=raw.decode(),
        pretty=msgspec.json.format(raw).decode(),
        size=size,
        sealed=sealed,
        digest=digest_answer(sealed) if sealed else None,
        proof=proof,
        key=await _signer_of(visit.context.notary.keys, proof.checkpoint),
        bought=bought,
        misses=await misses(visit.context.ledger, [bought.purchase] if bought else []),
        marks=marks,
        blobs=await _public_blobs(visit.context, fields | fields.get("l0", {})),
    )


async def _signer_of(keys: Keyring, checkpoint: str) -> Key:
    """The oldest of the log's keys that signed it, which the most visitors will have kept."""
    await keys.refresh()
    note, known = Note.parse(checkpoint), keys.history.of("log")
    return next((k for k in known if Verifier.parse(k.public_key).signatures_in(note)), known[0])


async def _public_blobs(context: Context, fields: dict[str, Any]) -> dict[str, str]:
    named = {name: fields[name] for name in _BLOB_FIELDS if len(str(fields.get(name))) == 64}
    found = {name: await context.ledger.blob(digest) for name, digest in named.items()}
    return {n: b.digest for n, b in found.items() if isinstance(b, Blob) and not b.private}


@get("/digests", cache_control=BRIEFLY)
async def digests(visit: Injected[Visit], before: FromQuery[date] = date.max) -> Page:
    async with visit.view() as view:
        found = await view.scan(
            DIGESTS, before=before.isoformat(), limit=DIGESTS_SHOWN + 1, descending=True
        )
        stamped = stamp(view)
    days = [(digest_answer(day), day.seal.counts) for day in found.values()]
    return visit.page(
        "digests.html",
        stamp=stamped,
        days=days[:DIGESTS_SHOWN],
        more=len(days) > DIGESTS_SHOWN,
        paged=before != date.max,
    )


@get("/accuracy", cache_control=BRIEFLY)
async def accuracy(visit: Injected[Visit]) -> Page:
    async with visit.view() as view:
        answer = await visit.site.accuracy(view)
    return visit.page("accuracy.html", stamp=answer, accuracy=answer)


@get("/corrections", cache_control=BRIEFLY)
async def corrections(visit: Injected[Visit], cursor: SeqCursor = None) -> Page:
    async with visit.view() as view:
        answer = await correction_list(view, cursor=cursor, limit=CORRECTIONS_SHOWN)
    return visit.page("corrections.html", stamp=answer, answer=answer)


@get("/operator-log", cache_control=BRIEFLY)
async def operator_log(visit: Injected[Visit], before: SeqCursor = None) -> Page:
    found = await entry_list(visit.context, ",".join(OPERATOR_ACTS), before=before)
    return visit.page("operator_log.html", paged=before, **found._asdict())


@get("/feed.xml", cache_control=BRIEFLY)
async def feed(visit: Injected[Visit]) -> Page:
    rows = await visit.context.ledger.read_raw(limit=1)
    for types in FEED_KINDS:
        rows += await visit.context.ledger.read_raw(
            types=types, limit=FEED_ENTRIES_PER_KIND, newest=True
        )
    entries = [decode_entry(raw) for _, raw in sorted(rows, reverse=True)]
    return visit.page("feed.xml", entries=entries[:-1], updated=entries[0].at)


HANDLERS = [entries, entry, digests, accuracy, corrections, operator_log, feed]
