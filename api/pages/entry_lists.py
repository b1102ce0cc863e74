"""A page of entries, newest first, chosen by type, endpoint and day, or by how a purchase ended."""

from datetime import date
from typing import NamedTuple

from api.context import Context
from api.errors import invalid_request, not_found
from api.pages.wording import OUTCOMES
from ledger.days import day_end, day_start
from ledger.entries import Entry, decode_entry, decode_envelope
from ledger.events import EVENT_TYPES, with_later_shapes
from ledger.events.payments import PaymentAuthorized
from ledger.storage.database import marks
from projections.answers.corrections import corrections_of
from projections.folds.corrections import Mark
from projections.folds.endpoints import ENDPOINTS
from projections.folds.purchases import PURCHASES, Bought
from projections.rules.facts import COUNTED
from projections.rules.networks import TEST_NETWORKS

PAGE_SIZE = 50
MAX_ENTRIES_SIFTED = 2000


class EntryList(NamedTuple):
    entries: list[Entry]
    older: int | None  # the next page's `before`
    url: str | None  # of the chosen endpoint
    marks: dict[int, tuple[Mark, ...]]
    purchases: dict[str, Bought]  # by nonce


async def entry_list(
    context: Context,
    types: str | None,
    endpoint: str | None = None,
    day: date | None = None,
    before: str | None = None,
) -> EntryList:
    """`types` are names between commas, and `endpoint` is an id."""
    ledger, names = context.ledger, set(filter(None, (types or "").split(",")))
    if not names <= EVENT_TYPES.keys():
        raise invalid_request("type: the ledger has no such kind of entry. Pick one from its list.")
    names = set(with_later_shapes(names))
    start, end, url = 0, int(before) if before else await ledger.size(), None
    if day:
        start = await ledger.size_before(day_start(day.isoformat()))
        end = min(end, await ledger.size_before(day_end(day.isoformat())))
    if endpoint:
        limit = MAX_ENTRIES_SIFTED if names else PAGE_SIZE + 1
        async with context.projections.view() as view:
            if not (state := await view.get(ENDPOINTS, endpoint)):
                raise not_found("No endpoint has this id. Search for it by its URL.")
            seqs = await view.history(
                ENDPOINTS, endpoint, after=start - 1, before=end, limit=limit, newest=True
            )
        url, found = state.url, await ledger.pick_raw(seqs)
        found = [raw for raw in found if not names or decode_envelope(raw).event.type in names]
        unsifted = seqs[-1] if len(seqs) == MAX_ENTRIES_SIFTED else None
    else:
        rows = await ledger.read_raw(start, end, types=names, limit=PAGE_SIZE + 1, newest=True)
        found, unsifted = [raw for _, raw in rows], None
    return await _page(context, found, url, unsifted)


async def purchase_list(
    context: Context, outcomes: str | None, network: str | None, before: str | None
) -> EntryList:
    """Purchases within the scoring window. By default, all that count, on real networks."""
    names = sorted(set(outcomes.split(",")) if outcomes else COUNTED)
    if not set(names) <= OUTCOMES.keys():
        raise invalid_request(f"outcome: give some of {', '.join(OUTCOMES)}.")
    but, networks = ("", [network]) if network else ("NOT", sorted(TEST_NETWORKS))
    async with context.projections.view() as view:
        # With "+ 0" it walks back through each outcome, and does not sort the whole window.
        rows = await view.select(
            f"SELECT seq FROM {view.table(PURCHASES)} WHERE recent + 0 = 1 AND seq < ?"
            f" AND network {but} IN ({marks(len(networks))}) AND outcome IN ({marks(len(names))})"
            " ORDER BY seq DESC LIMIT ?",
            (int(before or view.size), *networks, *names, PAGE_SIZE + 1),
        )
    return await entries_at(context, [seq for (seq,) in rows])


async def entries_at(context: Context, seqs: list[int]) -> EntryList:
    """One more than a page shows that there is another."""
    return await _page(context, await context.ledger.pick_raw(seqs))


async def _page(
    context: Context, found: list[bytes], url: str | None = None, unsifted: int | None = None
) -> EntryList:
    entries = [decode_entry(raw) for raw in found[:PAGE_SIZE]]
    nonces = [e.event.nonce for e in entries if isinstance(e.event, PaymentAuthorized)]
    async with context.projections.view() as view:
        return EntryList(
            entries,
            entries[-1].seq if len(found) > PAGE_SIZE else unsifted,
            url,
            await corrections_of(view, [entry.seq for entry in entries]),
            await view.get_many(PURCHASES, nonces),
        )
