"""Sealed days: the list that Assay's clients read, and each day's digest with its news."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from ledger.checkpoints import Checkpoint
from ledger.days import day_end, day_of, day_start, to_iso
from ledger.events import names_of
from ledger.events.probes import EndpointProbed
from projections.answers.stamp import card_stamp
from projections.folds.adoptions import ADOPTIONS
from projections.folds.base import seq_key
from projections.folds.digests import DIGESTS, SealedDay, Status
from projections.folds.news import NEWS, News
from projections.rules.networks import USDC_DECIMALS
from projections.rules.urls import endpoint_id
from projections.store.view import View

SCORECARD_KIND = "digest"
LATEST_PATH = "digests/latest.json"


class DigestAnswer(Struct, frozen=True, kw_only=True):
    day: str
    root: str
    n_probes: int
    created_at: int
    anchors: list[str]
    size: int
    status: Status
    block_height: int | None
    checkpoint_url: str
    ots_url: str | None
    seq: int


def checkpoint_path(day: str) -> str:
    """Within the log's static layout. The proof is beside it, with `.ots` added."""
    return f"digests/{day}.checkpoint"


def digest_path(day: str) -> str:
    return f"digests/{day}.json"


async def digest_list(view: View, since: str = "", limit: int | None = None) -> list[DigestAnswer]:
    """Newest first, back to the day `since`."""
    days = await view.scan(DIGESTS, descending=True)
    return [digest_answer(day) for name, day in days.items() if name >= since][:limit]


def digest_answer(day: SealedDay) -> DigestAnswer:
    url = f"/log/{checkpoint_path(day.seal.day)}"
    return DigestAnswer(
        day=day.seal.day,
        root=day.seal.root,
        n_probes=sum(day.seal.counts.get(name, 0) for name in names_of([EndpointProbed])),
        created_at=day.sealed_at,
        anchors=[anchor.calendar for anchor in day.anchors],
        size=day.seal.size,
        status=day.status,
        block_height=day.block_height,
        checkpoint_url=url,
        ots_url=f"{url}.ots" if day.anchors else None,
        seq=day.seq,
    )


async def day_before(view: View, day: str) -> SealedDay | None:
    return await view.get(DIGESTS, day_of(day_start(day) - 1))


async def digest_of(view: View, sealed: SealedDay, consistency: Sequence[bytes]) -> dict[str, Any]:
    """What is signed of a day, given the proof that its tree extends the day before's.

    It follows from the entries up to the day's end alone, so any later view gives the same.
    """
    seal, before = sealed.seal, await day_before(view, sealed.seal.day)
    news = await view.get(NEWS, seal.day) or News()
    adopted = await view.scan(ADOPTIONS, before=seq_key(seal.size))
    version = max((adoption.version for adoption in adopted.values()), default=1)
    head = Checkpoint.unverified(seal.checkpoint)
    return {
        "day": seal.day,
        "size": seal.size,
        **card_stamp(SCORECARD_KIND, head, to_iso(day_end(seal.day) - 1), version),
        "previous": before
        and {"day": before.seal.day, "size": before.seal.size, "root": before.seal.root},
        "consistency": [node.hex() for node in consistency],
        "counts": dict(sorted(seal.counts.items())),
        "spend": {"payments": news.payments, **_money(news.spent)},
        "kept": [
            {
                **_named(one.url),
                "seq": one.purchase.seq,
                "network": one.purchase.network,
                "pay_to": one.purchase.pay_to,
                **_money(one.purchase.worth),
                "tx_hash": one.purchase.tx_hash,
            }
            for one in news.kept
        ],
        "changes": [
            {
                **_named(one.url),
                "before": asdict(one.before),
                "after": asdict(one.after),
                "reasons": list(one.reasons),
            }
            for one in news.changes
        ],
        "delistings": [{**_named(url), "seq": seq} for seq, url in news.delistings],
        "corrections": [
            {
                "id": issued.correction,
                "seq": seq,
                "action": issued.action,
                "reason": issued.reason,
                "events": issued.events,
                "endpoints": issued.endpoints,
            }
            for seq, issued in news.corrections
        ],
    }


def as_usdc(atomic: int | str) -> Decimal:
    """Exact, however many digits it has."""
    return Decimal(f"{atomic}e-{USDC_DECIMALS}")


def _money(atomic: int) -> dict[str, str]:
    return {"amount": str(atomic), "usdc": f"{as_usdc(atomic):f}"}


def _named(url: str) -> dict[str, str]:
    return {"id": endpoint_id(url), "url": url}
