"""For check 6: the time that an event states agrees with its entry's."""

from ledger.days import DAY_MS, MINUTE_MS, SECOND_MS, to_iso
from ledger.entries import Entry
from ledger.events import EVENT_TYPES
from ledger.events.catalog import EndpointDelisted, EndpointMissed
from ledger.events.payments import PaymentAuthorized, PaymentAuthorizedV2
from probelog.audit.context import Context
from probelog.audit.replaying import Before, Watch
from probers.buying.stops import MAX_CLOCK_AHEAD_S, MAX_CLOCK_BEHIND_S

MAX_AHEAD_MS = 15 * MINUTE_MS  # another machine's clock may be ahead of the one that appends
MAX_DELAY_MS = 15 * MINUTE_MS
_PROMPT = (PaymentAuthorized, EndpointMissed, EndpointDelisted)  # appended as soon as they are made
_SKEW_MS = (MAX_CLOCK_AHEAD_S + MAX_CLOCK_BEHIND_S) * SECOND_MS + MAX_DELAY_MS


class Times(Watch):
    """Nothing is observed after it is recorded. Long before is possible in two honest ways.

    A machine can sleep with results in hand. And once a fast clock is put right, the ledger's time
    stands still until it has caught up. Even then nothing is bought on an earlier day.
    """

    events = tuple(kind for kind in EVENT_TYPES.values() if "observed_at" in kind.__struct_fields__)

    def __init__(self, context: Context) -> None:
        self._check = context.check

    async def see(self, entry: Entry, raw: bytes, before: Before) -> str | None:
        event, observed_at = entry.event, getattr(entry.event, "observed_at", entry.at)
        if -MAX_AHEAD_MS <= (delay := entry.at - observed_at) <= MAX_DELAY_MS:
            return None
        dated = f"It is dated {to_iso(observed_at)}, and was recorded at {to_iso(entry.at)}."
        if delay < 0:
            return dated
        if isinstance(event, _PROMPT) and entry.at > (await before.view()).as_of:
            return dated
        day_began = entry.at - entry.at % DAY_MS
        if isinstance(event, PaymentAuthorizedV2) and observed_at < day_began - _SKEW_MS:
            return f"{dated} That day had ended."
        if delay > DAY_MS and not getattr(event, "correction", None):  # which keeps the old date
            if "dated_days_earlier" not in self._check.counts:
                self._check.note(
                    f"Entry {entry.seq} is the first that came over a day late. {dated}"
                )
            self._check.count("dated_days_earlier")
        return None
