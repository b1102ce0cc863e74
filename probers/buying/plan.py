"""The plan for the rest of a day: each endpoint's next window, and whether there is money for it.

It is a pure function of what the ledger holds, and of a time. Only the moment within a window
takes a secret.
"""

import hmac
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct

from ledger.days import DAY_MS
from ledger.events.payments import Lane, PlanAdopted
from probers.buying.seats import FAIR_PERCENT, MIN_COST, Accounts, Candidate, Seat
from probers.buying.shares import Draw, share_of
from projections.rules.terms import MIN_PURCHASES, WINDOW_MS
from projections.rules.windows import (
    CYCLE_DAYS,
    SHORT_WINDOW_MS,
    may_hasten,
    next_window,
    window_ms,
)

VERSION = 1
DOUBT_PERCENT = 5
"""Of a day's budget. Further doubts wait for spare money, since a seller can cause them."""
LOSS_WEIGHT = 5
"""A kept or doubtful payment counts this many times against its domain's share."""
SPREAD_PERCENT = 95
"""The end of each window stays free, so that a purchase drawn there still falls inside it."""


class Turn(IntEnum):
    """The order in which a day's money is given out."""

    TEMPLATE = auto()
    DOUBT = auto()
    FIRST_HASTE = auto()
    FIRST_HOST = auto()  # one a day, or a dear host might never fit in what ratings leave
    DEPTH = auto()
    NEW_HOST = auto()
    NEW_ENDPOINT = auto()
    SPARE = auto()
    TREND = auto()  # a mixed record needs one, and a rating's pace is too slow to give it
    SPARE_HASTE = auto()


class Want(NamedTuple):
    turn: Turn
    order: int  # within that turn
    place: int  # of its slot
    purchases: int


class Slot(Struct, gc=False):
    """An endpoint's next window. One without a lane is not bought under this budget."""

    seat: Seat
    lane: Lane | None
    opens: int
    purchases: int = 0  # that the rest of today has money for
    over_share: bool = False  # that, and not the budget, is why it has none

    @property
    def candidate(self) -> Candidate:
        return self.seat.candidate

    @property
    def closes(self) -> int:
        return self.opens + window_ms(self.lane or "breadth")


