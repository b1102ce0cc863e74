from ledger.days import to_iso
from ledger.events.core import ClockConfirmed
from probelog.deployment import open_deployment
from probelog.terminal import DEFAULT_DATA, Data, Json, report


async def confirm_clock(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Confirm the clock after more than 7 days without an entry. Ledger time never goes back."""
    async with open_deployment(data) as deployment:
        appended = await deployment.ledger.append(ClockConfirmed())
    report(
        {"seq": appended.seq, "at": to_iso(appended.at)},
        f"Ledger time is now {to_iso(appended.at)}.",
        json=json,
    )
