"""Bounds on what people without a key can make us store. 0 turns that kind of write off."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section

_Bound = Annotated[int, Meta(ge=0, le=10_000)]


class KeylessSettings(Section, frozen=True):
    claims_per_hour: _Bound = 60
    signed_disputes_per_hour: _Bound = 20
    samples_per_hour: _Bound = 20
    submissions_per_day: _Bound | None = None  # its default depends on the ledger's age
    waiting_disputes: _Bound = 1000