def plan(
    seats: Sequence[Seat],
    draws: Sequence[Draw],
    settings: PlanAdopted,
    left: int,
    now: int,
) -> list[Slot]:
    """A slot for each seat, in the same order. `left` is what remains of today's budget."""
    budget = int(settings.daily_budget)
    slots = [_next_slot(seat, now) for seat in seats]
    accounts = Accounts([seat.candidate for seat in seats], share_of(budget))
    visits: dict[str, int] = {}  # the last to each host
    for draw in (draw for draw in draws if draw.at > now - WINDOW_MS):
        accounts.charge(draw, max(draw.amount, MIN_COST))
        if draw.lost:
            accounts.penalise(draw.domain, (LOSS_WEIGHT - 1) * draw.amount)
        visits[draw.host] = max(draw.at, visits.get(draw.host, 0))
    wants = _in_turn(slots, visits, budget, now)
    for percent in (FAIR_PERCENT, 100):
        unmet = []
        for want in wants:
            turn, _, place, purchases = want
            slot = slots[place]
            one = slot.candidate
            room = accounts.room(one, 100 if turn == Turn.TEMPLATE else percent)
            slot.over_share = room < one.cost
            if slot.over_share:
                unmet.append(want)
            elif funded := min(purchases, room // one.cost, left // one.price):
                accounts.charge(one, funded * one.cost)
                left -= funded * one.price
                slot.purchases += funded
                if turn in (Turn.FIRST_HASTE, Turn.SPARE_HASTE):
                    slot.lane, slot.opens = "haste", _opening("haste", one, now)
                elif turn == Turn.TREND:
                    slot.lane, slot.opens = "depth", _opening("depth", one, now)
        wants = unmet
    return slots


def _next_slot(seat: Seat, now: int) -> Slot:
    one = seat.candidate
    opens = _opening(seat.lane or "breadth", one, now)
    while seat.lane == "depth" and not _needs_purchase(one, opens // DAY_MS):
        opens += DAY_MS
    if one.doubt and (sooner := _opening("doubt", one, now)) < opens:
        return Slot(seat, "doubt", sooner)
    return Slot(seat, seat.lane, opens, over_share=seat.over_share)


def _opening(lane: Lane, one: Candidate, now: int) -> int:
    """Each loss in a row doubles the pause before the next purchase, from one day up to a cycle."""
    opens = max(now, one.retry_at, next_window(lane, one.bought_at))
    if one.losses:
        pause_days = min(1 << (one.losses - 1), CYCLE_DAYS)
        opens = max(opens, (one.lost_at // DAY_MS + pause_days) * DAY_MS)
    return opens - opens % window_ms(lane)


def _needs_purchase(one: Candidate, day: int) -> bool:
    """On 20 days of any 29, evenly spread, and on the others while it is behind that pace."""
    phase = crc32(one.url.encode()) % CYCLE_DAYS

    def days_before(end: int) -> int:
        return (end * MIN_PURCHASES + phase) // CYCLE_DAYS

    first = max(day + 1 - CYCLE_DAYS, one.counted[0] // DAY_MS) if one.counted else day
    made = sum([at >= first * DAY_MS for at in one.counted])
    by_tonight = days_before(day + 1)
    return by_tonight > days_before(day) or made < by_tonight - days_before(first)


def _in_turn(slots: Sequence[Slot], visits: dict[str, int], budget: int, now: int) -> list[Want]:
    """What the rest of today should buy, in the order of each claim on its money."""
    today, wants = now - now % DAY_MS, list[Want]()
    tonight = today + DAY_MS
    done = [slot.seat for slot in slots if slot.candidate.bought_at >= today]
    for_doubt = budget * DOUBT_PERCENT // 100
    for_doubt -= sum(seat.candidate.price for seat in done if seat.candidate.doubted_at >= today)
    for place, slot in enumerate(slots):
        seat, one, due = slot.seat, slot.candidate, slot.opens < tonight
        if due and slot.lane == "template":
            wants.append(Want(Turn.TEMPLATE, 0, place, (tonight - slot.opens) // SHORT_WINDOW_MS))
        elif due and slot.lane == "doubt":
            for_doubt -= one.price
            wants.append(Want(Turn.DOUBT if for_doubt >= 0 else Turn.SPARE, 0, place, 1))
        elif due and slot.lane == "depth":
            wants.append(Want(Turn.DEPTH, 0, place, 1))
        elif due and slot.lane == "breadth":
            new = next_window("breadth", visits.get(one.host, 0)) <= now
            turn = Turn.SPARE if seat.spare else Turn.NEW_HOST if new else Turn.NEW_ENDPOINT
            wants.append(Want(turn, one.bought_at, place, 1))
        if not seat.haste or one.suspect:
            continue
        if one.mixed and not due and _opening("depth", one, now) < tonight:
            wants.append(Want(Turn.TREND, 0, place, 1))
            due = True
        if may_hasten(one.bought, now):
            lacking = MIN_PURCHASES - sum([at > now - WINDOW_MS for at in one.counted])
            windows = (tonight - _opening("haste", one, now)) // SHORT_WINDOW_MS
            if (more := min(lacking, windows) - due) > 0:
                turn = Turn.FIRST_HASTE if seat.haste == "first" else Turn.SPARE_HASTE
                wants.append(Want(turn, 0, place, more))
    first = min((want for want in wants if want.turn == Turn.NEW_HOST), default=None)
    if first and all(seat.lane != "breadth" for seat in done):
        wants[wants.index(first)] = first._replace(turn=Turn.FIRST_HOST)
    return sorted(wants)


def due_at(slot: Slot, secret: bytes, *, spread: bool) -> int:
    """A moment in its window that nobody without the secret can foresee.

    A caller that may not run again in that window passes `spread=False`, and then waits no
    longer than about one window after the last purchase.
    """
    one, usable = slot.candidate, (slot.closes - slot.opens) * SPREAD_PERCENT // 100
    draw = int.from_bytes(hmac.digest(secret, f"{slot.opens} {one.url}".encode(), "sha256"))
    drawn, last = slot.opens + draw % usable, one.bought_at
    return drawn if spread and last else min(drawn, max(slot.opens, last + usable))


def explain(slot: Slot, now: int) -> str:
    """Why it has this lane and window, in a sentence or two."""
    one = slot.candidate
    said = {
        "template": "It has a template.",
        "doubt": f"It is brought forward: {one.doubt}.",
        "haste": f"It has {len(one.counted)} of the {MIN_PURCHASES} purchases for a rating.",
        "depth": f"It is bought on {MIN_PURCHASES} days in {CYCLE_DAYS}, for a rating.",
        "breadth": f"It is bought every {CYCLE_DAYS} days.",
    }.get(slot.lane or "", "")
    if one.losses:
        said += f" It is slowed by payments kept or doubtful since it delivered: {one.losses}."
    if is_waiting(slot, now):
        whose = "Its domain or payee" + ", or all that is submitted," * one.submitted
        said += (
            f" {whose} has used its share of the month's budget."
            if slot.over_share
            else " The budget is spent, or kept for endpoints with a prior claim."
        )
    return said.strip()


def is_waiting(slot: Slot, now: int) -> bool:
    """Whether only money stands in its way."""
    return slot.opens <= now and not slot.purchases
