"""What we have paid one host or one payee, and what came of it."""

from collections import Counter
from typing import Literal, NamedTuple

from projections.folds.purchases import PURCHASES, Bought
from projections.rules.counterparties.payments import DUST
from projections.store.view import View

PURCHASES_SHOWN = 15


class Dealings(NamedTuple):
    outcomes: dict[str, Counter[str]]  # of the purchases in the window, by network
    kept_usdc: Counter[str]  # likewise, in millionths: the real money that bought nothing
    too_small: int  # of those that were paid, the ones that count in no wallet's score
    hosts: list[str]  # at which those purchases were made
    purchases: list[Bought]  # of any age, newest first
    older: int | None  # the next page's `before`
    paged: bool  # newer purchases may be left out


async def dealings_with(
    view: View, party: Literal["host", "pay_to"], name: str, before: int
) -> Dealings:
    table, outcomes, kept = view.table(PURCHASES), dict[str, Counter[str]](), Counter[str]()
    # With "+ 0" it reads the party's purchases, and not the whole window's.
    groups = await view.select(
        "SELECT host, network, outcome, COUNT(*), SUM(usdc),"
        f" COUNT(CASE WHEN usdc > 0 AND usdc < {DUST} THEN tx_hash END) FROM {table}"
        f" WHERE {party} = ? AND recent + 0 = 1 GROUP BY host, network, outcome ORDER BY network",
        (name,),
    )
    for _, network, outcome, count, usdc, _ in groups:
        outcomes.setdefault(network, Counter())[outcome] += count
        kept[network] += usdc if outcome == "paid_undelivered" else 0
    rows = await view.select(
        f"SELECT key, seq FROM {table} WHERE {party} = ? AND seq < ? ORDER BY seq DESC LIMIT ?",
        (name, before, PURCHASES_SHOWN + 1),
    )
    shown = await view.get_many(PURCHASES, [key for key, _ in rows[:PURCHASES_SHOWN]])
    older = rows[-2][1] if len(rows) > PURCHASES_SHOWN else None
    too_small, hosts = sum(row[-1] for row in groups), sorted({row[0] for row in groups})
    return Dealings(outcomes, kept, too_small, hosts, [*shown.values()], older, before < view.size)
